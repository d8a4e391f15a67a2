//go:build linux

// Package e2e tests the built programs, in a network namespace with no link to the outside.
//
// POSTERN_TEST_BIN names their folder (default ../../bin). Guests boot in
// emulated QEMU, or with POSTERN_TEST_KVM=1 on Firecracker.
package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"postern/test/fixture"
)

const insideMark = "POSTERN_TEST_INSIDE"

var postern = filepath.Join(fixture.Must(filepath.Abs(cmp.Or(os.Getenv("POSTERN_TEST_BIN"), "../../bin"))), "postern")

func TestMain(m *testing.M) {
	if os.Getenv(insideMark) == "" {
		os.Exit(enterNamespace())
	}
	if err := netlink.LinkSetUp(fixture.Must(netlink.LinkByName("lo"))); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func enterNamespace() int {
	if _, err := os.Stat(postern); err != nil {
		fmt.Println("run `make test`, which builds the programs and the guest's image first:", err)
		return 1
	}
	cmd := exec.Command(fixture.Must(os.Executable()), os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideMark+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.Env = append(cmd.Env, insideMark+"=user")
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		fmt.Println("cannot make a network namespace for the tests:", err)
		return 1
	}
	return cmd.ProcessState.ExitCode()
}

func needRoot(t *testing.T) {
	if os.Getenv(insideMark) == "user" {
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
