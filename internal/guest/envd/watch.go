//go:build linux

package envd

import (
	"crypto/rand"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

// maxWatches is half of what the kernel lets one user have.
const maxWatches = 64

type watchCall struct {
	Path                                        string
	Recursive, IncludeEntry, AllowNetworkMounts bool
}

type watchID struct {
	ID string `json:"watcherId"`
}

type watchChanges struct {
	Events []change `json:"events,omitempty"`
}

// A watchUpdate has one of its fields set.
type watchUpdate struct {
	Start     *struct{} `json:"start,omitempty"`
	Change    *change   `json:"filesystem,omitempty"`
	Keepalive *struct{} `json:"keepalive,omitempty"`
}

var errNoWatch = &e2b.Error{Code: e2b.NotFound, Message: "there is no such watcher"}

func (s *Server) createWatch(r *http.Request, call watchCall) (watchID, error) {
	user, err := s.user(r)
	if err != nil {
		return watchID{}, err
	}
	call.Path = user.Resolve(r.Header.Get(agentproto.DirHeader), call.Path)
	if !call.AllowNetworkMounts && isOnNetworkMount(call.Path) {
		return watchID{}, &e2b.Error{Code: e2b.InvalidArgument, Message: call.Path + " is on a network file system, which may not report changes: allow network mounts to watch it"}
	}
	watch, err := newFolderWatch(user, call)
	if err != nil {
		return watchID{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.watches) >= maxWatches {
		watch.file.Close()
		return watchID{}, &e2b.Error{Code: e2b.Exhausted, Message: "this sandbox has its 64 watchers already: stop one"}
	}
	id := rand.Text()
	s.watches[id] = watch
	return watchID{id}, nil
}

func isOnNetworkMount(path string) bool {
	var system unix.Statfs_t
	if unix.Statfs(path, &system) != nil {
		return false
	}
	switch uint32(system.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}

func (s *Server) findWatch(id watchID) *folderWatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches[id.ID]
}

func (s *Server) pollWatch(_ *http.Request, id watchID) (watchChanges, error) {
	watch := s.findWatch(id)
	if watch == nil {
		return watchChanges{}, errNoWatch
	}
	changes, err := watch.take()
	return watchChanges{changes}, err
}

func (s *Server) removeWatch(_ *http.Request, id watchID) (struct{}, error) {
	s.mu.Lock()
	watch := s.watches[id.ID]
	delete(s.watches, id.ID)
	s.mu.Unlock()
	if watch == nil {
		return struct{}{}, errNoWatch
	}
	return struct{}{}, watch.file.Close()
}

// streamWatch sends changes until the caller leaves.
func (s *Server) streamWatch(w http.ResponseWriter, r *http.Request, call watchCall) error {
	id, err := s.createWatch(r, call)
	if err != nil {
		return err
	}
	defer s.removeWatch(r, id) //nolint:errcheck // No caller knows this id.
	watch := s.findWatch(id)
	ticker := time.NewTicker(keepalive)
	defer ticker.Stop()
	err = e2b.Send(w, watchUpdate{Start: &struct{}{}})
	for err == nil {
		select {
		case <-watch.wakeUp:
			err = sendChanges(w, watch)
		case <-ticker.C:
			err = e2b.Send(w, watchUpdate{Keepalive: &struct{}{}})
		case <-r.Context().Done():
			err = r.Context().Err()
		}
	}
	return err
}

func sendChanges(w http.ResponseWriter, watch *folderWatch) error {
	changes, err := watch.take()
	for _, c := range changes {
		if err := e2b.Send(w, watchUpdate{Change: &c}); err != nil {
			return err
		}
	}
	return err
}
