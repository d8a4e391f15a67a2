package output

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	barWidth = 30
	// Work that ends within barDelay shows no bar.
	barDelay   = 500 * time.Millisecond
	barRefresh = 100 * time.Millisecond
)

// IsTerminal reports whether a person sees out.
func IsTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Progress returns a function that draws a bar if out is a terminal, and one that erases it.
func Progress(out io.Writer, label string) (update func(done, total int64), erase func()) {
	next, drawn, visible := time.Now().Add(barDelay), false, IsTerminal(out)
	update = func(done, total int64) {
		if !visible || total <= 0 || time.Now().Before(next) {
			return
		}
		next, drawn = time.Now().Add(barRefresh), true
		filled := int(min(done, total) * barWidth / total)
		fmt.Fprintf(out, "\r%s [%s%s] %3d%%", label, strings.Repeat("#", filled), strings.Repeat(" ", barWidth-filled), min(done, total)*100/total)
	}
	return update, func() {
		if drawn {
			fmt.Fprint(out, "\r\x1b[K")
		}
		drawn = false
	}
}
