package repo

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

var renew = flag.Bool("renew", false, "add what this tree offers to the lists in testdata/release")

// root is the module's folder.
const root = "../.."

// surfaces are what users write against. Each is listed one fact to a line, in a form in which a
// compatible change only adds lines.
var surfaces = map[string]func(*testing.T) []string{
	"go":       func(t *testing.T) []string { return listGoAPI(loadPublicPackages(t)) },
	"commands": func(*testing.T) []string { return listCommands(rootCommand()) },
	"config":   func(t *testing.T) []string { return listConfigKeys(t, configWords(t)) },
	"routes":   func(t *testing.T) []string { return listRoutes(t, os.DirFS(root)) },
	"rego":     func(t *testing.T) []string { return listRego(t, os.DirFS(root+"/rego")) },
}

func TestWhatTheReleaseOfferedIsStillThere(t *testing.T) {
	for name, list := range surfaces {
		t.Run(name, func(t *testing.T) {
			path := "testdata/release/" + name + ".txt"
			released := strings.FieldsFunc(string(fixture.Must(os.ReadFile(path))), func(r rune) bool { return r == '\n' })
			offered := list(t)
			for _, line := range missing(released, offered) {
				t.Errorf("gone or changed since the release, so keep it as it was: %s", line)
			}
			if *renew && !t.Failed() {
				slices.Sort(offered)
				want.NoError(t, os.WriteFile(path, []byte(strings.Join(slices.Compact(offered), "\n")+"\n"), 0o644))
			} else if len(released) == 0 {
				t.Errorf("%s is empty", path)
			}
		})
	}
}

// missing returns the lines of released that offered lacks, sorted.
func missing(released, offered []string) []string {
	gone := slices.DeleteFunc(slices.Clone(released), func(line string) bool { return slices.Contains(offered, line) })
	slices.Sort(gone)
	return slices.Compact(gone)
}
