//go:build linux

package server

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
)

const maxForks = 100

// copy stores a running guest, and lets it go on.
func (s *Server) copy(b *box, event string) (dir string, r record, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l, err := b.running()
	if err != nil {
		return "", r, err
	}
	if err := l.AdmitStep(); err != nil {
		return "", r, err
	}
	r = *b.record.Load()
	r.idempotencyKey = ""
	dir, err = s.store.save(l.Sandbox, &r, event)
	if err == nil {
		l.Wake()
	}
	return dir, r, err
}

// A forked is a child, or why there is none.
type forked struct {
	Sandbox *view  `json:"sandbox,omitempty"`
	Error   *fault `json:"error,omitempty"`
}

func (s *Server) fork(c call, count int, life time.Duration) ([]forked, error) {
	if count < 1 || count > maxForks {
		return nil, problem{http.StatusBadRequest, "the count must be between 1 and 100"}
	}
	dir, r, err := s.copy(c.box, "forked")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	children := make([]forked, count)
	for i := range children {
		if child, err := s.create(c.Context(), c.who, r, origin{snapshot: dir}, life); err != nil {
			children[i].Error = asFault(err)
		} else {
			children[i].Sandbox = c.view(child)
		}
	}
	return children, nil
}

type snapshotView struct {
	ID      string   `json:"snapshotID"`
	Names   []string `json:"names"`
	Sandbox string   `json:"sandboxID"`
}

func (s *Server) snapshot(b *box) (snapshotView, error) {
	if err := s.stored.take(tooManyStored); err != nil {
		return snapshotView{}, err
	}
	dir, r, err := s.copy(b, "snapshot")
	if err == nil {
		r.Source, r.ID, r.Token = r.ID, s.newID(), ""
		err = s.store.keep(dir, snapshotFolder, &r)
	}
	if err != nil {
		s.stored.release()
		return snapshotView{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshots[r.ID] = &r
	return snapshotView{r.ID, []string{}, r.Source}, nil
}

// findSnapshot returns nil unless who has one of that id.
func (s *Server) findSnapshot(who *caller, id string) *record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.snapshots[id]; r != nil && r.Owner == who.name {
		return r
	}
	return nil
}

func (s *Server) listSnapshots(c call, _ none) ([]snapshotView, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []snapshotView{}
	for _, r := range s.snapshots {
		if source := c.FormValue("sandboxID"); r.Owner == c.who.name && (source == "" || source == r.Source) && c.FormValue("name") == "" {
			all = append(all, snapshotView{r.ID, []string{}, r.Source})
		}
	}
	slices.SortFunc(all, func(a, b snapshotView) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}

func (s *Server) deleteSnapshot(c call, _ none) (none, error) {
	id := c.PathValue("snapshot")
	s.mu.Lock()
	r := s.snapshots[id]
	found := r != nil && r.Owner == c.who.name
	if found {
		delete(s.snapshots, id)
	}
	s.mu.Unlock()
	if !found {
		return none{}, problem{http.StatusNotFound, "the snapshot was not found"}
	}
	return none{}, s.unstore(snapshotFolder, id)
}
