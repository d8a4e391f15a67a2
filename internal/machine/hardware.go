//go:build linux

package machine

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"postern/internal/machine/host"
	"postern/internal/machine/image"
	"postern/internal/machine/keeper"
	"postern/vmm"
)

// hardware is what a guest runs on, and needs again after it was stored. A snapshot of version 1 has none of it.
type hardware struct {
	Release
	Processor host.Processor `json:"processor,omitzero"`
	Balloon   bool           `json:"balloon"`
}

// hardwareFor describes the guest that c restores from the folder snapshot, or for "" a new one.
func (c candidate) hardwareFor(snapshot string) (hardware, error) {
	if snapshot == "" {
		release, _ := ReleaseOf(c.vmm, c.program) // Its snapshots are then tried with each program.
		return hardware{release, host.ThisProcessor(), true}, nil
	}
	stored, err := readSnapshot(snapshot)
	if err != nil {
		return hardware{}, err
	}
	if err := stored.checkProcessor(host.ThisProcessor()); err != nil {
		return hardware{}, err
	}
	// A template's name changes with the program's file, so a start from one asks no program for its version.
	return hardware{cmp.Or(c.release, stored.Release), cmp.Or(stored.Processor, host.ThisProcessor()), stored.Balloon}, nil
}

func (s snapshot) checkProcessor(here host.Processor) error {
	then := s.Processor
	// An emulated guest sees none of the host's features, but its clock counts at the host's rate.
	switch {
	case then == host.Processor{}:
		return nil
	case then.Kind != here.Kind, s.Accel == TCG && then.Name != here.Name:
		return fmt.Errorf("%w: it was stored on the processor %s, and this host has %s", ErrOtherMachine, then, here)
	case s.Accel != TCG && here.Lacks(then) != nil:
		return fmt.Errorf("%w: this host's processor lacks %s", ErrOtherMachine, strings.Join(here.Lacks(then), ", "))
	}
	return nil
}

// restorers lists the ways in which this host can restore s, the best first. It is never empty.
func (s snapshot) restorers() ([]candidate, error) {
	if s.VMM != Firecracker && s.VMM != QEMU || s.Accel != KVM && s.Accel != TCG {
		return nil, fmt.Errorf("read the snapshot: it names the unknown machine %q (%q)", s.VMM, s.Accel)
	}
	if s.Accel == KVM {
		if err := host.CheckKVM(); err != nil {
			return nil, fmt.Errorf("%w, with %s on KVM: %w", ErrOtherMachine, s.VMM, err)
		}
	}
	if err := s.checkProcessor(host.ThisProcessor()); err != nil {
		return nil, err
	}
	return s.readers()
}

// readers finds the programs that understand s. The usual one comes first, so that a guest gets its fixes.
func (s snapshot) readers() ([]candidate, error) {
	var readers []candidate
	var others []string
	for _, program := range installedPrograms(s.VMM) {
		release, err := ReleaseOf(s.VMM, program)
		if s.Format != "" && !release.reads(s.Release) {
			if err == nil && !slices.Contains(others, release.String()) {
				others = append(others, release.String())
			}
			continue
		}
		monitor, err := s.monitor(program)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrOtherMachine, err)
		}
		readers = append(readers, candidate{vmm: s.VMM, accel: s.Accel, monitor: monitor, program: program, release: release})
		if s.Format != "" {
			break
		}
	}
	switch {
	case readers != nil:
		return readers, nil
	case s.Format == "":
		return nil, fmt.Errorf("%w: %s is not installed", ErrOtherMachine, s.VMM)
	}
	return nil, fmt.Errorf("%w: %s %s stored it, and this host has %s: put that version on the server's PATH as %s-%s, and try again",
		ErrOtherMachine, s.VMM, s.Release, cmp.Or(strings.Join(others, " and "), "none"), programNames[s.VMM], s.Release.Version)
}

func (s snapshot) monitor(program string) (vmm.Monitor, error) {
	if s.VMM == QEMU {
		return vmm.QEMU{Program: program, Emulate: s.Accel == TCG}, nil
	}
	if !keeper.Privileged() {
		return vmm.Firecracker{Program: program}, nil
	}
	// Each release has a jailer of its own, which is named like it.
	name := "jailer" + strings.TrimPrefix(filepath.Base(program), programNames[Firecracker])
	jailer, err := exec.LookPath(filepath.Join(filepath.Dir(program), name))
	if err != nil {
		jailer, err = image.Program("jailer")
	}
	return vmm.Firecracker{Program: program, Jailer: jailer}, err
}
