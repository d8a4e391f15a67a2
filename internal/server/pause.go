//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"postern/audit"
	"postern/internal/machine"
	"postern/internal/sandbox"
)

// An allowance says whether --max-stored may refuse a pause. It may not where the sandbox would end instead.
type allowance bool

const (
	withinLimit allowance = false
	pastLimit   allowance = true
)

// takeStoredPlace counts one more paused sandbox or snapshot.
func (s *Server) takeStoredPlace(room allowance) error {
	if room == withinLimit && s.storesAtLeast(s.stored.limit) {
		return problem{http.StatusTooManyRequests, fmt.Sprintf(tooManyStored, s.stored.limit)}
	}
	if room == withinLimit {
		return s.stored.take(tooManyStored)
	}
	s.stored.used.Add(1)
	return nil
}

// checkRoomForAutoPause bounds how far automatic pauses can go past --max-stored.
func (s *Server) checkRoomForAutoPause() error {
	if s.storesAtLeast(s.stored.limit + s.running.limit) {
		return elsewhere{problem{http.StatusTooManyRequests, fmt.Sprintf(tooManyStored, s.stored.limit) + ", or create this one with no automatic pause"}}
	}
	return nil
}

// pause needs b.mu.
func (s *Server) pause(b *box, withMemory bool, room allowance) error {
	l := b.live.Load()
	switch {
	case l == nil && b.record.Load().Moved != 0:
		// A drain came first. To call it paused would be untrue, since the fleet resumes it.
		return errDraining
	case l == nil || b.suspended.Load():
		return problem{http.StatusConflict, "the sandbox is paused already"}
	case l.Guest.Machine().Info().VMM != machine.None || !withMemory:
		return s.pauseToDisk(b, withMemory, room)
	}
	err := l.Suspend(true)
	if err != nil && l.IsEnding() {
		return errGone
	}
	b.suspended.Store(err == nil)
	return err
}

// pauseToDisk needs b.mu. In a fleet the sandbox goes on to the store, now or once that is back.
func (s *Server) pauseToDisk(b *box, withMemory bool, room allowance) error {
	l, r := b.live.Load(), *b.record.Load()
	if l == nil {
		return nil
	} else if err := s.checkRoomToPause(l, withMemory); err != nil {
		return err
	} else if err := s.takeStoredPlace(room); err != nil {
		return err
	}
	b.pausing.Store(true)
	defer b.pausing.Store(false)
	dir, err := s.save(l, &r, "stored", withMemory)
	if err == nil {
		err = s.store.keep(dir, pausedFolder, &r)
		if err != nil {
			l.Wake()
		}
	}
	if err != nil {
		s.stored.release()
		return explainUnsaved(l, err)
	}
	b.record.Store(&r)
	b.end(sandbox.Ending{Outcome: audit.Paused})
	if b.gone.Load() {
		return errors.Join(errGone, s.unstore(pausedFolder, r.ID))
	}
	// Its end added to the log: the results of open requests, and their captured bodies.
	b.change(func(r *record) { r.LogUse = l.LogUse() })
	if err := s.store.keepLogUse(b.record.Load()); err != nil {
		s.notifier.Print(fmt.Sprintf("sandbox %s is paused, but the final size of its log is not stored: %v", r.ID, err))
	}
	s.offerIfUp(b)
	return nil
}

// explainUnsaved tells a guest that was ended meanwhile from one that the attempt broke.
func explainUnsaved(l *live, err error) error {
	if l.IsEnding() && l.Guest.Wait().Err == nil {
		return errGone
	}
	return err
}

func (s *Server) unstore(folder, id string) error {
	defer s.sweepImages()
	s.stored.release()
	return s.store.remove(folder, id)
}

// resume needs b.mu, and a box that is on this server. It gives a running sandbox at least that much life.
func (s *Server) resume(ctx context.Context, who *caller, b *box, life time.Duration) error {
	r, l := b.record.Load(), b.live.Load()
	if r.damage != nil {
		return r.damage
	}
	if l == nil {
		if p := s.profiles[r.Profile]; p != nil && r.Moved != 0 && life >= 0 {
			life = max(life, min(r.Moved.duration(), p.longest()))
		}
		if err := s.start(ctx, who, b, origin{snapshot: s.store.path(pausedFolder, r.ID)}, life); err != nil {
			return err
		}
		return s.unstore(pausedFolder, r.ID)
	}
	p := s.profiles[r.Profile]
	if err := p.checkLife(life); err != nil {
		return err
	}
	wasSuspended := b.suspended.Load()
	if wasSuspended {
		if err := l.AdmitStep(); err != nil {
			return err
		}
		if err := l.Suspend(false); err != nil {
			return err
		}
		b.suspended.Store(false)
	}
	if life := p.orDefault(life); wasSuspended || life > time.Until(r.EndAt) {
		s.setLife(b, max(life, time.Until(r.EndAt)))
	}
	return nil
}

// reach returns the guest that traffic is for, and resumes it if its creator asked for that, or a drain moved it. The token is checked already.
// A guest that an alert holds does not count as paused here, so nothing below lets it go on.
func (s *Server) reach(ctx context.Context, b *box) (*box, *live, error) {
	if b.isPaused() && s.resumesByItself(b.record.Load()) {
		var err error
		b, err = s.resumeByItself(ctx, b)
		if err != nil {
			return nil, nil, asTrafficError(err)
		}
	}
	l, err := b.running()
	if err != nil || b.isPaused() {
		return nil, nil, errNotRunning
	}
	return b, l, nil
}

// resumesByItself is false if a sandbox's processes or its network are gone, or its key.
func (s *Server) resumesByItself(r *record) bool {
	if s.keys.named(r.Owner) == nil || s.profiles[r.Profile] == nil {
		return false
	}
	isCut := r.State != nil && r.State.Gateway.Cut
	return r.Moved != 0 || r.ResumeSeconds != 0 && r.DiskOnly == nil && !isCut
}

func (s *Server) resumeByItself(ctx context.Context, b *box) (*box, error) {
	// Other requests wait for the same resume, so it outlives the first one.
	ctx = context.WithoutCancel(ctx)
	return s.whenHere(b, func(b *box) error {
		r := b.record.Load()
		if !b.isPaused() || !s.resumesByItself(r) {
			return nil
		}
		life := r.ResumeSeconds
		if r.Moved != 0 {
			life = r.Moved
		}
		return s.resume(ctx, s.keys.named(r.Owner), b, min(life.duration(), s.profiles[r.Profile].longest()))
	})
}

func (s *Server) kill(b *box) error {
	// This does not wait for the lock, which a snapshot of a stuck guest may hold.
	killed := sandbox.Ending{Outcome: audit.Killed}
	b.end(killed)
	err := b.locked(func() error {
		b.end(killed)
		if b.gone.Load() {
			return errGone
		}
		if err := s.checkHere(b); err != nil && !errors.Is(err, errOtherStore) {
			return err
		}
		s.forget(b)
		return errors.Join(s.unstore(pausedFolder, b.record.Load().ID), s.markSettled(b))
	})
	switch {
	case errors.Is(err, errAway):
		return s.deleteStored(b.record.Load().ID)
	case errors.Is(err, errGone):
		return nil
	default:
		return err
	}
}
