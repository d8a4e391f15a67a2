// Package disk has the file operations that an audit folder relies on.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Modes of what is made here: for the owner only.
const (
	FileMode   = 0o600
	FolderMode = 0o700
)

// lockPatience is far above the time for which a writer holds a lock.
const lockPatience = 30 * time.Second

// ErrNotRegular is the error for a folder, pipe or device in a file's place.
var ErrNotRegular = errors.New("not a regular file")

// ErrTooLarge is the error for a file that is larger than its reader allows.
var ErrTooLarge = errors.New("file is too large")

// ErrBusy is the error for a lock that was not given up in time.
var ErrBusy = errors.New("another process keeps it locked: wait for a running audit verify or prune, or look for a suspended postern")

// Open opens a regular file for reading. It never waits on a pipe.
func Open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	return file, nil
}

// ReadFile reads a regular file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := Size(path)
	if size > limit {
		return nil, &fs.PathError{Op: "read", Path: path, Err: ErrTooLarge}
	}
	content := make([]byte, size)
	_, err = io.ReadFull(file, content)
	return content, err
}

// Size returns the size of a file, or 0 if there is none.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Publish writes content to a hidden file and has place, which is [os.Rename]
// or [os.Link], give it its name. So the name never shows half a file, even
// after a power cut.
func Publish(path string, content []byte, place func(from, to string) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, FolderMode); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return place(temp.Name(), path)
}

// Sync flushes files, or the names in folders, to the disk.
func Sync(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		err = file.Sync()
		file.Close()
		// Some file systems cannot flush a folder, and have no need to.
		if err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

// Lock takes the flock of kind how, and gives up if its holder is stuck.
func Lock(file *os.File, how int) error {
	deadline := time.Now().Add(lockPatience)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		case time.Now().After(deadline):
			return fmt.Errorf("%s: %w", file.Name(), ErrBusy)
		}
		time.Sleep(pause)
	}
}

// Unlock gives up the lock on file.
func Unlock(file *os.File) { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }

// Release unlocks and closes file. Closing alone would leave the lock with a
// child process that has forked and not yet run its program.
func Release(file *os.File) error {
	Unlock(file)
	return file.Close()
}

// Held reports whether some process has an exclusive lock on path.
func Held(path string) bool {
	file, err := Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = Release(file) }()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
