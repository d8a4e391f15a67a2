//go:build linux

package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"postern/internal/fleet/store"
	"postern/internal/machine"
	"postern/internal/stored"
)

const (
	// arrival is how long a sandbox that came from the store waits for its resume, before it is sent back.
	arrival = 10 * time.Second
	// retryPeriod is how long a server leaves alone what it has failed to move.
	retryPeriod = 30 * time.Second
)

var (
	errAway       = errors.New("the sandbox is in the store")
	errOtherStore = problem{http.StatusConflict, "this sandbox may have gone to a store that this server no longer uses, and be running elsewhere: start the server with that --store, or delete it"}
)

func (s *Server) unsettledPath(id string) string { return s.store.path(pausedFolder, id+".offered") }

// markUnsettled needs b.mu. It comes before each write of a claim that could give the sandbox away, or fail to take it.
func (s *Server) markUnsettled(b *box) error {
	err := stored.WriteFile(s.unsettledPath(b.record.Load().ID), []byte(*s.fleet.storeID.Load()))
	b.unsettled.Store(err == nil)
	return err
}

// markSettled needs b.mu.
func (s *Server) markSettled(b *box) error {
	if !b.unsettled.Load() {
		return nil
	}
	if err := os.Remove(s.unsettledPath(b.record.Load().ID)); err != nil {
		return err
	}
	b.unsettled.Store(false)
	return nil
}

// checkHere needs b.mu. It gives errAway unless the copy on this disk is the only one that can run.
func (s *Server) checkHere(b *box) error {
	switch {
	case b.away.Load():
		return errAway
	case !b.unsettled.Load():
		return nil
	case s.fleet == nil:
		return errOtherStore
	}
	if err := s.fleet.confirm(); err != nil {
		return err
	}
	r := b.record.Load()
	if storeID, _ := os.ReadFile(s.unsettledPath(r.ID)); string(storeID) != *s.fleet.storeID.Load() || r.damage != nil {
		return errOtherStore
	}
	switch err := s.settleClaim(r); {
	case errors.Is(err, errNotOurs):
		s.letGo(b)
		return errAway
	case errors.Is(err, store.ErrChanged):
		return s.checkHere(b)
	case err != nil:
		return err
	default:
		return s.markSettled(b)
	}
}

// settleClaim gives errNotOurs unless this server holds r. Afterwards, no write of its that is still on its way can land.
func (s *Server) settleClaim(r *record) error {
	c, err := s.fleet.readClaim(context.Background(), r.ID)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errNotOurs
	case err != nil:
		return err
	case s.isOwn(c, r):
		_, err := s.writeClaim(store.Running, shelf{Record: *r}, c.Version)
		return err
	case c.State != store.Stored:
		return errNotOurs
	case c.Hold != r.Hold:
		// The write that was to take it names no files, so it must not land once this copy is gone.
		if _, err := s.fleet.swapClaim(c.Claim, c.shelf, c.Version); err != nil {
			return err
		}
	}
	if c.shelf.Record.Moved != 0 {
		_ = s.fleet.callForTaker(r.ID) // Then the first call for it resumes it, or the next sweep asks again.
	}
	return errNotOurs
}

// findSettled returns nil unless the sandbox is here, and passes over a copy that no longer counts.
func (s *Server) findSettled(id string) (*box, error) {
	b := s.find(id)
	if b == nil || !b.unsettled.Load() {
		return b, nil
	}
	switch err := b.locked(func() error { return s.checkHere(b) }); {
	case errors.Is(err, errAway):
		return nil, nil
	case err != nil && !errors.Is(err, errOtherStore):
		return nil, err
	default:
		return b, nil
	}
}

// letGo needs b.mu. It removes a copy that no longer counts.
func (s *Server) letGo(b *box) {
	id := b.record.Load().ID
	b.away.Store(true)
	// The marker goes last, since a copy without it could be resumed. The next copy waits for the name.
	err := s.unstore(pausedFolder, id)
	if err == nil {
		err = s.markSettled(b)
	}
	s.unlist(b)
	if err != nil {
		s.notifier.Print(fmt.Sprintf("sandbox %s has left, but its copy here is not removed: %v", id, err))
	}
}

// whenHere runs change under the lock of a sandbox, which it first takes from the store if it is there.
func (s *Server) whenHere(b *box, change func(*box) error) (*box, error) {
	for {
		err := b.locked(func() error {
			if err := s.checkHere(b); err != nil {
				return err
			}
			return change(b)
		})
		if !errors.Is(err, errAway) {
			return b, err
		}
		b, err = s.takeOver(b.record.Load().ID)
		if err != nil {
			return nil, err
		}
	}
}

// offerIfUp needs b.mu. What it cannot send stays on this disk, and is tried again.
func (s *Server) offerIfUp(b *box) {
	r := b.record.Load()
	if s.fleet == nil || !s.fleet.isUp.Load() || r.damage != nil {
		return
	}
	if err := s.offer(b); err != nil && !errors.Is(err, errAway) {
		b.offerAfter = time.Now().Add(s.fleet.retryAfter())
		s.notifier.Print(fmt.Sprintf("sandbox %s stays on this disk for now: %v", r.ID, err))
	}
}

// retryAfter is short if the fault was the store's, so that what waits leaves soon after it is back.
func (f *fleetState) retryAfter() time.Duration {
	if f.confirm() != nil {
		return tendInterval
	}
	return retryPeriod
}

// offer moves a paused sandbox to the store.
func (s *Server) offer(b *box) error {
	if err := s.checkHere(b); err != nil {
		return err
	}
	r := b.record.Load()
	version, err := s.announce(b)
	if err != nil {
		return err
	}
	if err := s.flushTrail(); err != nil {
		return err
	}
	sent, err := s.shelve(pausedFolder, r)
	if err != nil {
		return err
	}
	if err := s.markUnsettled(b); err != nil {
		return err
	}
	s.fleet.storedHere.Add(1)
	if _, err := s.writeClaim(store.Stored, sent, version); err != nil {
		return err
	}
	s.letGo(b)
	if r.Moved != 0 {
		_ = s.fleet.callForTaker(r.ID) // Then the first call for it resumes it, or the next sweep asks again.
	}
	return nil
}

// offerWaiting sends what was stored while the store was down, or before this server had one.
func (s *Server) offerWaiting() {
	if !s.fleet.isUp.Load() {
		return
	}
	sideBySide(s.list(), func(b *box) {
		if b.live.Load() != nil {
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.live.Load() == nil && !b.gone.Load() && (time.Now().After(b.offerAfter) || s.draining.Load()) {
			s.offerIfUp(b)
		}
	})
	s.offerSnapshots()
	for _, who := range s.keys {
		s.shareTemplates(who)
	}
}

// takeOver makes a stored sandbox one that is paused here. If another server comes first, its error says which.
func (s *Server) takeOver(id string) (*box, error) {
	defer lockName(&s.moving, id)()
	var failed claim
	var failure error
	for {
		if b := s.find(id); b != nil && failure == nil {
			return b, nil
		}
		c, err := s.fleet.readClaim(context.Background(), id)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil, errGone
		case err != nil:
			return nil, err
		case c.State != store.Stored:
			return s.findHolder(context.Background(), id, c)
		case c.Version == failed.Version || s.holds(id):
			return nil, failure
		}
		// A server that came first has removed the files, so a failure counts only if the claim still stands.
		failed, failure = c, s.take(c)
	}
}

// take fetches before it claims, so that a server which dies meanwhile loses nothing.
func (s *Server) take(c claim) error {
	owner := s.keys.named(c.shelf.Record.Owner)
	if owner == nil {
		return elsewhere{errGone}
	}
	if _, err := s.profileFor(owner, c.shelf.Record.Profile); err != nil {
		return err
	}
	if err := s.takePlace(); err != nil {
		return err
	}
	defer s.running.release()
	defer s.images.hold()()
	return s.unshelve(c.shelf, func(dir string, r *record) error {
		if r.DiskOnly == nil {
			if err := machine.CheckSnapshot(dir); err != nil {
				return elsewhere{err}
			}
		}
		r.Hold, r.LogUse, r.Runs = rand.Text(), c.shelf.Record.LogUse, max(r.Runs, c.shelf.Record.Runs)
		if err := writeRecord(filepath.Join(dir, recordFile), r); err != nil {
			return err
		}
		return s.keepAndClaim(dir, r, c)
	})
}

func (s *Server) keepAndClaim(dir string, r *record, c claim) error {
	b := newBox(*r)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.offerAfter = time.Now().Add(arrival)
	b.mayHaveClaim.Store(true)
	if err := s.markUnsettled(b); err != nil {
		return err
	}
	if err := stored.Keep(dir, s.store.path(pausedFolder, r.ID)); err != nil {
		return err
	}
	s.stored.used.Add(1)
	s.mu.Lock()
	s.boxes[r.ID] = b
	s.mu.Unlock()
	// The fetch may have outlasted the mark of a deleted sandbox.
	present, err := s.fleet.readClaim(context.Background(), r.ID)
	if err != nil || present.Version != c.Version {
		s.letGo(b)
		return errors.Join(err, store.ErrChanged)
	}
	_, err = s.writeClaim(store.Running, shelf{Record: *r}, c.Version)
	if errors.Is(err, store.ErrChanged) {
		// What was in the way may be an earlier try of this very write.
		err = s.checkHere(b)
	}
	if errors.Is(err, errAway) {
		return store.ErrChanged
	} else if err != nil {
		return err
	}
	b.announced.Store(true)
	s.fleet.discard(c.shelf.Files)
	return s.markSettled(b)
}

// deleteStored ends a sandbox that was in the store a moment ago.
func (s *Server) deleteStored(id string) error {
	for {
		c, err := s.fleet.readClaim(context.Background(), id)
		if errors.Is(err, fs.ErrNotExist) {
			return errGone
		} else if err != nil {
			return err
		}
		if c.State != store.Stored {
			b, err := s.findHolder(context.Background(), id, c)
			if err != nil {
				return err
			}
			return s.kill(b)
		}
		_, err = s.writeClaim(store.Deleted, c.shelf, c.Version)
		if err == nil {
			s.fleet.discard(c.shelf.Files)
		}
		if !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
}
