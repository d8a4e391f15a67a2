//go:build linux

package space

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CopyCost is the room that a reflink of the file source takes on d, or else a sparse copy.
func (d Disk) CopyCost(source string) int64 {
	file, err := os.Open(source)
	if err != nil {
		return 0 // The copy fails, and says why.
	}
	defer file.Close()
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || d.canShare(file) {
		return 0
	}
	return stat.Blocks * 512
}

// canShare tries a reflink of the file's start, since not every XFS has them.
func (d Disk) canShare(source *os.File) bool {
	trial, err := unix.Open(d.nearestFolder(), unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return false
	}
	defer unix.Close(trial)
	return unix.IoctlFileCloneRange(trial, &unix.FileCloneRange{Src_fd: int64(source.Fd()), Src_length: 64 << 10}) == nil
}

// LinkCost is CopyCost for a file or folder that is copied only where there can be no hard links.
func (d Disk) LinkCost(source string) (cost int64) {
	if mountOf(source) == mountOf(d.nearestFolder()) {
		return 0
	}
	source, _ = filepath.EvalSymlinks(source) // If it is gone, the copy fails and says why.
	_ = filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			cost += d.CopyCost(path)
		}
		return err
	})
	return cost
}

type mount struct {
	id           uint64
	major, minor uint32
}

func mountOf(path string) mount {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat) // What is gone is on no mount.
	return mount{stat.Mnt_id, stat.Dev_major, stat.Dev_minor}
}
