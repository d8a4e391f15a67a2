//go:build linux

// Package stored keeps folders that never change again, each with the sizes and digests of its files.
package stored

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// MakePartial makes a folder to fill and then to Keep.
func MakePartial(path string) error { return os.MkdirAll(path, 0o700) }

// Keep lists what is in partial, and gives it the name dest in one step once it is safe on the disk.
func Keep(partial, dest string) error {
	if err := seal(partial); err != nil {
		return err
	}
	err := filepath.WalkDir(partial, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, flush(path)) })
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(dest), 0o700)); err != nil {
		return err
	}
	if err := os.Rename(partial, dest); err != nil {
		return err
	}
	return flush(filepath.Dir(dest))
}

// Remove takes a partial or a kept folder, and passes over one that is gone.
func Remove(dir string) error { return os.RemoveAll(dir) }

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
