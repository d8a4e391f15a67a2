//go:build linux

// Package vmm starts, pauses and stores virtual machines, on Firecracker or QEMU. It
// knows nothing of policy.
//
// The caller owns the process, so that it can confine it: it asks a [Monitor]
// for a [Command], fills that command's folder, starts it, and calls Boot.
package vmm

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"syscall"
	"time"
)

// The files that a monitor expects in its folder.
const (
	KernelFile  = "vmlinux"
	InitrdFile  = "initrd"
	RootFile    = "root"    // a read-only disk
	ScratchFile = "scratch" // a writable disk
	ModulesFile = "modules" // a second read-only disk, if the Spec has Modules

	stateFile  = "state"
	memoryFile = "memory"
	socketFile = "control"
	tunDevice  = "/dev/net/tun"
	kvmDevice  = "/dev/kvm"
)

// Spec describes a machine.
type Spec struct {
	// ID has letters, digits and dashes.
	ID          string
	CPUs        int
	MemoryBytes int64
	// Tap is the link that the machine is attached to, and MAC its own address.
	Tap, MAC string
	// Base is a private folder under which the monitor's own is made.
	Base string
	// Owner is the user and group that a jailer changes to.
	Owner int
	// Snapshot is a folder that [Machine.Save] filled, from which to go on in place of a
	// kernel. Its files must never change. The disks must be as they were then.
	Snapshot string
	// Modules attaches ModulesFile.
	Modules bool
	// Balloon adds a device through which the guest gives back the memory that it
	// has freed. With a Snapshot, it must be as it was then.
	Balloon bool

	// DiskRate bounds the bytes, and DiskOperations the requests, that each disk
	// serves in a second. Zero is no limit.
	DiskRate, DiskOperations int64
	// NetworkRate bounds the bytes a second in each direction. Zero is no limit. QEMU ignores it.
	NetworkRate int64
}

func (s Spec) disks() []string {
	if s.Modules {
		return []string{RootFile, ScratchFile, ModulesFile}
	}
	return []string{RootFile, ScratchFile}
}

// Command is how to start a monitor's process.
type Command struct {
	Args []string
	// Folder is where it starts and finds its files.
	Folder string
	// Files maps further names in Folder to the host's files that must appear there.
	Files map[string]string
	// Writable names the files in Folder that must exist, on a disk and not in memory.
	Writable []string
	// Devices are those that it opens.
	Devices []string
	// Jailed says that it must start as root, and then confines itself.
	Jailed bool
}

// A Monitor is a program that runs virtual machines.
type Monitor interface {
	Command(Spec) (Command, error)
	// Boot sets the guest going in a process that was started from Command.
	// folder is a path by which this process reaches Command.Folder.
	Boot(ctx context.Context, folder string, spec Spec) (Machine, error)
}

// A Machine is a running guest. Ending the monitor's process ends it.
type Machine interface {
	Pause(context.Context) error
	Resume(context.Context) error
	// Save stores the memory and devices of a paused machine in the folder dir, but not its disks.
	Save(ctx context.Context, dir string) error
}

// kernelArgs make a restart or a panic end the monitor.
const kernelArgs = "console=ttyS0 quiet panic=-1 cryptomgr.notests"

// dial waits for a process that has only just started to listen.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(time.Millisecond):
		}
	}
}
