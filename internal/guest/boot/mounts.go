//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/modprobe"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const plain = unix.MS_NOSUID | unix.MS_NODEV

var kernelMounts = []mount{
	{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"},
	{"proc", "/proc", "proc", plain, ""},
	{"sysfs", "/sys", "sysfs", plain, ""},
}

func mountAll(mounts []mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func mountEarly() error { return mountAll(kernelMounts) }

// switchRoot puts the scratch disk over the image and makes that the root.
func switchRoot() error {
	disks, err := findDisks()
	if err != nil {
		return err
	}
	// The scratch disk dies with the machine, so nothing is gained by syncing it.
	err = mountAll([]mount{
		{disks.image, "/image", "ext4", unix.MS_RDONLY, ""},
		{disks.scratch, "/scratch", "ext4", unix.MS_NOATIME, "nobarrier,noinit_itable"},
	})
	if err != nil {
		return err
	}
	// A stored disk has these already.
	if err := errors.Join(os.MkdirAll("/scratch/upper", 0o755), os.MkdirAll("/scratch/work", 0o755), os.MkdirAll("/scratch/store", 0o755)); err != nil {
		return err
	}
	// Without redirect_dir, renaming a folder of the image fails.
	err = mountAll([]mount{{"overlay", "/new", "overlay", 0, "lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on"}})
	if err != nil {
		return err
	}
	if err := os.Chdir("/new"); err != nil {
		return err
	}
	// The old root stays within reach through this, for what /run takes from it.
	old, err := os.Open("/")
	if err != nil {
		return err
	}
	defer old.Close()
	if err := errors.Join(unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), old.Chdir()); err != nil {
		return err
	}
	return errors.Join(mountRun(disks.modules), os.Chdir("/"))
}

// mountRun fills /run. Its relative paths are in the initrd's root.
func mountRun(modules string) error {
	mounts := []mount{
		{"tmpfs", "/run", "tmpfs", plain, "mode=755"},
		{"scratch/store", storeDir, "", unix.MS_BIND, ""},
	}
	if modules != "" {
		mounts = append(mounts, mount{"." + modules, modprobe.Dir, "ext4", unix.MS_RDONLY | plain, ""})
	}
	if err := mountAll(mounts); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(agentproto.Program, nil, 0o755), unix.Mount("init", agentproto.Program, "", unix.MS_BIND, ""))
}

// devices are the paths of the disks. There may be none of modules.
type devices struct{ image, scratch, modules string }

// findDisks tells them apart by their label and by which is read-only: VMMs number them differently.
func findDisks() (found devices, err error) {
	disks, err := filepath.Glob("/sys/block/vd*")
	for _, disk := range disks {
		device := "/dev/" + filepath.Base(disk)
		switch readOnly, _ := os.ReadFile(disk + "/ro"); {
		case !strings.HasPrefix(string(readOnly), "1"):
			found.scratch = device
		case holdsModules(device):
			found.modules = device
		default:
			found.image = device
		}
	}
	if found.image == "" || found.scratch == "" {
		err = fmt.Errorf("found only %d disks: the kernel needs virtio_mmio and virtio_blk", len(disks))
	}
	return found, err
}

func holdsModules(device string) bool {
	disk, err := os.Open(device)
	if err != nil {
		return false
	}
	defer disk.Close()
	label := make([]byte, len(agentproto.ModuleDiskLabel))
	_, err = disk.ReadAt(label, agentproto.LabelOffset)
	return err == nil && string(label) == agentproto.ModuleDiskLabel
}

func mountLate() error {
	err := errors.Join(mountAll(kernelMounts), mountAll([]mount{
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", plain, ""},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", "tmpfs", plain, "mode=1777"},
		// As under systemd. Container engines need it for volumes that pass mounts on.
		{"", "/", "", unix.MS_SHARED | unix.MS_REC, ""},
	}))
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	for _, shared := range []string{"/tmp", "/run/lock"} {
		if os.Mkdir(shared, 0o777) == nil {
			err = errors.Join(err, os.Chmod(shared, os.ModeSticky|0o777))
		}
	}
	return err
}
