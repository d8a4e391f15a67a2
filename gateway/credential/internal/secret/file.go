package secret

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A File is read at every use. That costs microseconds, and unlike a check of
// its time stamp it misses no change.
type File struct{ path string }

func openFile(ctx context.Context, path, dir string) (Source, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		path = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	file := &File{path}
	_, err := file.Get(ctx)
	return file, err
}

// Get implements [Source].
func (f *File) Get(context.Context) (Value, error) {
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	file, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return Value{}, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return Value{}, fmt.Errorf("%s is not a regular file: name one, or read a pipe with exec:cat", f.path)
	}
	raw, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return Value{}, err
	}
	value, err := clean(raw)
	if err != nil {
		return Value{}, fmt.Errorf("%s %w", f.path, err)
	}
	return value, nil
}

// Lock keeps out everyone else who locks this file, in any process, until
// unlock is called.
func (f *File) Lock(ctx context.Context) (unlock func(), err error) {
	for {
		file, err := os.Open(f.path)
		if err != nil {
			return nil, err
		}
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil && f.is(file) {
			return func() { _ = file.Close() }, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock %s: %w", f.path, err)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("lock %s: %w", f.path, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// is reports whether the path still names file, which Replace changes.
func (f *File) is(file *os.File) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(f.path)
	return err == nil && os.SameFile(opened, named)
}

// Replace stores value in one step, so that a crash leaves the old value or the
// new. It keeps the file's mode, its owner and a link that leads to it.
func (f *File) Replace(value Value) error {
	path, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		_ = temp.Chown(int(owner.Uid), int(owner.Gid)) // Only root may, and only root needs to.
	}
	_, err = temp.WriteString(value.Reveal() + "\n")
	if err := errors.Join(err, temp.Chmod(info.Mode().Perm()), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
