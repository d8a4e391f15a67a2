//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"postern/internal/dirs"
	"postern/internal/machine/host"
	"postern/internal/machine/image"
	"postern/internal/machine/keeper"
	"postern/internal/machine/space"
	"postern/vmm"
)

// probeTimeout is how long a boot on KVM may take while there is another way to try.
const probeTimeout = 20 * time.Second

// A candidate is one way to run a virtual machine.
type candidate struct {
	vmm, accel string
	monitor    vmm.Monitor
	program    string
	// release is the program's, once it has been asked.
	release Release
	// lack says why this host cannot use it.
	lack error
}

func (c candidate) String() string { return c.vmm + " (" + c.accel + ")" }

// candidates lists the ways that config leaves open, the best first.
func candidates(config Config) []candidate {
	var all []candidate
	if config.Accel != TCG {
		noKVM := host.CheckKVM()
		if config.VMM != QEMU {
			monitor, err := findFirecracker()
			all = append(all, candidate{vmm: Firecracker, accel: KVM, monitor: monitor, program: monitor.Program, lack: cmp.Or(noKVM, err)})
		}
		if config.VMM != Firecracker {
			program, err := FindQEMU()
			all = append(all, candidate{vmm: QEMU, accel: KVM, monitor: vmm.QEMU{Program: program}, program: program, lack: cmp.Or(noKVM, err)})
		}
	}
	if config.Accel != KVM && config.VMM != Firecracker {
		program, err := FindQEMU()
		all = append(all, candidate{vmm: QEMU, accel: TCG, monitor: vmm.QEMU{Program: program, Emulate: true}, program: program, lack: err})
	}
	return all
}

func findFirecracker() (monitor vmm.Firecracker, err error) {
	monitor.Program, err = image.Program("firecracker")
	if err == nil && keeper.Privileged() {
		monitor.Jailer, err = image.Program("jailer")
	}
	return monitor, err
}

// FindQEMU returns the path of QEMU.
func FindQEMU() (string, error) {
	path, err := exec.LookPath(programNames[QEMU])
	if err != nil {
		return "", errors.New("QEMU is not installed: run `sudo apt-get install qemu-system-x86`")
	}
	return filepath.Abs(path)
}

// bootVirtual boots with the first candidate that works.
func bootVirtual(ctx context.Context, config Config, program string) (*Machine, error) {
	found, err := image.Find(config.Image)
	if err != nil {
		return nil, err
	}
	if config.Defaults != nil {
		found.Config = *config.Defaults
	}
	if config.Changes != "" {
		config.DiskBytes, err = sizeOfChanges(config)
		if err != nil {
			return nil, err
		}
	}
	all := candidates(config)
	usable := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return c.lack != nil })
	if len(usable) == 0 {
		return nil, fmt.Errorf("cannot use %s: %w (`postern doctor` checks each need)", all[len(all)-1], all[len(all)-1].lack)
	}
	v := newVirtual(ctx, config, program, found)
	var failed []candidate
	for i, c := range usable {
		last, timeout := i == len(usable)-1, probeTimeout
		if last {
			timeout = bootTimeout
		} else if c.failedBefore() {
			continue
		}
		var m *Machine
		m, err = v.start(ctx, c, timeout)
		if err == nil {
			// Only now is it known that the fault was theirs, and not the image's.
			for _, other := range failed {
				other.rememberFailure()
			}
			if config.VMM == Auto {
				config.Notice("machine: " + c.describe(m.info))
			}
			return m, nil
		}
		if last || ctx.Err() != nil || space.IsFull(err) {
			break
		}
		config.Notice(fmt.Sprintf("%s does not boot here: %s", c, strings.SplitN(err.Error(), "\n", 2)[0]))
		failed = append(failed, c)
	}
	return nil, err
}

func (c candidate) describe(info Info) string {
	switch {
	case c.accel == TCG:
		return "QEMU, emulated (`postern doctor` says what Firecracker needs)"
	case c.vmm == QEMU:
		return "QEMU on KVM"
	case info.Jailed:
		return "Firecracker under its jailer"
	}
	return "Firecracker"
}

// A failure is remembered for a day, or until the host restarts.
func (c candidate) failureNote() (path, now string) {
	cache, _ := dirs.Cache() // A boot has failed before this if there is none.
	return filepath.Join(cache, "no-"+c.vmm+"-"+c.accel), hostBoot() + time.Now().Format(time.DateOnly)
}

func (c candidate) failedBefore() bool {
	path, now := c.failureNote()
	then, _ := os.ReadFile(path)
	return string(then) == now
}

func (c candidate) rememberFailure() {
	path, now := c.failureNote()
	_ = os.WriteFile(path, []byte(now), 0o644) // Otherwise the next run tries again.
}

func hostBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}
