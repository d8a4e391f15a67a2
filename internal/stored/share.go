//go:build linux

package stored

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"postern/vmm"
)

// Share makes the new file target from one that never changes: as a link, a reflink or a sparse copy, whichever
// works first. Neither file has to be hashed again because of it.
func Share(target, source string) error {
	err := keepNotes(func() error { return os.Link(source, target) }, source)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	// The source is read here once, in place of each of its copies later.
	size, found, err := sumsOf(source, (*sums).addBlocks)
	if err != nil {
		return err
	}
	if reflink(target, source) != nil {
		if err := vmm.Clone(target, source); err != nil {
			os.Remove(target)
			return err
		}
	}
	Known{size, found}.passOn(target, source)
	return nil
}

// reflink gives target the time of source, as a link would have. By that, a count of the room in use knows them for one.
func reflink(target, source string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	// A monitor reads it as another user, whatever the umask. Its folder keeps it private.
	if err := errors.Join(unix.IoctlFileClone(int(to.Fd()), int(from.Fd())), to.Chmod(0o644), to.Close()); err != nil {
		return err
	}
	return os.Chtimes(target, time.Time{}, info.ModTime())
}

// Replace renames the file source to target. Neither file has to be hashed again because of it, under any of its names.
func Replace(target, source string) error {
	return keepNotes(func() error { return os.Rename(source, target) }, source, target)
}
