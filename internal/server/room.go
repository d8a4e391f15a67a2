//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"postern/internal/config"
	"postern/internal/machine/space"
	"postern/internal/server/e2b"
	"postern/internal/stored"
)

const (
	// roomRetry is how often a pause that nobody asked for is tried again on a full disk.
	roomRetry = time.Second
	// failedWriteRetry is for a disk that seemed to have room, since each try then freezes the guest.
	failedWriteRetry = 15 * time.Second
	// drainPatience is how long a drain waits for room, once no other sandbox is being stored.
	drainPatience = time.Minute
)

// hostDisk is the file system of the state folder.
func (s *Server) hostDisk() space.Disk { return s.profiles[config.BaseProfile].HostDisk() }

func (s *Server) guardDownload(content io.Reader) io.Reader {
	return s.hostDisk().Guard("what the store holds", content)
}

func (p *profile) checkRoom() error {
	if err := p.CheckRoom(); err != nil {
		return elsewhere{err}
	}
	return nil
}

// awaitRoom leaves any other trouble for the call itself to find.
func (l *live) awaitRoom(ctx context.Context) error {
	if err := l.AwaitRoom(ctx); space.IsFull(err) {
		return &e2b.Error{Code: e2b.Exhausted, Message: "the sandbox is held: " + err.Error()}
	}
	return nil
}

// checkRoomToPause comes before a sandbox counts as paused and refuses calls, since a pause that waits for room is tried each second.
// It leaves any other trouble for the pause itself to find.
func (s *Server) checkRoomToPause(l *live, withMemory bool) error {
	m := l.Guest.Machine()
	hasImage := stored.IsSealed(s.store.imagePath(m.Info().Image))
	if err := m.CheckRoomToSave(s.store.path(partialFolder, ""), withMemory, hasImage); space.IsFull(err) {
		return err
	}
	return nil
}

// putOffPause lets a sandbox outlive its timeout, since an automatic pause must lose nothing. It needs b.mu.
func (s *Server) putOffPause(b *box, shortage error) {
	if l := b.live.Load(); l != nil && !l.isPauseOverdue {
		l.isPauseOverdue = true
		s.notifier.Always(fmt.Sprintf("sandbox %s will be paused when there is room: %v", l.Guest.ID, shortage))
	}
	b.timer.Reset(retryAfter(shortage))
}

func retryAfter(err error) time.Duration {
	if errors.As(err, new(space.Shortage)) {
		return roomRetry
	}
	return failedWriteRetry
}

// A roomWait is shared by the sandboxes of a drain. Each one that is stored frees its disk and its claim, and so renews it.
type roomWait struct {
	// lastTry lets one sandbox at a time write with no claim.
	lastTry sync.Mutex

	mu      sync.Mutex // guards what follows
	storing int
	since   time.Time
}

func (w *roomWait) try(store func() error) error {
	w.mu.Lock()
	w.storing++
	w.mu.Unlock()
	err := store()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.storing--
	if !space.IsFull(err) || w.since.IsZero() {
		w.since = time.Now()
	}
	return err
}

// isOver also takes the end of ctx for an answer, but only after the others have had their turn.
func (w *roomWait) isOver(ctx context.Context) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	patience := drainPatience
	if ctx.Err() != nil {
		patience = 2 * roomRetry
	}
	// Tries that fail slowly could overlap for ever.
	if w.storing > 0 {
		patience = 5 * drainPatience
	}
	return time.Since(w.since) > patience
}

// storeWhenRoom is a drain's pause. The sandbox goes on while the disk is full. It needs b.mu.
func (s *Server) storeWhenRoom(ctx context.Context, b *box, wait *roomWait) error {
	store := func() error { return s.pauseToDisk(b, true, pastLimit) }
	err := wait.try(store)
	if space.IsFull(err) {
		s.notifier.Always(fmt.Sprintf("sandbox %s waits up to %s for room to be stored: %v", b.record.Load().ID, drainPatience, err))
	}
	for space.IsFull(err) && !wait.isOver(ctx) {
		time.Sleep(retryAfter(err))
		err = wait.try(store)
	}
	if l := b.live.Load(); l != nil && space.IsFull(err) {
		wait.lastTry.Lock()
		defer wait.lastTry.Unlock()
		l.Guest.Machine().TryHarderToSave()
		return store()
	}
	return err
}
