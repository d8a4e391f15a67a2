//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
)

// A claim is the store's word on where a sandbox is. Unless it is stored, its shelf has only an id and an owner.
type claim struct {
	store.Claim
	shelf shelf
}

// A lost names the server that a sandbox went down with.
type lost string

// The SDKs look for "was not found".
func (l lost) Error() string {
	return fmt.Sprintf("the sandbox was not found: it was lost when the server %s stopped without warning", string(l))
}

var errNotOurs = errors.New("the store says that this server does not hold it")

func (f *fleetState) readClaim(ctx context.Context, id string) (c claim, err error) {
	err = f.call(ctx, func(ctx context.Context) error {
		c.Claim, err = store.ReadClaim(ctx, f.bucket, id)
		if err == nil {
			c.shelf, err = unseal[shelf](f, store.ClaimFolder+id, c.Sealed)
		}
		return err
	})
	c.Sealed = nil
	return c, err
}

// writeClaim goes on whatever becomes of the call that asked for it.
func (s *Server) writeClaim(state store.State, content shelf, version string) (newVersion string, err error) {
	r := content.Record
	if state != store.Stored {
		content = shelf{Version: shelfVersion, Record: record{ID: r.ID, Owner: r.Owner}}
	}
	return s.fleet.swapClaim(store.Claim{State: state, Server: s.name, Instance: s.fleet.instance, Hold: r.Hold}, content, version)
}

func (f *fleetState) swapClaim(written store.Claim, content shelf, version string) (newVersion string, err error) {
	written.Sealed, err = seal(f, store.ClaimFolder+content.Record.ID, content)
	if err != nil {
		return "", err
	}
	err = f.call(context.Background(), func(ctx context.Context) error {
		newVersion, err = store.SwapClaim(ctx, f.bucket, content.Record.ID, written, version)
		return err
	})
	return newVersion, err
}

func (s *Server) isOwn(c claim, r *record) bool {
	return c.State == store.Running && c.Server == s.name && c.Hold == r.Hold
}

// ownClaim returns the version of the claim by which this server holds r, or errNotOurs.
func (s *Server) ownClaim(r *record) (version string, err error) {
	c, err := s.fleet.readClaim(context.Background(), r.ID)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !s.isOwn(c, r) {
		return "", errNotOurs
	}
	return c.Version, err
}

// announce makes sure that the store has a claim for a sandbox that is surely this server's.
func (s *Server) announce(b *box) (version string, err error) {
	r := b.record.Load()
	b.mayHaveClaim.Store(true)
	version, err = s.writeClaim(store.Running, shelf{Record: *r}, "")
	if errors.Is(err, store.ErrChanged) {
		version, err = s.ownClaim(r)
	}
	if err == nil || errors.Is(err, errNotOurs) {
		b.announced.Store(true)
	}
	return version, err
}

// withdraw removes the claim of a sandbox that has ended here.
func (s *Server) withdraw(r *record) error {
	version, err := s.ownClaim(r)
	switch {
	case errors.Is(err, errNotOurs):
		return nil
	case err != nil:
		return err
	case r.Hold != "":
		_, err := s.writeClaim(store.Deleted, shelf{Record: *r}, version)
		return err
	default:
		// It was never stored, so no other server is about to write its claim.
		return s.fleet.call(context.Background(), func(ctx context.Context) error { return s.fleet.bucket.Delete(ctx, store.ClaimFolder+r.ID) })
	}
}

// noteChange has the claims updated soon, so that no create waits for the store.
func (f *fleetState) noteChange() {
	if f == nil {
		return
	}
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

func (f *fleetState) noteEnd(b *box) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = append(f.ended, b)
}

// updateClaims announces the running sandboxes, and only then withdraws those that have ended. What fails is tried next time.
func (s *Server) updateClaims() {
	f := s.fleet
	sideBySide(s.list(), func(b *box) {
		if f.isUp.Load() && !b.announced.Load() && b.live.Load() != nil {
			_, _ = s.announce(b)
		}
	})
	f.mu.Lock()
	ended := f.ended
	f.ended = nil
	f.mu.Unlock()
	sideBySide(ended, func(b *box) {
		if b.mayHaveClaim.Load() && s.withdraw(b.record.Load()) != nil {
			f.noteEnd(b)
		}
	})
}

func sideBySide[T any](items []T, work func(T)) {
	var group errgroup.Group
	group.SetLimit(storeCalls)
	for _, item := range items {
		group.Go(func() error {
			work(item)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

// lookUp finds a sandbox here or in the store. Unless who is nil, it must be that key's.
func (s *Server) lookUp(ctx context.Context, id string, who *caller) (*box, error) {
	isHidden := func(r *record) bool { return who != nil && r.Owner != who.name }
	if b := s.find(id); b != nil && isHidden(b.record.Load()) {
		return nil, errGone
	}
	switch b, err := s.findSettled(id); {
	case err != nil:
		return nil, err
	case b != nil && !isHidden(b.record.Load()):
		return b, nil
	case b != nil || s.fleet == nil || !fleet.IsID(id):
		return nil, errGone
	}
	c, err := s.fleet.readClaim(ctx, id)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && isHidden(&c.shelf.Record):
		return nil, errGone
	case err != nil:
		return nil, err
	default:
		return s.findHolder(ctx, id, c)
	}
}

// lookUpForTraffic is for a caller whose token is checked afterwards.
func (s *Server) lookUpForTraffic(ctx context.Context, id string) (*box, error) {
	if s.fleet != nil && !s.holds(id) {
		if err := s.fleet.anonymousLookUps.take("this server is looking for %d sandboxes in the store already: try again"); err != nil {
			return nil, elsewhere{err}
		}
		defer s.fleet.anonymousLookUps.release()
	}
	b, err := s.lookUp(ctx, id, nil)
	if errors.As(err, new(elsewhere)) {
		return nil, errStoreDown // The store's own words have its address.
	} else if err != nil {
		return nil, asTrafficError(err)
	}
	return b, nil
}

func awayBox(summary record) *box {
	b := newBox(summary)
	b.away.Store(true)
	return b
}

// findHolder returns the box if that is here or in the store, and else says where it is.
func (s *Server) findHolder(ctx context.Context, id string, c claim) (*box, error) {
	if c.State == store.Stored {
		return awayBox(c.shelf.Record), nil
	}
	if b, err := s.findSettled(id); b != nil || err != nil {
		return b, err
	}
	switch {
	case c.State != store.Running:
		return nil, errGone
	case c.Instance == s.fleet.instance:
		return s.findAgain(ctx, id, c)
	case c.Server == s.name:
		return nil, lost(c.Server)
	}
	isAlive, err := s.fleet.hasBeatenWithin(ctx, c.Server, silence)
	switch {
	case err != nil:
		return nil, err
	// Nobody could write while the store was down, so silence counts only from its return.
	case isAlive || hasHappenedWithin(s.fleet.failedAt.Load(), silence):
		return nil, misdirected(c.Server)
	default:
		return nil, lost(c.Server)
	}
}

// findAgain is for a sandbox that was here when c was read. It has ended since, or left for the store.
func (s *Server) findAgain(ctx context.Context, id string, c claim) (*box, error) {
	switch present, err := s.fleet.readClaim(ctx, id); {
	case errors.Is(err, fs.ErrNotExist) || err == nil && present.Version == c.Version:
		return nil, errGone
	case err != nil:
		return nil, err
	default:
		return s.findHolder(ctx, id, present)
	}
}

func (f *fleetState) hasBeatenWithin(ctx context.Context, server string, period time.Duration) (hasBeaten bool, err error) {
	err = f.call(ctx, func(ctx context.Context) error {
		beat, err := f.bucket.Stat(ctx, store.ServerFolder+server)
		hasBeaten = err == nil && time.Since(beat.Modified) < period
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return hasBeaten, err
}

func (s *Server) refreshClaims(ctx context.Context) error {
	f := s.fleet
	before := f.storedHere.Load()
	if err := f.claims.refresh(ctx, f, store.ClaimFolder, f.readClaim); err != nil {
		return err
	}
	var count int64
	for _, c := range f.claims.last() {
		if c.State == store.Stored && c.Server == s.name {
			count++
		}
	}
	// If one was stored meanwhile, the count stays too high until the next refresh.
	f.storedHere.CompareAndSwap(before, count)
	return nil
}

// storesAtLeast counts what is on this disk, and the sandboxes that this server has put in the store.
func (s *Server) storesAtLeast(count int64) bool {
	if s.fleet == nil {
		return s.stored.used.Load() >= count
	}
	isReached := func() bool { return s.stored.used.Load()+s.fleet.storedHere.Load() >= count }
	if isReached() {
		_ = s.refreshClaims(s.fleet.life) // Then the last count stands.
	}
	return isReached()
}

// listWithStored adds the sandboxes in the store. While that is down, those are the ones last seen there.
func (s *Server) listWithStored(c call) []*box {
	if s.fleet == nil || c.Header.Get(fleet.LocalHeader) != "" {
		return s.list()
	}
	// One that is on its way to the store or back is in at least one of the three lists.
	all := s.list()
	_ = s.refreshClaims(c.Context())
	all = slices.Concat(s.list(), all)
	for _, stored := range s.fleet.claims.last() {
		if stored.State == store.Stored {
			all = append(all, awayBox(stored.shelf.Record))
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(b *box) bool {
		id := b.record.Load().ID
		isRepeat := seen[id]
		seen[id] = true
		return isRepeat || b.gone.Load()
	})
}
