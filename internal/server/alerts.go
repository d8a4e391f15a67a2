//go:build linux

package server

import (
	"fmt"
	"sync"

	"postern/audit"
	"postern/internal/auditlog/board"
	"postern/internal/sandbox"
)

// A sharedBoard is a detector that many sandboxes feed. Its zero value is ready.
type sharedBoard struct {
	mu       sync.Mutex
	detector *board.Detector
}

func (b *sharedBoard) use(add func(*board.Detector) []*audit.Record) []*audit.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.detector == nil {
		b.detector = board.New()
	}
	return add(b.detector)
}

// observer counts each record, and looks for sandboxes that pass each other messages. A key reads its sandboxes' logs
// and feels --on-alert, so each key has a detector of its own. What passes between keys is told to the operator alone.
func (s *Server) observer(from *sandbox.Sandbox) func(audit.Record) {
	// A sandbox's records queue here, so that another's waits behind one of them at most.
	var queue sync.Mutex
	var owner *caller
	return func(r audit.Record) {
		s.metrics.count(&r)
		if r.Kind != audit.KindStart && r.Kind != audit.KindHTTP && r.Kind != audit.KindResult {
			return
		}
		queue.Lock()
		if r.Kind == audit.KindStart {
			owner = s.keys.recordedAs(r.Caller)
		}
		own, foreign := s.detect(owner, &r)
		queue.Unlock()
		for _, alert := range own {
			from.Gateway.Alert(alert.Alert, alert.ID, alert.Host, alert.Reasons[0])
		}
		for _, alert := range foreign {
			s.metrics.count(alert)
			s.notifier.Print(fmt.Sprintf("alert %s, between two API keys: sandbox %s: %s", alert.Alert, alert.Sandbox, alert.Reasons[0]))
			from.PostAlert(*alert)
		}
	}
}

// detect takes a nil owner for a sandbox that no key started.
func (s *Server) detect(owner *caller, r *audit.Record) (own, foreign []*audit.Record) {
	party := r.Sandbox
	if owner != nil {
		party = recorded(owner.name)
		own = owner.board.use(func(d *board.Detector) []*audit.Record { return d.Add(r) })
	}
	if len(s.keys) > 1 || owner == nil {
		foreign = s.betweenKeys.use(func(d *board.Detector) []*audit.Record { return d.AddFor(party, r) })
	}
	return own, foreign
}

// recordedAs returns the key that a start record names, or nil.
func (k keyring) recordedAs(name string) *caller {
	for _, who := range k {
		if recorded(who.name) == name {
			return who
		}
	}
	return nil
}
