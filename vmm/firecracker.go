//go:build linux

package vmm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
	"golang.org/x/mod/semver"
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
	answer, err := m.api.GetFirecrackerVersion(ops.NewGetFirecrackerVersionParamsWithContext(ctx))
	if err != nil {
		return nil, failure(answer, err)
	}
	version := answer.Payload.FirecrackerVersion
	m.diffs = version != nil && semver.Compare("v"+*version, firstWithDiffs) >= 0
	if spec.Snapshot != "" {
		return m, m.load(ctx, spec)
	}
	return m, m.start(ctx, spec)
}

// firstWithDiffs is the first Firecracker whose diff snapshots are sound: an older one writes the pages
// above 3 GiB to the wrong place. Such a one stores all of a guest's memory, and gets no balloon.
const firstWithDiffs = "v1.14.2"

type firecrackerMachine struct {
	api       ops.ClientIface
	transport *openapi.Runtime
	folder    string

	mu sync.Mutex // guards what follows, and the memory file
	// diffs says that Firecracker knows each page that the memory file lacks.
	diffs bool
	// needsBase says that the memory file has yet to be filled from the one that was restored.
	needsBase bool
}

func connectFirecracker(folder string) *firecrackerMachine {
	transport := openapi.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Debug = false // It would obey the variable DEBUG.
	transport.Transport = &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, folder+"/"+socketFile) },
	}
	return &firecrackerMachine{api: client.New(transport, strfmt.Default).Operations, transport: transport, folder: folder}
}

// start describes the machine and starts its kernel.
func (m *firecrackerMachine) start(ctx context.Context, spec Spec) error {
	size := &models.MachineConfiguration{VcpuCount: new(int64(spec.CPUs)), MemSizeMib: new(spec.MemoryBytes >> 20), TrackDirtyPages: m.diffs}
	if err := failure(m.api.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(size))); err != nil {
		return err
	}
	kernel := &models.BootSource{KernelImagePath: new(KernelFile), InitrdPath: InitrdFile, BootArgs: kernelArgs + " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd"}
	if err := failure(m.api.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(kernel))); err != nil {
		return err
	}
	for _, name := range spec.disks() {
		// Nothing on these disks outlives the machine, so no flush need reach the host's.
		disk := &models.Drive{
			DriveID: &name, PathOnHost: &name, IsReadOnly: new(name != ScratchFile), IsRootDevice: new(false), CacheType: new("Unsafe"),
			RateLimiter: rateLimiter(spec.DiskRate, spec.DiskOperations),
		}
		if err := failure(m.api.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(disk))); err != nil {
			return err
		}
	}
	limit := rateLimiter(spec.NetworkRate, 0)
	link := &models.NetworkInterface{IfaceID: new(linkName), HostDevName: &spec.Tap, GuestMac: spec.MAC, RxRateLimiter: limit, TxRateLimiter: limit}
	if err := failure(m.api.PutGuestNetworkInterfaceByID(ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID(linkName).WithBody(link))); err != nil {
		return err
	}
	if spec.Balloon && m.diffs {
		if err := put(ctx, m.transport, "/balloon", balloon{FreePageReporting: true}, &ops.PutBalloonReader{}); err != nil {
			return err
		}
	}
	action := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	return failure(m.api.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(action)))
}

const linkName = "eth0"

// setRates replaces the limits that came with a snapshot.
func (m *firecrackerMachine) setRates(ctx context.Context, spec Spec) error {
	for _, name := range spec.disks() {
		disk := &models.PartialDrive{DriveID: &name, RateLimiter: rateLimiter(spec.DiskRate, spec.DiskOperations)}
		if err := failure(m.api.PatchGuestDriveByID(ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(disk))); err != nil {
			return err
		}
	}
	limit := rateLimiter(spec.NetworkRate, 0)
	link := &models.PartialNetworkInterface{IfaceID: new(linkName), RxRateLimiter: limit, TxRateLimiter: limit}
	return failure(m.api.PatchGuestNetworkInterfaceByID(ops.NewPatchGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID(linkName).WithBody(link)))
}

// rateLimiter has buckets that hold one second's worth. To Firecracker, a size of zero is no limit.
func rateLimiter(bytes, operations int64) *models.RateLimiter {
	second := time.Second.Milliseconds()
	return &models.RateLimiter{
		Bandwidth: &models.TokenBucket{Size: &bytes, RefillTime: &second},
		Ops:       &models.TokenBucket{Size: &operations, RefillTime: &second},
	}
}

func (m *firecrackerMachine) Pause(ctx context.Context) error {
	return m.setState(ctx, models.VMStatePaused)
}

func (m *firecrackerMachine) Resume(ctx context.Context) error {
	return m.setState(ctx, models.VMStateResumed)
}

func (m *firecrackerMachine) setState(ctx context.Context, state string) error {
	return failure(m.api.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})))
}

// balloon never inflates. It only passes on the guest's reports.
type balloon struct {
	AmountMiB         int  `json:"amount_mib"`
	DeflateOnOOM      bool `json:"deflate_on_oom"`
	FreePageReporting bool `json:"free_page_reporting"`
}

// put sends a body whose fields are newer than the SDK's models.
func put[Body balloon | snapshotLoad](ctx context.Context, transport *openapi.Runtime, path string, body Body, answer runtime.ClientResponseReader) error {
	write := func(request runtime.ClientRequest, _ strfmt.Registry) error {
		return errors.Join(request.SetTimeout(0), request.SetBodyParam(body))
	}
	return failure(transport.SubmitContext(ctx, &runtime.ClientOperation{
		Method: http.MethodPut, PathPattern: path, Params: runtime.ClientRequestWriterFunc(write), Reader: answer,
		ProducesMediaTypes: []string{runtime.JSONMime}, ConsumesMediaTypes: []string{runtime.JSONMime},
	}))
}

func failure[Answer any](_ Answer, err error) error {
	if err != nil {
		return fmt.Errorf("firecracker: %w", err)
	}
	return nil
}
