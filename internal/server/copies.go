//go:build linux

package server

import (
	"net/http"
	"time"

	"postern/internal/stored"
)

const maxForks = 100

// copy stores a running guest, and lets it go on.
func (s *Server) copy(b *box, event string, withMemory bool) (dir string, r record, err error) {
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
	dir, err = s.save(l, &r, event, withMemory)
	if err != nil {
		return "", r, explainUnsaved(l, err)
	}
	l.Wake()
	return dir, r, nil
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
	defer s.images.hold()()
	dir, r, err := s.copy(c.box, "forked", true)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stored.Remove(dir) }() // The next start clears what is left.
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
