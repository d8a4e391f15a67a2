//go:build linux

package server

import (
	"context"
	"fmt"
	"os"

	"postern/internal/auditlog/trail"
	"postern/internal/dirs"
)

// startTrail begins to copy the audit folder to the store.
//
// A server gives up its claim to a sandbox only once the store has that sandbox's records. So whoever finds
// a sandbox stored or ended can read all of its runs there, and until then a call for it goes to its holder.
func (s *Server) startTrail() error {
	if s.fleet == nil {
		return nil
	}
	keyFile, err := dirs.AuditKey()
	if err != nil {
		return err
	}
	s.gatherings = make(chan struct{}, maxGatherings)
	if err := os.RemoveAll(s.store.path(gatheredFolder, "")); err != nil {
		return err
	}
	s.trail, err = trail.Start(trail.Config{
		Bucket: s.fleet.bucket, Dir: s.auditDir, KeyFile: keyFile, Server: s.name, FleetKey: s.fleetKey,
		IsUp: s.fleet.isUp.Load, Notice: s.notifier.Always,
	})
	return err
}

// flushTrail may take as long as a sandbox's files, since records pile up while the store is down.
func (s *Server) flushTrail() error {
	ctx, cancel := s.fleet.whileUp(context.Background(), transferTimeout)
	defer cancel()
	return s.trail.Flush(ctx)
}

// noteEndOnceCopied has the claim of a sandbox withdrawn after its seal is in the store.
func (s *Server) noteEndOnceCopied(b *box) {
	if s.trail == nil {
		return
	}
	s.trail.After(func() {
		s.fleet.noteEnd(b)
		s.fleet.noteChange()
	})
}

func (s *Server) closeTrail() {
	if err := s.trail.Close(); err != nil {
		s.notifier.Always(fmt.Sprintf("some audit records may not be in the store (%v): they stay in %s, and need this server to start again", err, s.auditDir))
	}
}
