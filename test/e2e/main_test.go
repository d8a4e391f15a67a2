//go:build linux

// Package e2e tests the built programs, in a network namespace with no link to the outside.
//
// POSTERN_TEST_BIN names their folder (default ../../bin). Guests boot in
// emulated QEMU, or with POSTERN_TEST_KVM=1 on Firecracker.
package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/hostile"
)

var postern = filepath.Join(fixture.Must(filepath.Abs(cmp.Or(os.Getenv("POSTERN_TEST_BIN"), "../../bin"))), "postern")

func TestMain(m *testing.M) {
	hostile.Main()
	if _, err := os.Stat(postern); err != nil {
		fmt.Println("run `make test`, which builds the programs and the guest's image first:", err)
		os.Exit(1)
	}
	fixture.Isolate()
	os.Exit(m.Run())
}

func needRoot(t *testing.T) {
	if !fixture.IsRoot() {
		t.Skip("it needs root")
	}
}

func needProgram(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			t.Skipf("%s is not installed", name)
		}
	}
}
