//go:build linux

// Package stored keeps folders that never change again, each with the sizes and digests of its files.
//
// A file is read only if it has changed since it was last hashed. Adding or removing one of its names looks like a change,
// so whoever shares or removes a large file does that through this package.
package stored

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const removedPrefix = ".removed-"

// MakePartial makes a new folder to fill and then to Keep. On btrfs it is a subvolume, which no link or rename can cross.
func MakePartial(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if isOnBtrfs(filepath.Dir(path)) && createSubvolume(path) == nil {
		return os.Chmod(path, 0o700)
	}
	return os.Mkdir(path, 0o700)
}

// Keep seals partial, and gives it the name dest in one step once it is safe on the disk. What MakePartial made
// on btrfs becomes a read-only snapshot. If dest exists, the error is fs.ErrExist.
func Keep(partial, dest string) error {
	// The disk writes while the processor hashes.
	flushed := make(chan error)
	go func() { flushed <- flushAll(partial) }()
	if err := errors.Join(Seal(partial), <-flushed); err != nil {
		return err
	}
	if err := errors.Join(flush(filepath.Join(partial, manifestFile)), flush(partial), os.MkdirAll(filepath.Dir(dest), 0o700)); err != nil {
		return err
	}
	if isSubvolume(partial) {
		return keepSnapshot(partial, dest)
	}
	if err := os.Rename(partial, dest); err != nil {
		return err
	}
	return flush(filepath.Dir(dest))
}

// keepSnapshot needs no flush, since btrfs commits a snapshot before it answers.
func keepSnapshot(partial, dest string) error {
	names, err := listFiles(partial)
	if err != nil {
		return err
	}
	if err := snapshotSubvolume(dest, partial); err != nil {
		return err
	}
	for _, name := range names {
		source := filepath.Join(partial, name)
		Recall(source).passOn(filepath.Join(dest, name), source)
	}
	_ = Remove(partial) // It is kept all the same, and the next start clears what is left.
	return nil
}

// Remove takes a file, or a partial or kept folder with all below it. It passes over one that is gone.
// A folder loses its name first, so that a crash leaves no half of it but only something for Sweep.
func Remove(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// A read-only subvolume cannot leave its parent. On a full disk even this may fail, and it must go anyway.
	removed := filepath.Join(filepath.Dir(path), removedPrefix+rand.Text())
	if info.IsDir() && os.Rename(path, removed) == nil {
		path = removed
	}
	return erase(path)
}

// erase empties a subvolume like any folder. Destroying it whole would need root, and would free none of its
// room while a guest still reads one of its files.
func erase(root string) error {
	var readOnly error
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // RemoveAll reports what is left.
		if err == nil && !entry.IsDir() {
			_ = keepNotes(func() error { return os.Remove(path) }, path)
		} else if err == nil && isSubvolume(path) {
			readOnly = errors.Join(readOnly, makeWritable(path))
		}
		return nil
	})
	if err := os.RemoveAll(root); err != nil {
		return errors.Join(readOnly, err)
	}
	return nil
}

// Sweep finishes each removal in the folder dir that a crash cut short.
func Sweep(dir string) error {
	entries, _ := os.ReadDir(dir) // There may be none yet.
	var err error
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), removedPrefix) {
			err = errors.Join(err, erase(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// WriteFile replaces a small private file in one step, once it is safe on the disk.
func WriteFile(path string, content []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Whoever lists the folder by a prefix or a suffix must not find what a crash left.
	next := filepath.Join(dir, "."+filepath.Base(path)+".next")
	defer os.Remove(next)
	if err := errors.Join(os.WriteFile(next, content, 0o600), flush(next)); err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	return flush(dir)
}

func flushAll(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, flush(path)) })
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
