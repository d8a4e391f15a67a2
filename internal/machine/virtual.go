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

	"postern/internal/dirs"
	"postern/internal/guest/boot"
	"postern/internal/image"
	"postern/internal/machine/keeper"
	"postern/tap"
	"postern/vmm"
)

// virtual is all that a boot needs, apart from the choice of monitor.
type virtual struct {
	config  Config
	program string
	image   image.Image
}

func (v virtual) boot(ctx context.Context, c candidate, timeout time.Duration) (*Machine, error) {
	spec := vmm.Spec{
		ID: cmp.Or(v.config.ID, "sandbox"), Tap: tap.Device, MAC: tap.GuestMAC, Base: keeper.Base,
		CPUs: cmp.Or(v.config.CPUs, DefaultCPUs), MemoryBytes: cmp.Or(v.config.MemoryBytes, DefaultMemoryBytes),
	}
	if keeper.Privileged() {
		spec.Owner = keeper.SpareID()
	}
	command, err := c.monitor.Command(spec)
	if err != nil {
		return nil, err
	}
	cache, err := dirs.Cache()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	files := map[string]string{vmm.KernelFile: v.image.Kernel, vmm.RootFile: v.image.RootFS}
	maps.Copy(files, command.Files)
	return launch{
		program: v.program, id: spec.ID, timeout: timeout, workspace: boot.Workspace,
		info: Info{VMM: c.vmm, Accel: c.accel, Image: v.image.ID, Jailed: command.Jailed},
		plan: keeper.Plan{VM: &keeper.VM{
			Args: command.Args, Folder: command.Folder, Files: files, Devices: command.Devices,
			Scratch: vmm.ScratchFile, ScratchDir: cache, Owner: spec.Owner, Jailer: command.Jailed,
		}},
		start: func(ctx context.Context, k *keeper.Keeper) (pauser, error) {
			if err := v.furnish(ctx, k.Folder()); err != nil {
				return nil, err
			}
			if err := k.Launch(); err != nil {
				return nil, err
			}
			return c.monitor.Boot(ctx, k.Folder(), spec)
		},
	}.boot(ctx)
}

func (v virtual) furnish(ctx context.Context, folder string) error {
	formatted := make(chan error)
	go func() {
		formatted <- formatScratch(ctx, filepath.Join(folder, vmm.ScratchFile), cmp.Or(v.config.DiskBytes, DefaultDiskBytes))
	}()
	return errors.Join(writeInitrd(filepath.Join(folder, vmm.InitrdFile), v.program, v.image.Modules), <-formatted)
}
