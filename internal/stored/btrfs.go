//go:build linux

package stored

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/btrfs.h. The library cannot make a subvolume writable, and a build without it must remove one too.
const (
	subvolumeInode = 256
	setFlagsIoctl  = 0x4008941a
)

func isOnBtrfs(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && uint32(system.Type) == unix.BTRFS_SUPER_MAGIC
}

// subvolumeOf returns 0 unless the file is on btrfs. A subvolume that is removed loses its device number but not this id,
// and a resumed guest goes on reading its disks from such a one.
func subvolumeOf(file *os.File) uint64 {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil || uint32(system.Type) != unix.BTRFS_SUPER_MAGIC {
		return 0
	}
	return uint64(uint32(system.Fsid.Val[0]))<<32 | uint64(uint32(system.Fsid.Val[1]))
}

func isSubvolume(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Ino == subvolumeInode && isOnBtrfs(path)
}

// makeWritable is allowed to a subvolume's owner.
func makeWritable(subvolume string) error {
	dir, err := os.Open(subvolume)
	if err != nil {
		return err
	}
	defer dir.Close()
	var flags uint64
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), setFlagsIoctl, uintptr(unsafe.Pointer(&flags))); errno != 0 {
		return fmt.Errorf("make %s writable: %w", subvolume, errno)
	}
	return nil
}
