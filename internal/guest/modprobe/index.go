//go:build linux

package modprobe

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// index holds depmod's text files. They are searched as text, since each run looks up only a name or two.
type index struct{ deps, aliases, builtIn string }

func readIndex(dir fs.FS) (index, error) {
	deps, depsErr := fs.ReadFile(dir, "modules.dep")
	aliases, aliasesErr := fs.ReadFile(dir, "modules.alias")
	builtIn, builtInErr := fs.ReadFile(dir, "modules.builtin")
	return index{string(deps), string(aliases), string(builtIn)}, errors.Join(depsErr, aliasesErr, builtInErr)
}

// find returns the files of each module that has the name or alias. One that is built in has none.
func (x index) find(name string) ([][]string, error) {
	if files := x.files(underscored(name)); files != nil {
		return [][]string{files}, nil
	}
	if strings.Contains(x.builtIn, "/"+underscored(name)+".ko\n") {
		return nil, nil
	}
	var found [][]string
	wanted := underscored(name)
	for line := range strings.Lines(underscored(x.aliases)) {
		pattern, module, _ := strings.Cut(strings.TrimPrefix(line, "alias "), " ")
		if matches, _ := path.Match(pattern, wanted); !matches {
			continue
		}
		if files := x.files(strings.TrimSpace(module)); files != nil {
			found = append(found, files)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("the guest's kernel has no module %q", name)
	}
	return found, nil
}

// files returns a module's file, and then those that it needs.
func (x index) files(module string) []string {
	own := "kernel/" + module + ".ko"
	_, rest, found := strings.Cut(x.deps, own+":")
	if !found {
		return nil
	}
	needs, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(own + needs)
}

// underscored follows the kernel, to which - and _ in a module's name are the same.
func underscored(name string) string { return strings.ReplaceAll(name, "-", "_") }
