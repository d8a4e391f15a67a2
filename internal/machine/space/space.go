//go:build linux

// Package space keeps guests, and what is stored for them, from filling a file system of the host.
//
// The last part of the file system, its reserve, is left to the audit log. Each user of the rest
// stops some way above the reserve, so that whoever has taken most is the first to stop.
package space

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// defaultReserve applies unless it is more than an eighth of the file system.
const defaultReserve = 1 << 30

// A Disk is the file system that holds Dir, which need not exist yet.
type Disk struct {
	Dir string
	// Reserve is in bytes. Zero asks for the default.
	Reserve int64
}

// A Level is how much room a Disk had at one moment.
type Level struct {
	Dir           string
	Free, Reserve int64

	device uint64
}

// A Shortage says that a disk lacks room. For [errors.Is] it is ENOSPC.
type Shortage struct {
	Level
	// Purpose is what needed Needed bytes to be free.
	Purpose string
	Needed  int64
}

func (s Shortage) Error() string {
	return fmt.Sprintf("the host's disk that holds %s is too full for %s: %s are free and %s must be, of which %s are kept for the audit log (--disk-reserve)",
		s.Dir, s.Purpose, size(s.Free), size(s.Needed), size(s.Reserve))
}

func (Shortage) Unwrap() error { return unix.ENOSPC }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// IsFull reports whether err comes from a lack of room, foreseen or not.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Measure counts as free what an ordinary user may fill, since VMMs run as such.
func (d Disk) Measure() (Level, error) {
	dir := d.nearestFolder()
	var system unix.Statfs_t
	var folder unix.Stat_t
	if err := cmp.Or(unix.Statfs(dir, &system), unix.Stat(dir, &folder)); err != nil {
		return Level{}, fmt.Errorf("measure the disk that holds %s: %w", d.Dir, err)
	}
	// A file system with no limit, such as ramfs, has no blocks to count.
	if system.Blocks == 0 {
		return Level{Dir: d.Dir, Free: 1 << 60, device: folder.Dev}, nil
	}
	reserve := cmp.Or(d.Reserve, min(defaultReserve, int64(system.Blocks)*system.Frsize/8))
	return Level{Dir: d.Dir, Free: int64(system.Bavail) * system.Frsize, Reserve: reserve, device: folder.Dev}, nil
}

func (d Disk) nearestFolder() string {
	dir := d.Dir
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// Require returns a Shortage unless needed bytes are free.
func (l Level) Require(purpose string, needed int64) error {
	if l.Free < needed {
		return Shortage{l, purpose, needed}
	}
	return nil
}

// claims has, for each device, what this process has been promised and is still writing.
var claims = struct {
	sync.Mutex
	bytes map[uint64]int64
}{bytes: map[uint64]int64{}}

// Claim admits a write of up to n bytes, after which release must be called. The write must leave
// the reserve and half as much again, which is for the guests that run already.
func (d Disk) Claim(purpose string, n int64) (release func(), err error) {
	claims.Lock()
	defer claims.Unlock()
	level, err := d.Measure()
	if err != nil {
		return nil, err
	}
	if err := level.Require(purpose, level.Reserve+level.Reserve/2+claims.bytes[level.device]+n); err != nil {
		return nil, err
	}
	claims.bytes[level.device] += n
	return func() {
		claims.Lock()
		defer claims.Unlock()
		claims.bytes[level.device] -= n
	}, nil
}

// Check says whether something that takes little room may start.
func (d Disk) Check(purpose string) error {
	release, err := d.Claim(purpose, 0)
	if err == nil {
		release()
	}
	return err
}

// checkEvery is how much a guarded stream passes between two looks at the disk.
const checkEvery = 256 << 10

// Guard returns a stream of unknown length, on its way to d, that fails when d runs short.
func (d Disk) Guard(purpose string, source io.Reader) io.Reader {
	return &guarded{disk: d, purpose: purpose, source: source}
}

type guarded struct {
	disk    Disk
	purpose string
	source  io.Reader
	allowed int
}

func (g *guarded) Read(p []byte) (int, error) {
	if g.allowed == 0 {
		if err := g.disk.Check(g.purpose); err != nil {
			return 0, err
		}
		g.allowed = checkEvery
	}
	n, err := g.source.Read(p[:min(len(p), g.allowed)])
	g.allowed -= n
	return n, err
}
