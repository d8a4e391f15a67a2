//go:build linux

package stored

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/locker"
	"golang.org/x/sys/unix"

	"postern/internal/dirs"
)

const (
	noteVersion = 1
	noteFolder  = "digests"
	// A smaller file is hashed about as quickly as its note is read.
	smallestNoted = 64 << 10
	maxNoteBytes  = 1 << 10
	// Each process cuts the folder to maxNotes at its first new note, and again after every pruneEvery.
	maxNotes   = 16_384
	pruneEvery = 1024
	// lockPatience bounds the wait for another process, which may be suspended.
	lockPatience = 2 * time.Second
)

var (
	// noteLocks lets many sandboxes that start at once wait for one reading of a file.
	noteLocks locker.Locker
	newNotes  atomic.Int64
	hostBoot  = sync.OnceValue(func() string {
		id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Then notes outlive a restart.
		return string(id)
	})
)

// An identity changes with each write to a file. Changed is its ctime, which no user can set back.
type identity struct {
	Device   uint64 `json:"device"`
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	Changed  int64  `json:"changed"`
}

func identify(file *os.File) (identity, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return identity{cmp.Or(subvolumeOf(file), stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}, err
}

func (id identity) noteName() string { return fmt.Sprintf("%x-%x", id.Device, id.Inode) }

// A note remembers the sums of one file, for all of a user's processes. It counts only until the host restarts,
// so it needs no sync, and what a crash or the disk itself has damaged is found then. A lost note costs one reading.
type note struct {
	Version int      `json:"version"`
	Boot    string   `json:"boot"`
	File    identity `json:"file"`
	Sums    sums     `json:"sums"`
}

// A noteFile is open and locked. Its file is nil if there is none, and then it remembers nothing.
type noteFile struct {
	name string
	file *os.File
}

// lockNote takes os.O_CREATE or 0. The state folder stands in for a cache that this user cannot write.
func lockNote(name string, create int) noteFile {
	noteLocks.Lock(name)
	for _, base := range []func() (string, error){dirs.Cache, dirs.State} {
		dir, err := base()
		if err != nil {
			continue
		}
		if file, err := openNote(filepath.Join(dir, noteFolder), name, create); err == nil {
			awaitLock(file)
			return noteFile{name, file}
		}
	}
	return noteFile{name: name}
}

func openNote(dir, name string, create int) (*os.File, error) {
	path := filepath.Join(dir, name)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if create == 0 || !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if newNotes.Add(1)%pruneEvery == 1 {
		pruneNotes(dir, maxNotes)
	}
	return os.OpenFile(path, os.O_RDWR|create, 0o600)
}

// awaitLock may give up, since the lock only saves work: a note says itself which file it is true of.
func awaitLock(file *os.File) {
	deadline := time.Now().Add(lockPatience)
	for errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

func (n noteFile) unlock() {
	if n.file != nil {
		n.file.Close()
	}
	_ = noteLocks.Unlock(n.name) // It fails only for a name that is not held.
}

// read returns no sums unless they are those of id.
func (n noteFile) read(id identity) sums {
	var found note
	if n.file == nil || json.NewDecoder(io.NewSectionReader(n.file, 0, maxNoteBytes)).Decode(&found) != nil {
		return sums{}
	}
	if found.Version != noteVersion || found.Boot != hostBoot() || found.File != id {
		return sums{}
	}
	return found.Sums
}

// write may leave the end of a longer note, which read does not reach.
func (n noteFile) write(id identity, s sums) {
	if content, err := json.Marshal(note{noteVersion, hostBoot(), id, s}); err == nil && n.file != nil {
		_, _ = n.file.WriteAt(content, 0) // Then the file is read again.
	}
}

// updateNote gives update what is noted of a file, and notes what that adds.
func updateNote(file *os.File, update func(identity, *sums) error) error {
	id, err := identify(file)
	if err != nil {
		return err
	} else if id.Size < smallestNoted {
		return update(id, &sums{})
	}
	n := lockNote(id.noteName(), os.O_CREATE)
	defer n.unlock()
	// The last holder of the lock may have linked the file.
	id, err = identify(file)
	if err != nil {
		return err
	}
	noted := n.read(id)
	updated := noted
	if err := update(id, &updated); err != nil || updated == noted {
		return err
	}
	if after, err := identify(file); err == nil && after == id {
		n.write(id, updated)
	}
	return nil
}

// keepNotes runs relink, which adds, moves or removes names of those files. That changes their ctime and not their
// content, so their notes follow.
func keepNotes(relink func() error, paths ...string) error {
	files := map[string]*os.File{}
	for _, path := range paths {
		file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		defer file.Close()
		if id, err := identify(file); err == nil && id.Size >= smallestNoted {
			files[id.noteName()] = file
		}
	}
	// All callers lock in one order.
	for _, name := range slices.Sorted(maps.Keys(files)) {
		n := lockNote(name, 0)
		defer n.unlock()
		before, _ := identify(files[name]) // Then no note matches.
		defer n.follow(files[name], before, n.read(before))
	}
	return relink()
}

func (n noteFile) follow(file *os.File, before identity, noted sums) {
	after, err := identify(file)
	before.Changed = after.Changed
	if err == nil && after == before && noted != (sums{}) {
		n.write(after, noted)
	}
}

// passOn notes that a fresh copy has the content that was known of its source, unless that has changed meanwhile.
func (k Known) passOn(target, source string) {
	if k.sums == (sums{}) || k.Check(source) != nil {
		return
	}
	_, _, _ = sumsOf(target, func(s *sums, _ *os.File) error { // Then the copy is read when it is checked.
		*s = k.sums
		return nil
	})
}

// pruneNotes removes the oldest that are past limit. A removed file's note stays until then, since a guest may still read it.
func pruneNotes(dir string, limit int) {
	entries, _ := os.ReadDir(dir) // What cannot be listed cannot be pruned.
	if len(entries) <= limit {
		return
	}
	written := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			written[entry.Name()] = info.ModTime().UnixNano()
		}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return cmp.Compare(written[b.Name()], written[a.Name()]) })
	for _, old := range entries[limit:] {
		os.Remove(filepath.Join(dir, old.Name()))
	}
}
