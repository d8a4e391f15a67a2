//go:build linux

// Package boot is a virtual machine's init: it loads drivers, assembles the
// root file system, brings up the network and becomes the agent.
package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agent"
	"postern/tap"
)

// The initrd holds these beside /init.
const (
	// ModuleDir holds kernel modules, which are loaded in the order of their names.
	ModuleDir = "modules"
	// SeedFile holds random bytes from the host.
	SeedFile = "seed"
)

// Workspace is the folder that is copied in and out.
const Workspace = "/workspace"

// Main runs the guest and then ends the machine.
func Main() error {
	// Anywhere else, these steps would wreck a running system.
	if _, err := os.Stat("/" + SeedFile); err != nil || os.Getpid() != 1 {
		return errors.New("init must be started by a guest's kernel")
	}
	agent.OutliveSignals()
	fmt.Fprintln(os.Stderr, "postern-guest:", run())
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // waits for the console to send that
	// A restart ends both VMMs, where powering off leaves Firecracker running.
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run() error {
	for _, step := range []func() error{mountEarly, seedRandom, loadModules, switchRoot, mountLate, enableModules, reportFreePages, linkIntoImage, tap.Join, raiseLimits} {
		if err := step(); err != nil {
			return err
		}
	}
	const tasks = "/sys/fs/cgroup/tasks"
	if err := os.Mkdir(tasks, 0o755); err != nil {
		return err
	}
	cgroup, err := os.Open(tasks)
	if err != nil {
		return err
	}
	a, err := agent.New(agent.System{Tasks: cgroup, Put: put, Workspace: Workspace, Homes: "/home", Changes: storeDir + "/changes.json"})
	if err != nil {
		return err
	}
	return a.Serve()
}

// seedRandom spares the first TLS handshake a wait for entropy.
func seedRandom() error {
	seed, err := os.ReadFile("/" + SeedFile)
	if err != nil {
		return err
	}
	return errors.Join(agent.Seed(seed), os.Remove("/"+SeedFile))
}

func loadModules() error {
	modules, err := filepath.Glob("/" + ModuleDir + "/*")
	if err != nil {
		return err
	}
	for _, path := range modules {
		module, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// ENODEV is a driver for a processor feature that this machine lacks.
		if err := unix.InitModule(module, ""); err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll("/" + ModuleDir)
}

// raiseLimits lifts the kernel's defaults to what programs meet on a usual system.
func raiseLimits() error {
	const openFiles = 1 << 16
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: openFiles, Max: 1 << 20}),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0),
	)
}

func put(path string, data []byte) error {
	// An image's /etc/resolv.conf is often a link to a daemon's file.
	if _, err := os.Stat(path); err != nil {
		_ = os.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
