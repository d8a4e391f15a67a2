//go:build linux

package server

import (
	"sync"

	"postern/audit"
	"postern/internal/sandbox"
)

// observer counts each record, and looks for sandboxes that pass each other messages.
func (s *Server) observer(from *sandbox.Sandbox) func(audit.Record) {
	// A sandbox's records queue here, so that another's waits behind one of them at most.
	var queue sync.Mutex
	return func(r audit.Record) {
		s.metrics.count(&r)
		if r.Kind != audit.KindHTTP && r.Kind != audit.KindResult {
			return
		}
		queue.Lock()
		s.boardMu.Lock()
		alert := s.board.Add(&r)
		s.boardMu.Unlock()
		queue.Unlock()
		if alert != nil {
			from.Gateway.Alert(alert.Alert, alert.ID, alert.Host, alert.Reasons[0])
		}
	}
}
