//go:build linux

package vmm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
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
	command := Command{Folder: filepath.Join(spec.Base, "qemu"), Devices: []string{tunDevice}}
	accel, cpu, bootArgs := "kvm", "host", kernelArgs+" reboot=t"
	if q.Emulate {
		accel, cpu = "tcg", "max"
		// An emulated guest that times its own clock hangs now and then. Its
		// processor does not speculate, so mitigations only cost time.
		bootArgs += fmt.Sprintf(" mitigations=off tsc=reliable tsc_early_khz=%d", clockKHz())
	} else {
		command.Devices = append(command.Devices, kvmDevice)
	}
	command.Args = []string{
		q.Program, "-name", "postern-" + spec.ID, "-M", "microvm,rtc=on", "-accel", accel, "-cpu", cpu,
		"-smp", strconv.Itoa(spec.CPUs), "-m", strconv.FormatInt(spec.MemoryBytes>>20, 10),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-qmp", "unix:" + socketFile + ",server=on,wait=off",
		"-kernel", KernelFile, "-initrd", InitrdFile, "-append", bootArgs,
		"-drive", "id=root,if=none,format=raw,readonly=on,file.locking=off,file=" + RootFile,
		"-device", "virtio-blk-device,drive=root",
		"-drive", "id=scratch,if=none,format=raw,cache=unsafe,file.locking=off,file=" + ScratchFile,
		"-device", "virtio-blk-device,drive=scratch",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + spec.Tap,
		"-device", "virtio-net-device,netdev=net,mac=" + spec.MAC,
	}
	return command, nil
}

// Boot implements [Monitor]. QEMU's arguments have said it all.
func (QEMU) Boot(_ context.Context, folder string, _ Spec) (Machine, error) {
	return qemuMachine(folder), nil
}

// qemuMachine is the folder that holds the machine's QMP socket.
type qemuMachine string

func (m qemuMachine) Pause(ctx context.Context) error  { return m.execute(ctx, "stop") }
func (m qemuMachine) Resume(ctx context.Context) error { return m.execute(ctx, "cont") }

const maxQMPBytes = 1 << 20

func (m qemuMachine) execute(ctx context.Context, command string) error {
	conn, err := dialControl(ctx, string(m))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	replies := json.NewDecoder(io.LimitReader(conn, maxQMPBytes))
	for _, name := range []string{"qmp_capabilities", command} {
		if _, err := fmt.Fprintf(conn, `{"execute":%q}`, name); err != nil {
			return fmt.Errorf("qemu: %w", err)
		}
		if err := awaitReply(replies); err != nil {
			return fmt.Errorf("qemu: %s: %w", name, err)
		}
	}
	return nil
}

// awaitReply skips the greeting and events.
func awaitReply(replies *json.Decoder) error {
	for {
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return err
		case reply.Error != nil:
			return fmt.Errorf("refused with %q", reply.Error.Desc)
		case reply.Return != nil:
			return nil
		}
	}
}
