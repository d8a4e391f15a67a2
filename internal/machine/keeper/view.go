//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	viewStore = private + "/postern/files"
	maxLinks  = 40
)

// view adds and replaces files in the sandbox's view of the host's file
// system, by mounts alone. It is not safe for concurrent use.
type view struct {
	// device is that of the private tmpfs, where writing is safe.
	device uint64
}

func newView() (*view, error) {
	if err := os.MkdirAll(viewStore, 0o755); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err := unix.Stat(viewStore, &stat)
	return &view{device: stat.Dev}, err
}

func (v *view) isPrivate(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Dev == v.device
}

func (v *view) put(path string, data []byte) error {
	path = followLinks(path)
	existing := path
	info, err := os.Stat(existing)
	for errors.Is(err, fs.ErrNotExist) {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	switch {
	case err != nil:
		return err
	case v.isPrivate(existing):
	case existing == path && !info.IsDir():
		return v.overlayFile(path, data)
	case existing == path:
		return fmt.Errorf("%s is a folder", path)
	case existing == "/":
		return fmt.Errorf("--vmm none cannot add %s: it adds nothing at the top of the host's file system", path)
	default:
		if err := v.mirror(existing, info.Mode()); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// followLinks also follows a link to nothing, as /etc/resolv.conf is once /run is private.
func followLinks(path string) string {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}

func (v *view) overlayFile(path string, data []byte) error {
	file, err := os.CreateTemp(viewStore, "")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return bind(file.Name(), path)
}

// mirror replaces dir by a private folder into which its entries are mounted.
// An overlay would be shorter, but a user namespace may not make one over a
// folder that holds mounts, as /etc does in a container.
func (v *view) mirror(dir string, mode fs.FileMode) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	twin, err := os.MkdirTemp(viewStore, "")
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(twin, mode), bind(twin, twin)); err != nil {
		return err
	}
	for _, entry := range entries {
		err := mirrorEntry(filepath.Join(dir, entry.Name()), filepath.Join(twin, entry.Name()), entry.Type())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := unix.Mount(twin, dir, "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("mount a private %s: %w", dir, err)
	}
	return nil
}

func mirrorEntry(source, target string, kind fs.FileMode) error {
	switch {
	case kind&fs.ModeSymlink != 0:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case kind.IsDir():
		if err := os.Mkdir(target, 0o755); err != nil {
			return err
		}
		return bind(source, target)
	}
	return bindFile(source, target)
}
