//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"time"

	"postern/internal/guest/boot"
	"postern/internal/machine/image"
	"postern/internal/machine/keeper"
	"postern/tap"
	"postern/vmm"
)

// virtual is all that a boot needs, apart from the choice of monitor.
type virtual struct {
	config  Config
	program string
	image   image.Image
	// modules is the disk of kernel modules, or "" for a guest without one.
	modules string
}

// newVirtual lets an image boot even if its modules cannot be had, as it did before there was a disk of them.
func newVirtual(ctx context.Context, config Config, program string, found image.Image) virtual {
	modules, err := found.ModuleDisk(ctx, func() { config.Notice("unpacking this image's kernel modules, once") })
	if err != nil {
		config.Notice("this image cannot load kernel modules: " + err.Error())
		modules = ""
	}
	return virtual{config, program, found, modules}
}

// boot restores the folder snapshot, or for "" starts the kernel.
func (v virtual) boot(ctx context.Context, c candidate, snapshot string, timeout time.Duration) (*Machine, error) {
	built, err := c.hardwareFor(snapshot)
	if err != nil {
		return nil, err
	}
	if c.vmm == QEMU && v.config.NetworkRate != 0 {
		v.config.Notice("QEMU cannot limit a guest's network, so it ignores --network-rate")
	}
	spec := vmm.Spec{
		ID: cmp.Or(v.config.ID, "sandbox"), Tap: tap.Device, MAC: tap.GuestMAC, Base: keeper.Base, Snapshot: snapshot, Modules: v.modules != "",
		CPUs: cmp.Or(v.config.CPUs, DefaultCPUs), MemoryBytes: cmp.Or(v.config.MemoryBytes, DefaultMemoryBytes), Balloon: built.Balloon,
		DiskRate: cmp.Or(v.config.DiskRate, defaultDiskRate), DiskOperations: int64(cmp.Or(v.config.DiskOperations, defaultDiskOperations)),
		NetworkRate: cmp.Or(v.config.NetworkRate, defaultNetworkRate),
	}
	if keeper.Privileged() {
		spec.Owner = keeper.SpareID()
	}
	command, err := c.monitor.Command(spec)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(v.config.Folder, 0o700); err != nil {
		return nil, err
	}
	disks := map[string]string{vmm.RootFile: v.image.RootFS}
	if spec.Modules {
		disks[vmm.ModulesFile] = v.modules
	}
	files := maps.Clone(disks)
	maps.Copy(files, command.Files)
	if snapshot == "" {
		files[vmm.KernelFile] = v.image.Kernel
	}
	info := Info{
		VMM: c.vmm, Accel: c.accel, Image: v.image.ID, ImageDir: v.image.Dir, Jailed: command.Jailed, Defaults: v.image.Config,
		CPUs: spec.CPUs, MemoryBytes: spec.MemoryBytes, DiskBytes: cmp.Or(v.config.DiskBytes, DefaultDiskBytes),
	}
	return launch{
		program: v.program, id: spec.ID, timeout: timeout, workspace: boot.Workspace, info: info,
		disks: disks, hardware: built, restored: snapshot != "", cgroups: v.config.Cgroups, hostDisk: v.config.hostDisk(),
		plan: keeper.Plan{VM: &keeper.VM{
			Args: command.Args, Folder: command.Folder, Files: files, Devices: command.Devices,
			Scratch: command.Writable, ScratchDir: v.config.Folder, Owner: spec.Owner, Jailer: command.Jailed,
		}},
		start: func(ctx context.Context, k *keeper.Keeper) (pauser, error) {
			if err := v.writeBootFiles(ctx, k.Folder(), snapshot, info.DiskBytes); err != nil {
				return nil, err
			}
			if err := k.Launch(); err != nil {
				return nil, err
			}
			return c.monitor.Boot(ctx, k.Folder(), spec)
		},
	}.boot(ctx)
}

func (v virtual) writeBootFiles(ctx context.Context, folder, snapshot string, diskBytes int64) error {
	scratch := filepath.Join(folder, vmm.ScratchFile)
	if snapshot != "" {
		return v.config.copyDisk(scratch, filepath.Join(snapshot, vmm.ScratchFile))
	}
	filled := make(chan error)
	go func() {
		if v.config.Changes != "" {
			filled <- v.config.copyDisk(scratch, v.config.Changes)
		} else {
			filled <- formatScratch(ctx, scratch, diskBytes)
		}
	}()
	return errors.Join(writeInitrd(filepath.Join(folder, vmm.InitrdFile), v.program, v.image.Modules), <-filled)
}
