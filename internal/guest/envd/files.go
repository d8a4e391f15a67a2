//go:build linux

package envd

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

const maxListed = 100_000

// asUser runs work with a user's own rights to files. It gives work the way from a caller's path to a whole one.
func (s *Server) asUser(r *http.Request, work func(resolve func(string) string) error) error {
	u, err := s.user(r)
	if err != nil {
		return err
	}
	resolve := func(path string) string { return u.Resolve(r.Header.Get(agentproto.DirHeader), path) }
	return u.Do(func() error { return work(resolve) })
}

// Resolve makes a whole path of one that starts at "~/" or at dir, which defaults to the user's home.
func (u User) Resolve(dir, path string) string {
	if rest, atHome := strings.CutPrefix(path+"/", "~/"); atHome {
		return filepath.Join(u.Home, rest)
	} else if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(cmp.Or(dir, u.Home), path)
}

// Do runs work with the user's own rights to files.
func (u User) Do(work func() error) error {
	if u.UID == 0 {
		return work()
	}
	done := make(chan error)
	go func() {
		// These rights belong to a thread, which ends with this goroutine.
		runtime.LockOSThread()
		if err := u.become(); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	return <-done
}

// become sets this thread's effective ids. The file system's ids would not do, since /proc goes by
// these and by capabilities. The real ones stay root's, so the user cannot signal or trace the thread.
func (u User) become() error {
	groups := make([]int, len(u.Groups))
	for i, group := range u.Groups {
		groups[i] = int(group)
	}
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	// The library's calls would change every thread.
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(u.GID), unchanged); errno != 0 {
		return os.NewSyscallError("setresgid", errno)
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(u.UID), unchanged); errno != 0 {
		return os.NewSyscallError("setresuid", errno)
	}
	return nil
}

type fileCall struct {
	Path, Source, Destination string
	Depth                     int
	user                      User
}

type fileAnswer struct {
	Entry   *entry   `json:"entry,omitempty"`
	Entries []*entry `json:"entries,omitempty"`
}

func (s *Server) onFiles(act func(fileCall) (fileAnswer, error)) http.HandlerFunc {
	return unary(func(r *http.Request, call fileCall) (answer fileAnswer, err error) {
		if call.Path+call.Source == "" && !strings.HasSuffix(r.URL.Path, "ListDir") {
			return answer, &e2b.Error{Code: e2b.InvalidArgument, Message: "the path is empty"}
		}
		user, err := s.user(r)
		if err != nil {
			return answer, err
		}
		resolve := func(path string) string { return user.Resolve(r.Header.Get(agentproto.DirHeader), path) }
		err = user.Do(func() (err error) {
			answer, err = act(fileCall{resolve(call.Path), resolve(call.Source), resolve(call.Destination), call.Depth, user})
			return err
		})
		return answer, err
	})
}

func stat(call fileCall) (fileAnswer, error) {
	found, err := describe(call.Path)
	return fileAnswer{Entry: found}, err
}

func makeDir(call fileCall) (fileAnswer, error) {
	// The SDKs take "already exists" to mean that the folder is there.
	if info, err := os.Stat(call.Path); err == nil && !info.IsDir() {
		return fileAnswer{}, &e2b.Error{Code: e2b.InvalidArgument, Message: call.Path + " exists, and is not a folder"}
	} else if err == nil {
		return fileAnswer{}, &os.PathError{Op: "mkdir", Path: call.Path, Err: unix.EEXIST}
	}
	if err := call.user.makeFolders(call.Path); err != nil {
		return fileAnswer{}, err
	}
	return stat(call)
}

func move(call fileCall) (fileAnswer, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(call.Destination), 0o755), os.Rename(call.Source, call.Destination)); err != nil {
		return fileAnswer{}, err
	}
	return stat(fileCall{Path: call.Destination})
}

func remove(call fileCall) (fileAnswer, error) { return fileAnswer{}, os.RemoveAll(call.Path) }

func listDir(call fileCall) (answer fileAnswer, err error) {
	children, err := os.ReadDir(call.Path)
	for _, child := range children {
		path := filepath.Join(call.Path, child.Name())
		if found, err := stat(fileCall{Path: path}); err == nil {
			answer.Entries = append(answer.Entries, found.Entry)
		}
		if child.IsDir() && call.Depth > 1 {
			below, err := listDir(fileCall{Path: path, Depth: call.Depth - 1})
			if err != nil {
				return answer, err
			}
			answer.Entries = append(answer.Entries, below.Entries...)
		}
		if len(answer.Entries) > maxListed {
			return answer, &e2b.Error{Code: e2b.InvalidArgument, Message: "there are more than 100,000 entries: list less deeply"}
		}
	}
	return answer, err
}
