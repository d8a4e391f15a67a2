//go:build linux

package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"postern/internal/guest/agentproto"
	"postern/internal/machine/image"
	"postern/vmm"
)

const (
	// Version 2 added the disk of kernel modules, and the hardware.
	snapshotVersion = 2
	snapshotFile    = "machine.json"
	snapshotTimeout = 10 * time.Minute
)

// ErrNoSnapshots is the error of a machine that is not virtual.
var ErrNoSnapshots = errors.New("snapshots and forks are not supported with --vmm none")

// ErrOtherMachine says that a snapshot is sound, but needs a VMM or a processor that this host lacks.
var ErrOtherMachine = errors.New("the snapshot needs another kind of machine")

// A snapshot is what a folder says about the machine that is stored in it.
type snapshot struct {
	Version int `json:"version"`
	// Agent is the version of the protocol that the guest's agent speaks.
	Agent       string       `json:"agent"`
	VMM         string       `json:"vmm"`
	Accel       string       `json:"accel"`
	CPUs        int          `json:"cpus"`
	MemoryBytes int64        `json:"memory_bytes"`
	DiskBytes   int64        `json:"disk_bytes"`
	Image       string       `json:"image"`
	Defaults    image.Config `json:"defaults"`
	// Modules says that the machine has a disk of kernel modules.
	Modules bool `json:"modules"`
	hardware
}

func readSnapshot(dir string) (s snapshot, err error) {
	content, err := os.ReadFile(filepath.Join(dir, snapshotFile))
	if err == nil {
		err = json.Unmarshal(content, &s)
	}
	if err == nil && (s.Version < 1 || s.Version > snapshotVersion || s.Agent != agentproto.Version) {
		err = fmt.Errorf("it has format %d and agent %s, which a newer Postern wrote: upgrade this one", s.Version, s.Agent)
	}
	if err != nil {
		return s, fmt.Errorf("read the snapshot: %w", err)
	}
	return s, nil
}

// CheckSnapshot says whether this host can restore the folder dir. It starts no guest.
// If the snapshot needs another VMM or processor, the error wraps ErrOtherMachine.
func CheckSnapshot(dir string) error {
	stored, err := readSnapshot(dir)
	if err != nil {
		return err
	}
	_, err = stored.restorers()
	return err
}

// Save stores the guest, memory and disks, in the folder dir. The guest stays
// paused, until Wake or Close. It calls still once nothing in the guest moves.
func (m *Machine) Save(dir string, still func()) error {
	release, err := m.claimForCopy(dir, m.memoryCost()+m.disksCost(dir))
	if err != nil {
		return err
	}
	defer release()
	if err := m.save(dir, still); err != nil {
		return err
	}
	if err := m.shareDisks(dir); err != nil {
		return err
	}
	return m.checkLastTry()
}

func (m *Machine) save(dir string, still func()) error {
	virtual, ok := m.control.(vmm.Machine)
	if !ok {
		return ErrNoSnapshots
	}
	done, err := m.rouse()
	if err != nil {
		return err
	}
	defer done()
	// Frozen processes stay so in each copy until it has its own time and randomness.
	if err := m.freeze(m.life, agentproto.Request{Op: agentproto.Freeze}); err != nil {
		return err
	}
	if err := m.Pause(); err != nil {
		return err
	}
	still()
	ctx, cancel := context.WithTimeout(m.life, snapshotTimeout)
	defer cancel()
	if err := errors.Join(virtual.Save(ctx, dir), vmm.Clone(filepath.Join(dir, vmm.ScratchFile), filepath.Join(m.keeper.Folder(), vmm.ScratchFile))); err != nil {
		return fmt.Errorf("store the snapshot: %w", err)
	}
	i, modules := m.info, m.disks[vmm.ModulesFile] != ""
	content, err := json.MarshalIndent(snapshot{snapshotVersion, agentproto.Version, i.VMM, i.Accel, i.CPUs, i.MemoryBytes, i.DiskBytes, i.Image, i.Defaults, modules, m.hardware}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, snapshotFile), append(content, '\n'), 0o644)
}

// Wake lets a guest go on after Save, whether or not that succeeded.
func (m *Machine) Wake() error {
	if m.paused.Load() {
		if err := m.Resume(); err != nil {
			return err
		}
	}
	return m.greetUnlessHeld()
}

// restore starts a copy of the machine in config.Snapshot.
func restore(ctx context.Context, config Config, program string) (*Machine, error) {
	stored, err := readSnapshot(config.Snapshot)
	if err != nil {
		return nil, err
	}
	config.VMM, config.Accel, config.CPUs, config.MemoryBytes, config.DiskBytes = stored.VMM, stored.Accel, stored.CPUs, stored.MemoryBytes, stored.DiskBytes
	if err := config.Validate(); err != nil {
		return nil, err
	}
	restorers, err := stored.restorers()
	if err != nil {
		return nil, err
	}
	found := image.Image{ID: stored.Image, Config: stored.Defaults, RootFS: filepath.Join(config.Snapshot, vmm.RootFile)}
	v := virtual{config: config, program: program, image: found}
	if stored.Modules {
		v.modules = filepath.Join(config.Snapshot, vmm.ModulesFile)
	}
	for _, c := range restorers {
		var m *Machine
		m, err = v.boot(ctx, c, config.Snapshot, bootTimeout)
		if err == nil || stored.Format != "" || !isUnreadable(err) {
			return m, err
		}
	}
	return nil, fmt.Errorf("%w: it does not say which version of %s stored it, and none here can read it: install the one that did (%w)", ErrOtherMachine, stored.VMM, err)
}

// isUnreadable says that a VMM did not understand a snapshot. Only its words show that.
func isUnreadable(err error) bool {
	return strings.Contains(err.Error(), "Failed to get snapshot state from file") || strings.Contains(err.Error(), "load of migration failed")
}
