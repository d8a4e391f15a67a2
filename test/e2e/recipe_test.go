//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"

	"postern/test/fixture"
)

// recipe writes the files that docs/recipes/NAME.md names, and returns its shell scripts for [world.typed].
func (w *world) recipe(name string) (scripts []string) {
	for _, block := range fixture.Blocks("../../docs/recipes/" + name + ".md") {
		if block.File != "" {
			w.write(block.File, block.Text)
		} else if block.Language == "sh" {
			scripts = append(scripts, block.Text)
		}
	}
	return scripts
}

// useSDKs puts the Python of test/sdk first on the PATH, for a task under --vmm none too.
func (w *world) useSDKs() {
	bin, err := filepath.EvalSymlinks(fixture.Must(filepath.Abs("../sdk/.venv/bin")))
	if err != nil {
		w.t.Skip("the SDKs are not installed: run `make sdks`")
	}
	path := strings.Join([]string{bin, os.Getenv("PATH")}, ":")
	w.env = append(w.env, "PATH="+path)
	w.machine = append(w.machine, "--env", "PATH="+path)
}
