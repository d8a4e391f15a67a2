//go:build linux

package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/internal/sandbox"
)

const drainInterval = 20 * time.Millisecond

// Drain takes no more sandboxes, and waits for the running ones until --drain has passed or ctx ends.
// It then stores the rest, side by side. Its error names those that were lost.
func (s *Server) Drain(ctx context.Context) error {
	s.draining.Store(true)
	waiting, cancel := context.WithTimeout(ctx, cmp.Or(s.settings.Drain, defaultDrain))
	defer cancel()
	for s.running.used.Load() > 0 && waiting.Err() == nil {
		time.Sleep(drainInterval)
	}
	s.cancel()
	lost := s.storeAll(ctx)
	s.work.Wait()
	s.leaveFleet()
	s.lock.Close()
	if len(lost) > 0 {
		return fmt.Errorf("these sandboxes could not be stored, and are lost: %s", strings.Join(lost, ", "))
	}
	return nil
}

func (s *Server) storeAll(ctx context.Context) (lost []string) {
	var room roomWait
	var storing sync.WaitGroup
	var mu sync.Mutex // guards lost
	seen := map[*live]bool{}
	// One that was being created is listed a moment later.
	for s.running.used.Load() > 0 {
		for _, b := range s.list() {
			l := b.live.Load()
			if l == nil || seen[l] {
				continue
			}
			seen[l] = true
			storing.Go(func() {
				if !s.storeOrEnd(ctx, b, &room) {
					mu.Lock()
					defer mu.Unlock()
					lost = append(lost, b.record.Load().ID)
				}
			})
		}
		time.Sleep(drainInterval)
	}
	storing.Wait()
	slices.Sort(lost)
	return lost
}

// storeOrEnd is false only for a loss. A sandbox that its caller ends meanwhile is none.
func (s *Server) storeOrEnd(ctx context.Context, b *box, room *roomWait) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.live.Load() == nil {
		return true
	}
	if s.fleet != nil {
		b.change(func(r *record) { r.Moved = max(seconds(time.Until(r.EndAt).Seconds()), 1) })
	}
	err := s.storeWhenRoom(ctx, b, room)
	if err == nil || errors.Is(err, errGone) {
		return true
	}
	reason := "the server stopped, and could not store it: " + err.Error()
	s.notifier.Always(fmt.Sprintf("sandbox %s is lost: %s", b.record.Load().ID, reason))
	b.end(sandbox.Ending{Outcome: audit.Killed, Reason: reason})
	return false
}
