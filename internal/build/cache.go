//go:build linux

package build

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	// abandoned is when an unfinished entry has surely lost its writer.
	abandoned = 24 * time.Hour
	// maxEntries keeps empty uploads from using up the disk's inodes, and each Trim short.
	maxEntries = 20_000
)

// A Cache holds folders that can be made again. Any may go at any time, so a build links what it takes.
type Cache struct {
	Dir string
	// Kept, if set, is a folder that counts toward Limit too, and loses nothing.
	Kept  string
	Limit int64
}

func (c Cache) path(key string) string {
	return filepath.Join(c.Dir, fmt.Sprintf("%.20x", sha256.Sum256([]byte(key))))
}

// Find returns an entry's folder, and marks it as used.
func (c Cache) Find(key string) (dir string, found bool) {
	return c.path(key), os.Chtimes(c.path(key), time.Time{}, time.Now()) == nil
}

// TempDir makes a folder whose files can be linked to entries. If it is forgotten, it goes after a day.
func (c Cache) TempDir() (string, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(c.Dir, ".partial-")
}

// Put replaces an entry by the folder that fill has filled, and then drops the oldest that are past the limit.
func (c Cache) Put(key string, fill func(dir string) error) error {
	partial, err := c.TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := errors.Join(fill(partial), SyncAll(partial)); err != nil {
		return err
	}
	c.remove(c.path(key))
	// Another build may have made the same one meanwhile.
	if err := os.Rename(partial, c.path(key)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	c.Trim()
	return nil
}

// remove takes the name away first, so that nobody finds half an entry.
func (c Cache) remove(dir string) {
	removed := filepath.Join(c.Dir, ".removed-"+filepath.Base(dir))
	if os.Rename(dir, removed) == nil {
		os.RemoveAll(removed)
	}
}

// DropUnfinished is for a cache that nobody else uses.
func (c Cache) DropUnfinished() {
	entries, _ := os.ReadDir(c.Dir) // There may be none yet.
	for _, entry := range entries {
		if entry.Name()[0] == '.' {
			os.RemoveAll(filepath.Join(c.Dir, entry.Name()))
		}
	}
}

// Room returns what the kept folder leaves of the limit.
func (c Cache) Room() int64 {
	all, _ := usage(c.Kept)
	return c.Limit - all
}

// Trim drops entries, the longest unused first, until all fits.
func (c Cache) Trim() { c.trimTo(maxEntries) }

func (c Cache) trimTo(count int) {
	var whole []fs.FileInfo
	entries, _ := os.ReadDir(c.Dir) // What cannot be listed cannot be dropped.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name()[0] != '.' {
			whole = append(whole, info)
		} else if err == nil && time.Since(info.ModTime()) > abandoned {
			os.RemoveAll(filepath.Join(c.Dir, entry.Name()))
		}
	}
	slices.SortFunc(whole, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	used, _ := usage(c.Dir, c.Kept)
	for dropped, entry := range whole {
		if used <= c.Limit && len(whole)-dropped <= count {
			return
		}
		dir := filepath.Join(c.Dir, entry.Name())
		_, unshared := usage(dir)
		c.remove(dir)
		used -= unshared
	}
}

// usage counts the blocks below dirs, each file once, and apart from that those of files with one name.
func usage(dirs ...string) (all, unshared int64) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // What is gone takes no room.
			var stat syscall.Stat_t
			if syscall.Lstat(path, &stat) != nil || seen[stat.Ino] {
				return nil //nolint:nilerr // As above.
			}
			seen[stat.Ino] = true
			all += stat.Blocks * 512
			if stat.Nlink == 1 || stat.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				unshared += stat.Blocks * 512
			}
			return nil
		})
	}
	return all, unshared
}

// SyncAll makes all below dir safe on the disk.
func SyncAll(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}
