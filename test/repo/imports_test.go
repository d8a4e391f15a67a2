// Package repo tests the repository itself: its layering and its documentation.
package repo

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// mayImport lists, for each top folder, the others that it may import.
var mayImport = map[string][]string{
	"cmd":      {"internal"},
	"internal": {"gateway", "dns", "policy", "audit", "rego", "tap", "vmm"},
	"gateway":  {"dns", "policy", "audit"},
	"policy":   {"rego", "dns"},
}

func TestImportsPointOneWay(t *testing.T) {
	top := func(path string) string { return strings.Split(path, "/")[1] }
	checked := 0
	for line := range strings.Lines(string(fixture.Must(exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "postern/...").Output()))) {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			if from := top(paths[0]); strings.HasPrefix(imported, "postern/") && from != "test" && from != top(imported) {
				if checked++; !slices.Contains(mayImport[from], top(imported)) {
					t.Errorf("%s imports %s", paths[0], imported)
				}
			}
		}
	}
	want.Equal(t, checked > 20, true)
}
