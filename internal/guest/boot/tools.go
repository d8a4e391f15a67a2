//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/modprobe"
)

const (
	toolDir = agentproto.MachineDir + "/bin"
	// storeDir is a plain folder of the scratch disk. An overlay's upper layer cannot be on the root, which is one itself.
	storeDir = agentproto.MachineDir + "/store"
)

// Opening one of these makes the kernel ask for its module. On a usual system, udev makes them.
var moduleDevices = []struct {
	path         string
	major, minor uint32
	mode         os.FileMode
}{
	{"/dev/fuse", 10, 229, 0o666},
	{"/dev/net/tun", 10, 200, 0o666},
	{"/dev/loop-control", 10, 237, 0o660},
	{"/dev/mapper/control", 10, 236, 0o600},
}

// enableModules has the kernel load its modules on demand.
func enableModules() error {
	for _, device := range moduleDevices {
		if err := os.MkdirAll(filepath.Dir(device.path), 0o755); err != nil {
			return err
		}
		// A driver that is built in has made its own.
		err := unix.Mknod(device.path, unix.S_IFCHR, int(unix.Mkdev(device.major, device.minor)))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("make %s: %w", device.path, err)
		}
		if err := os.Chmod(device.path, device.mode); err != nil {
			return err
		}
	}
	return errors.Join(
		link(agentproto.Program, toolDir+"/modprobe"),
		os.WriteFile("/proc/sys/kernel/modprobe", []byte(toolDir+"/modprobe"), 0),
	)
}

// reportFreePages has the kernel tell the host of memory that it no longer uses, so that a pause need not store it.
func reportFreePages() error {
	_ = modprobe.Main([]string{"virtio_balloon"}) // A guest without the driver only costs more.
	return nil
}

// linkIntoImage puts links where programs look. What the image has there stays, and the guest boots without that link.
func linkIntoImage() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	_ = link(modprobe.Dir, "/lib/modules/"+unix.ByteSliceToString(system.Release[:]))
	_ = link(agentproto.Program, "/usr/local/sbin/modprobe")
	_ = link(agentproto.Program, "/usr/local/sbin/runc")
	for _, engine := range []string{"docker", "containerd", "containers"} {
		if err := os.MkdirAll(storeDir+"/"+engine, 0o711); err != nil {
			return err
		}
		_ = unix.Rmdir("/var/lib/" + engine) // A package may have left it empty.
		_ = link(storeDir+"/"+engine, "/var/lib/"+engine)
	}
	return nil
}

func link(target, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, path)
}
