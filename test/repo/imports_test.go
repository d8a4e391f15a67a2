// Package repo tests the repository itself: its layering, its documentation and what it has released.
package repo

import (
	"slices"
	"strings"
	"testing"

	"postern/test/want"
)

// mayImport lists, for each top folder, the others that it may import.
var mayImport = map[string][]string{
	"cmd":       {"internal"},
	"packaging": {"internal"},
	"internal":  {"gateway", "dns", "policy", "audit", "rego", "tap", "vmm"},
	"gateway":   {"dns", "policy", "audit"},
	"policy":    {"rego", "dns"},
}

// leaf is the one package that any folder may import. It imports no other of ours.
const leaf = "postern/internal/text"

func TestImportsPointOneWay(t *testing.T) {
	top := func(path string) string { return strings.Split(path, "/")[1] }
	checked := 0
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "postern/...") {
		paths := strings.Fields(line)
		for _, imported := range paths[1:] {
			from := top(paths[0])
			if !strings.HasPrefix(imported, "postern/") || imported == leaf || from == "test" {
				continue
			}
			checked++
			allowed := from == top(imported) || slices.Contains(mayImport[from], top(imported))
			if !allowed || paths[0] == leaf {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
	want.Equal(t, checked > 20, true)
}
