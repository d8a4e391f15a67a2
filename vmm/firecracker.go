//go:build linux

package vmm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
)

// Firecracker runs machines on KVM, always with its seccomp filters.
type Firecracker struct {
	// Program is the path of firecracker.
	Program string
	// Jailer is the path of jailer, which needs root. If it is empty, none is used.
	Jailer string
}

// Command implements [Monitor].
func (f Firecracker) Command(spec Spec) (Command, error) {
	// The jailer names its folder after the program's real name.
	program, err := filepath.EvalSymlinks(f.Program)
	if err != nil {
		return Command{}, err
	}
	own := []string{"--api-sock", socketFile}
	command := Command{
		Folder:   filepath.Join(spec.Base, filepath.Base(program), spec.ID, "root"),
		Devices:  []string{kvmDevice, tunDevice},
		Writable: []string{ScratchFile, memoryFile}, Files: map[string]string{},
	}
	if spec.Snapshot != "" {
		for _, name := range []string{stateFile, memoryFile} {
			command.Files[restored+name] = filepath.Join(spec.Snapshot, name)
		}
	}
	if f.Jailer == "" {
		command.Files["firecracker"] = program
		command.Args = append([]string{"./firecracker", "--id", spec.ID}, own...)
		return command, nil
	}
	owner := strconv.Itoa(spec.Owner)
	command.Jailed = true
	command.Args = append([]string{
		f.Jailer, "--id", spec.ID, "--exec-file", program, "--uid", owner, "--gid", owner,
		"--chroot-base-dir", spec.Base, "--",
	}, own...)
	return command, nil
}

// Boot implements [Monitor]. It uses the SDK's API client and not its Machine,
// which wants to own the process and has fixed waits.
func (Firecracker) Boot(ctx context.Context, folder string, spec Spec) (Machine, error) {
	m := connectFirecracker(folder)
	if spec.Snapshot != "" {
		body := &models.SnapshotLoadParams{SnapshotPath: new(restored + stateFile), MemFilePath: new(restored + memoryFile), ResumeVM: true}
		return m, failure(m.api.LoadSnapshot(ops.NewLoadSnapshotParamsWithContext(ctx).WithBody(body)))
	}
	drive := func(name string, readOnly bool) func() error {
		return func() error {
			// Nothing on these disks outlives the machine, so no flush need reach the host's.
			body := &models.Drive{DriveID: &name, PathOnHost: &name, IsReadOnly: &readOnly, IsRootDevice: new(false), CacheType: new("Unsafe")}
			return failure(m.api.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(body)))
		}
	}
	for _, step := range []func() error{
		func() error {
			body := &models.MachineConfiguration{VcpuCount: new(int64(spec.CPUs)), MemSizeMib: new(spec.MemoryBytes >> 20)}
			return failure(m.api.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(body)))
		},
		func() error {
			body := &models.BootSource{KernelImagePath: new(KernelFile), InitrdPath: InitrdFile, BootArgs: kernelArgs + " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd"}
			return failure(m.api.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(body)))
		},
		drive(RootFile, true),
		drive(ScratchFile, false),
		func() error {
			if !spec.Modules {
				return nil
			}
			return drive(ModulesFile, true)()
		},
		func() error {
			body := &models.NetworkInterface{IfaceID: new("eth0"), HostDevName: &spec.Tap, GuestMac: spec.MAC}
			return failure(m.api.PutGuestNetworkInterfaceByID(ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID("eth0").WithBody(body)))
		},
		func() error {
			body := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
			return failure(m.api.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(body)))
		},
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// restored starts the names of the files that a machine goes on from, which it keeps mapped.
const restored = "restored-"

type firecrackerMachine struct {
	api    ops.ClientIface
	folder string
}

func connectFirecracker(folder string) firecrackerMachine {
	transport := openapi.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Debug = false // It would obey the variable DEBUG.
	transport.Transport = &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, folder+"/"+socketFile) },
	}
	return firecrackerMachine{client.New(transport, strfmt.Default).Operations, folder}
}

func (m firecrackerMachine) Pause(ctx context.Context) error {
	return m.setState(ctx, models.VMStatePaused)
}

func (m firecrackerMachine) Resume(ctx context.Context) error {
	return m.setState(ctx, models.VMStateResumed)
}

func (m firecrackerMachine) setState(ctx context.Context, state string) error {
	return failure(m.api.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})))
}

// Save has Firecracker write into its own folder, which is all that it can reach.
func (m firecrackerMachine) Save(ctx context.Context, dir string) error {
	memory := filepath.Join(m.folder, memoryFile)
	defer os.Truncate(memory, 0) //nolint:errcheck // The blocks go with the machine anyway.
	body := &models.SnapshotCreateParams{SnapshotPath: new(stateFile), MemFilePath: new(memoryFile)}
	if err := failure(m.api.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(body))); err != nil {
		return err
	}
	return errors.Join(Clone(filepath.Join(dir, stateFile), filepath.Join(m.folder, stateFile)), copyFile(filepath.Join(dir, memoryFile), memory, copySparse))
}

func failure[Answer any](_ Answer, err error) error {
	if err != nil {
		return fmt.Errorf("firecracker: %w", err)
	}
	return nil
}
