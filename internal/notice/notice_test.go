package notice_test

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"postern/internal/notice"
	"postern/test/fixture"
	"postern/test/want"
)

func TestALineStaysOneShortLineOfText(t *testing.T) {
	for line, shown := range map[string]string{
		"refused é.example":        "refused é.example",
		"a\npostern: b\x1b[2J":     `a\npostern: b\x1b[2J`,
		strings.Repeat("x", 1<<20): strings.Repeat("x", 16<<10) + "...",
	} {
		var out strings.Builder
		p := notice.New(&out)
		p.Print(line)
		p.Close()
		want.Equal(t, out.String(), "postern: "+shown+"\n")
	}
}

func TestAStuckTerminalHoldsUpNobodyAndWhatItMissedIsCounted(t *testing.T) {
	const lines = 10_000
	terminal, out := io.Pipe()
	p := notice.New(out)
	for i := range lines {
		p.Always(fmt.Sprint("line ", i))
	}
	go func() {
		p.Close()
		out.Close()
	}()
	printed := string(fixture.Must(io.ReadAll(terminal)))
	shown := strings.Count(printed, "postern: line ")
	missed := 0
	for _, match := range regexp.MustCompile(`(\d+) more lines`).FindAllStringSubmatch(printed, -1) {
		missed += fixture.Must(strconv.Atoi(match[1]))
	}
	want.Equal(t, shown > 0 && shown < 300, true)
	want.Equal(t, shown+missed, lines)
}
