package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A folder is a Bucket on a file system that all servers mount. Its own files start with a dot.
// It must exist, so that a mount which is gone is not taken for an empty store.
type folder string

func (f folder) path(name string) (string, error) {
	if info, err := os.Stat(string(f)); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the store's folder %s is not there: make it, or mount it", f)
	}
	if name == "" {
		return string(f), nil
	}
	return filepath.Join(string(f), name), checkName(name)
}

// versionOf leans on write, which gives each file a time to the nanosecond.
func versionOf(info fs.FileInfo) string {
	return fmt.Sprintf("%x-%x-%x", info.ModTime().UnixNano(), info.Size(), info.Sys().(*syscall.Stat_t).Ino)
}

func objectOf(name string, info fs.FileInfo) Object {
	return Object{Name: name, Size: info.Size(), Modified: info.ModTime(), Version: versionOf(info)}
}

// write fills a hidden file, and has place give it its name.
func (f folder) write(name string, content io.Reader, place func(from, to string) error) (version string, err error) {
	path, err := f.path(name)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return "", err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, content)
	if err := errors.Join(err, os.Chtimes(file.Name(), time.Time{}, time.Now()), file.Sync(), file.Close()); err != nil {
		return "", err
	}
	info, err := os.Stat(file.Name())
	if err != nil {
		return "", err
	}
	if err := place(file.Name(), path); err != nil {
		return "", err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	return versionOf(info), errors.Join(parent.Sync(), parent.Close())
}

func (f folder) Put(_ context.Context, name string, content io.Reader) error {
	_, err := f.write(name, content, os.Rename)
	return err
}

func (f folder) Swap(_ context.Context, name string, content []byte, version string) (string, error) {
	return f.write(name, bytes.NewReader(content), func(from, to string) error {
		lock, err := os.OpenFile(filepath.Join(filepath.Dir(to), ".lock"), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
			return err
		}
		present := ""
		if info, err := os.Stat(to); err == nil {
			present = versionOf(info)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if present != version {
			return ErrChanged
		}
		return os.Rename(from, to)
	})
}

func (f folder) open(name string) (*os.File, error) {
	path, err := f.path(name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func (f folder) Get(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f folder) Read(_ context.Context, name string) ([]byte, string, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, "", err
	}
	content, err := readAll(name, file)
	return content, versionOf(info), err
}

func (f folder) Stat(_ context.Context, name string) (Object, error) {
	path, err := f.path(name)
	if err != nil {
		return Object{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return Object{}, err
	}
	return objectOf(name, info), nil
}

func (f folder) entries(below string) ([]fs.DirEntry, error) {
	path, err := f.path(strings.TrimSuffix(below, "/"))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return entry.Name()[0] == '.' }), err
}

func (f folder) List(ctx context.Context, below, after string) ([]Object, error) {
	entries, err := f.entries(below)
	if err != nil {
		return nil, err
	}
	var all []Object
	for _, entry := range entries {
		name := below + entry.Name()
		if entry.IsDir() {
			deeper, err := f.List(ctx, name+"/", after)
			if err != nil {
				return nil, err
			}
			all = append(all, deeper...)
			continue
		}
		if name <= after {
			continue
		}
		info, err := entry.Info()
		if err == nil {
			all = append(all, objectOf(name, info))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return all, nil
}

func (f folder) Folders(_ context.Context, below string) ([]string, error) {
	entries, err := f.entries(below)
	var all []string
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, below+entry.Name()+"/")
		}
	}
	slices.Sort(all)
	return all, err
}

func (f folder) Delete(_ context.Context, name string) error {
	path, err := f.path(name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
