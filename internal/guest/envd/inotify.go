//go:build linux

package envd

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/internal/server/e2b"
)

const (
	maxWatchedFolders = 20_000
	maxWaitingChanges = 20_000

	created = "EVENT_TYPE_CREATE"
)

var (
	errTooManyFolders = &e2b.Error{Code: e2b.Exhausted, Message: "there are too many folders to watch: choose one further down"}
	errTooManyChanges = &e2b.Error{Code: e2b.Exhausted, Message: "changes were lost, because too many were waiting: watch again, and read them sooner"}
)

// changeTypes names the kernel's events. Those that may leave a file at their path can carry its entry.
var changeTypes = []struct {
	mask     uint32
	name     string
	hasEntry bool
}{
	{unix.IN_CREATE | unix.IN_MOVED_TO, created, true},
	{unix.IN_MODIFY, "EVENT_TYPE_WRITE", true},
	{unix.IN_ATTRIB, "EVENT_TYPE_CHMOD", true},
	{unix.IN_MOVED_FROM | unix.IN_MOVE_SELF, "EVENT_TYPE_RENAME", false},
	{unix.IN_DELETE | unix.IN_DELETE_SELF, "EVENT_TYPE_REMOVE", false},
}

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

// A folderWatch collects the changes in a folder. It reads the kernel's queue itself, where a library would
// do so on a thread with root's rights, and later than a poll that must see what came before it.
type folderWatch struct {
	watchCall
	user   User
	file   *os.File
	queue  syscall.RawConn
	wakeUp chan struct{} // has a value once there may be something to take

	mu      sync.Mutex       // guards the rest, and keeps the kernel's order
	folders map[int32]string // by the kernel's number, relative to Path
	changes []change
	err     error
}

// newFolderWatch needs a whole path in call. The watch sees only what user may.
func newFolderWatch(user User, call watchCall) (*folderWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init", err)
	}
	w := &folderWatch{watchCall: call, user: user, file: os.NewFile(uintptr(fd), "inotify"), wakeUp: make(chan struct{}, 1), folders: map[int32]string{}}
	w.queue, err = w.file.SyscallConn()
	if err == nil {
		err = user.Do(func() error { return w.add(fd, ".", false) })
	}
	if err != nil {
		w.file.Close()
		return nil, err
	}
	go user.Do(func() error { return w.queue.Read(w.collect) }) //nolint:errcheck // It ends when the file is closed.
	return w, nil
}

// take returns each change since the last call, and then any error.
func (w *folderWatch) take() ([]change, error) {
	err := w.user.Do(func() error { return w.queue.Control(func(fd uintptr) { w.collect(fd) }) })
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.changes
	w.changes = nil
	if len(changes) > 0 {
		return changes, nil
	}
	return nil, errors.Join(w.err, err)
}

// add watches a folder, and those below it if the watch is recursive. What a new folder holds already is reported.
func (w *folderWatch) add(fd int, name string, isNew bool) error {
	if len(w.folders) >= maxWatchedFolders {
		return errTooManyFolders
	}
	mask := uint32(unix.IN_ONLYDIR)
	for _, kind := range changeTypes {
		mask |= kind.mask
	}
	if name != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	path := filepath.Join(w.Path, name)
	number, err := unix.InotifyAddWatch(fd, path, mask)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return errTooManyFolders
	case err != nil && name == ".":
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	case err != nil:
		return nil //nolint:nilerr // It is gone, or not this user's to read.
	}
	w.folders[int32(number)] = name
	if !w.Recursive {
		return nil
	}
	children, _ := os.ReadDir(path) // It may be gone.
	for _, child := range children {
		below := filepath.Join(name, child.Name())
		if isNew {
			w.report(below, created, true)
		}
		if !child.IsDir() {
			continue
		}
		if err := w.add(fd, below, isNew); err != nil {
			return err
		}
	}
	return nil
}

// collect empties the kernel's queue, and reports whether the watch has failed.
func (w *folderWatch) collect(fd uintptr) (failed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var buffer [4096]byte
	for w.err == nil {
		n, err := unix.Read(int(fd), buffer[:])
		if err != nil {
			break
		}
		for rest := buffer[:n]; len(rest) > 0 && w.err == nil; {
			number, mask := int32(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			w.handle(int(fd), number, mask, unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]))
			rest = rest[end:]
		}
	}
	if len(w.changes) > 0 || w.err != nil {
		select {
		case w.wakeUp <- struct{}{}:
		default:
		}
	}
	return w.err != nil
}

func (w *folderWatch) handle(fd int, number int32, mask uint32, child string) {
	folder, known := w.folders[number]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		w.err = errTooManyChanges
		return
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, number)
		return
	case !known, child == "" && folder != ".": // A folder's parent reports on it.
		return
	}
	name := filepath.Join(folder, child)
	for _, kind := range changeTypes {
		if mask&kind.mask != 0 {
			w.report(name, kind.name, kind.hasEntry)
		}
	}
	if !w.Recursive || mask&unix.IN_ISDIR == 0 {
		return
	}
	if mask&unix.IN_MOVED_FROM != 0 {
		w.forget(fd, name)
	}
	if mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 {
		if err := w.add(fd, name, mask&unix.IN_CREATE != 0); err != nil {
			w.err = err
		}
	}
}

// forget stops watching a folder that has moved, and those below it.
func (w *folderWatch) forget(fd int, name string) {
	for number, folder := range w.folders {
		if strings.HasPrefix(folder+"/", name+"/") {
			_, _ = unix.InotifyRmWatch(fd, uint32(number)) // It may be gone.
			delete(w.folders, number)
		}
	}
}

func (w *folderWatch) report(name, kind string, hasEntry bool) {
	if len(w.changes) >= maxWaitingChanges {
		w.err = errTooManyChanges
		return
	}
	c := change{Name: name, Type: kind}
	if hasEntry && w.IncludeEntry {
		c.Entry, _ = describe(filepath.Join(w.Path, name)) // It may be gone.
	}
	w.changes = append(w.changes, c)
}
