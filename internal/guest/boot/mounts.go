//go:build linux

package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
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
	image, scratch, err := findDisks()
	if err != nil {
		return err
	}
	// The scratch disk dies with the machine, so nothing is gained by syncing it.
	err = mountAll([]mount{
		{image, "/image", "ext4", unix.MS_RDONLY, ""},
		{scratch, "/scratch", "ext4", unix.MS_NOATIME, "nobarrier,noinit_itable"},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir("/scratch/upper", 0o755), os.Mkdir("/scratch/work", 0o755)); err != nil {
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
	return errors.Join(unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
}

// findDisks tells them apart by which is read-only: VMMs number them differently.
func findDisks() (image, scratch string, err error) {
	disks, err := filepath.Glob("/sys/block/vd*")
	for _, disk := range disks {
		device := "/dev/" + filepath.Base(disk)
		if readOnly, _ := os.ReadFile(disk + "/ro"); strings.HasPrefix(string(readOnly), "1") {
			image = device
		} else {
			scratch = device
		}
	}
	if image == "" || scratch == "" {
		err = fmt.Errorf("found %d of the 2 disks: the kernel needs virtio_mmio and virtio_blk", len(disks))
	}
	return image, scratch, err
}

func mountLate() error {
	err := errors.Join(mountAll(kernelMounts), mountAll([]mount{
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", plain, ""},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", "tmpfs", plain, "mode=1777"},
		{"tmpfs", "/run", "tmpfs", plain, "mode=755"},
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
