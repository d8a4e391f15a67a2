package host

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Cgroups is a cgroup (version 2) that was delegated to this process.
type Cgroups string

const (
	cgroupRoot = "/sys/fs/cgroup"
	vmPrefix   = "vm-"
	// monitorBytes and monitorTasks are for the VMM itself, besides its guest.
	monitorBytes = 512 << 20
	monitorTasks = 256
)

// aloneIn returns this process's cgroup, if no other process is there.
func aloneIn() (string, error) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	path, unified := strings.CutPrefix(strings.TrimSpace(string(own)), "0::")
	if !unified {
		return "", errors.New("this host does not use cgroups version 2")
	}
	dir := filepath.Join(cgroupRoot, path)
	if members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")); string(bytes.TrimSpace(members)) != strconv.Itoa(os.Getpid()) {
		return "", errors.New("this process shares its cgroup: start it from a systemd unit with Delegate=yes")
	}
	return dir, nil
}

// HasDelegatedCgroup says that this process is alone in a cgroup which systemd has marked as
// delegated. A command that soon ends claims no other, since whoever made it may use it again.
func HasDelegatedCgroup() bool {
	dir, err := aloneIn()
	if err != nil {
		return false
	}
	return slices.ContainsFunc([]string{"user.delegate", "trusted.delegate"}, func(mark string) bool {
		_, err := unix.Getxattr(dir, mark, nil)
		return err == nil
	})
}

// ClaimCgroups takes this process's cgroup if it is alone there, as under systemd's Delegate=yes.
func ClaimCgroups() (Cgroups, error) {
	dir, err := aloneIn()
	if err != nil {
		return "", err
	}
	pid := strconv.Itoa(os.Getpid())
	// A cgroup that hands out controllers can hold no process itself.
	server := filepath.Join(dir, "server")
	if err := errors.Join(os.MkdirAll(server, 0o755), set(server, "cgroup.procs", pid), set(dir, "cgroup.subtree_control", "+cpu +memory +pids")); err != nil {
		return "", fmt.Errorf("its cgroup is not delegated to it, with cpu, memory and pids: %w", err)
	}
	left, _ := filepath.Glob(filepath.Join(dir, vmPrefix+"*"))
	for _, stale := range left {
		os.Remove(stale)
	}
	return Cgroups(dir), nil
}

func set(dir, name, value string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(value), 0)
}

// New makes a cgroup for one machine, which the caller closes and removes. It is nil if c is empty.
func (c Cgroups) New(id string, cpus int, memoryBytes int64) (*os.File, error) {
	if c == "" {
		return nil, nil
	}
	const period = 100_000
	dir := filepath.Join(string(c), vmPrefix+id)
	err := errors.Join(
		os.MkdirAll(dir, 0o755),
		set(dir, "memory.max", fmt.Sprint(memoryBytes+monitorBytes)),
		set(dir, "cpu.max", fmt.Sprint(cpus*period+period/2, " ", period)),
		set(dir, "pids.max", fmt.Sprint(monitorTasks)),
	)
	if err != nil {
		os.Remove(dir)
		return nil, fmt.Errorf("make the machine's cgroup: %w", err)
	}
	return os.Open(dir)
}
