package workspace

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/test/want"
)

// settingsByGit returns the settings with values that git reads, and false if it refuses the file.
func settingsByGit(content string) ([]gitSetting, bool) {
	command := exec.Command("git", "config", "--file", "-", "--list", "--null")
	command.Stdin = strings.NewReader(content)
	listed, err := command.Output()
	var settings []gitSetting
	for entry := range strings.SplitSeq(string(listed), "\x00") {
		if key, value, hasValue := strings.Cut(entry, "\n"); hasValue {
			parts := strings.Split(key, ".")
			settings = append(settings, gitSetting{parts[0] + "." + parts[len(parts)-1], value})
		}
	}
	return settings, err == nil
}

func TestAConfigIsReadAsGitReadsIt(t *testing.T) {
	sections := rapid.SampledFrom([]string{"[core]", "[Core]\n", `[includeIf "a]\"b;#"]` + "\n", "[include.Old]\r\n"})
	keys := rapid.SampledFrom([]string{"hooksPath=", "\tPATH = ", "flag\npath =", "# a = b\npath=", "; [x]\npath\t=", "[other] path="})
	values := want.Pieces("a", "/", " ", `"b ;#"`, `""`, `\\`, `\"`, `\n`, `\t`, "\\\n", "\\\r\n", "#", ";", "=", "[x]", "é")
	compared := 0
	want.Always(t, 300, func(r *rapid.T) {
		content := rapid.SampledFrom([]string{"", "\ufeff"}).Draw(r, "mark")
		for range 2 {
			content += sections.Draw(r, "section") + keys.Draw(r, "key") + values.Draw(r, "value") + "\n"
		}
		expected, valid := settingsByGit(content)
		if !valid {
			return
		}
		compared++
		if got := parseGitConfig(content); !slices.Equal(got, expected) {
			r.Fatalf("%q is read as %q, but by git as %q", content, got, expected)
		}
	})
	want.Equal(t, compared > 150, true)
}

func FuzzAConfigGivesNoMoreSettingsThanItHas(f *testing.F) {
	for _, seed := range []string{"[core]\na = \"b\\", `[a "b\`, "[", "[a]b=c\\\nd", "="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		want.Equal(t, len(parseGitConfig(content)) <= strings.Count(content, "="), true)
	})
}
