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

	"postern/internal/stored"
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

// Find returns an entry's folder, and marks it as used. One that is damaged is not found, and so is made again.
func (c Cache) Find(key string) (dir string, found bool) {
	return c.path(key), os.Chtimes(c.path(key), time.Time{}, time.Now()) == nil && stored.CheckSealed(c.path(key)) == nil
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
	defer remove(partial)
	if err := fill(partial); err != nil {
		return err
	}
	remove(c.path(key))
	// Another build may have made the same one meanwhile.
	if err := stored.Keep(partial, c.path(key)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	c.Trim()
	return nil
}

func remove(dir string) {
	_ = stored.Remove(dir) // What is left counts as unfinished.
}

// DropUnfinished is for a cache that nobody else uses. It clears the kept folder of such entries too.
func (c Cache) DropUnfinished() {
	for _, dir := range []string{c.Dir, c.Kept} {
		entries, _ := os.ReadDir(dir) // There may be none yet.
		for _, entry := range entries {
			if entry.Name()[0] == '.' {
				remove(filepath.Join(dir, entry.Name()))
			}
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
			remove(filepath.Join(c.Dir, entry.Name()))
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
		remove(dir)
		used -= unshared
	}
}

// A content is the same for all names of one file.
type content struct {
	device, inode  uint64
	size, modified int64
}

// contentOf knows reflinks too, which take the place of links in a subvolume. That has a device of its own.
func contentOf(stat *syscall.Stat_t, device uint64) content {
	if stat.Dev != device && stat.Mode&syscall.S_IFMT == syscall.S_IFREG {
		return content{size: stat.Size, modified: stat.Mtim.Nano()}
	}
	return content{device: stat.Dev, inode: stat.Ino}
}

// usage counts the blocks below dirs, each file once, and apart from that those of files with one name.
func usage(dirs ...string) (all, unshared int64) {
	seen := map[content]bool{}
	for _, dir := range dirs {
		var top syscall.Stat_t
		if syscall.Stat(dir, &top) != nil {
			continue
		}
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { // What is gone takes no room.
			var stat syscall.Stat_t
			if syscall.Lstat(path, &stat) != nil || seen[contentOf(&stat, top.Dev)] {
				return nil //nolint:nilerr // As above.
			}
			seen[contentOf(&stat, top.Dev)] = true
			all += stat.Blocks * 512
			if stat.Nlink == 1 || stat.Mode&syscall.S_IFMT == syscall.S_IFDIR {
				unshared += stat.Blocks * 512
			}
			return nil
		})
	}
	return all, unshared
}
