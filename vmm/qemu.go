//go:build linux

package vmm

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
)

// QEMU runs its microvm machine, with the same devices as Firecracker.
type QEMU struct {
	// Program is the path of qemu-system-x86_64.
	Program string
	// Emulate runs the guest without KVM.
	Emulate bool
}

// Command implements [Monitor].
func (q QEMU) Command(spec Spec) (Command, error) {
	command := Command{Folder: filepath.Join(spec.Base, "qemu"), Devices: []string{tunDevice}, Writable: []string{ScratchFile}}
	accel, cpu, bootArgs := "kvm", "host", kernelArgs+" reboot=t"
	if q.Emulate {
		accel, cpu = "tcg,tb-size=256", "max"
		// An emulated guest that times its own clock hangs now and then. Its
		// processor does not speculate, so mitigations only cost time. QEMU finds
		// translated code by its address, so with random ones it translates each program anew at every start.
		if spec.Snapshot == "" {
			bootArgs += fmt.Sprintf(" mitigations=off norandmaps tsc=reliable tsc_early_khz=%d", clockKHz())
		}
	} else {
		command.Devices = append(command.Devices, kvmDevice)
	}
	limits := fmt.Sprintf(",throttling.bps-total=%d,throttling.iops-total=%d", spec.DiskRate, spec.DiskOperations)
	command.Args = []string{
		q.Program, "-name", "postern-" + spec.ID, "-M", "microvm,rtc=on,x-option-roms=off", "-accel", accel, "-cpu", cpu,
		"-smp", strconv.Itoa(spec.CPUs), "-m", strconv.FormatInt(spec.MemoryBytes>>20, 10),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-qmp", "unix:" + socketFile + ",server=on,wait=off",
		"-drive", "id=root,if=none,format=raw,readonly=on,file.locking=off,file=" + RootFile + limits,
		"-device", "virtio-blk-device,drive=root",
		"-drive", "id=scratch,if=none,format=raw,cache=unsafe,file.locking=off,file=" + ScratchFile + limits,
		"-device", "virtio-blk-device,drive=scratch",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + spec.Tap,
		"-device", "virtio-net-device,netdev=net,mac=" + spec.MAC,
	}
	if spec.Modules {
		command.Args = append(command.Args,
			"-drive", "id=modules,if=none,format=raw,readonly=on,file.locking=off,file="+ModulesFile+limits,
			"-device", "virtio-blk-device,drive=modules")
	}
	if spec.Balloon {
		command.Args = append(command.Args, "-device", "virtio-balloon-device,free-page-reporting=on")
	}
	if spec.Snapshot == "" {
		command.Args = append(command.Args, "-kernel", KernelFile, "-initrd", InitrdFile, "-append", bootArgs)
	} else {
		command.Args = append(command.Args, "-incoming", "unix:"+migrationSocket)
	}
	return command, nil
}

// Boot implements [Monitor].
func (QEMU) Boot(ctx context.Context, folder string, spec Spec) (Machine, error) {
	m := qemuMachine(folder)
	if spec.Snapshot == "" {
		return m, nil
	}
	return m, m.load(ctx, spec.Snapshot)
}
