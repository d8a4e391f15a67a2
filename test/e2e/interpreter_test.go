//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"testing"

	"postern/test/fixture"
)

func TestPinnedCodeInterpreterRunsCellsOnARealKernel(t *testing.T) {
	needProgram(t, "python-with-kernel")
	python := fixture.Must(exec.LookPath("python-with-kernel"))
	w := hostWorld(t)
	w.serve("")
	service := w.write("server.py", string(fixture.Must(os.ReadFile("../../docs/interpreter/server.py"))))
	cmd := exec.Command(python, "testdata/run_code.py", python+" "+service)
	cmd.Env = w.env
	w.expect(finish(cmd), 0, "done")
}
