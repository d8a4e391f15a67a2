//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/internal/stored"
)

// unusedCopy is how long a server keeps its copy of another's snapshot after the last start from it.
const unusedCopy = time.Hour

func snapshotsIn(owner string) string { return "snapshots/" + owner + "/" }

// hasShared reports whether a snapshot on this disk has been in the store. Then the store says whether it still exists.
func (f *fleetState) hasShared(id string) bool {
	if f == nil || f.storeID.Load() == nil {
		return false
	}
	_, err := os.Stat(f.sharedPath(id))
	return err == nil
}

func (f *fleetState) unmarkShared(id string) {
	if f.hasShared(id) {
		os.Remove(f.sharedPath(id))
	}
	if f != nil {
		f.snapshotUsed.Delete(id)
		f.failedOffers.Delete(id)
	}
}

func (s *Server) localSnapshots() []*record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.snapshots))
}

func (s *Server) hasSnapshot(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshots[id] != nil
}

func (s *Server) offerSnapshots() {
	for _, r := range s.localSnapshots() {
		if after, hasFailed := s.fleet.failedOffers.Load(r.ID); !hasFailed || time.Now().After(after.(time.Time)) || s.draining.Load() {
			s.offerSnapshotIfUp(r)
		}
	}
}

func (s *Server) offerSnapshotIfUp(r *record) {
	f := s.fleet
	if f == nil || !f.isUp.Load() || r.damage != nil || f.hasShared(r.ID) {
		return
	}
	if err := s.offerSnapshot(r); err != nil {
		f.failedOffers.Store(r.ID, time.Now().Add(f.retryAfter()))
		s.notifier.Print(fmt.Sprintf("snapshot %s is only on this disk for now: %v", r.ID, err))
	}
}

func (s *Server) offerSnapshot(r *record) error {
	f, name := s.fleet, snapshotsIn(r.Owner)+r.ID
	defer lockName(&s.moving, r.ID)()
	if !s.hasSnapshot(r.ID) || f.hasShared(r.ID) {
		return nil
	}
	sent, err := s.shelve(snapshotFolder, r)
	if err != nil {
		return err
	}
	sealed, err := seal(f, name, sent)
	if err != nil {
		return err
	}
	err = f.call(context.Background(), func(ctx context.Context) error {
		_, err := f.bucket.Swap(ctx, name, sealed, "")
		return err
	})
	// A snapshot never changes, so one that is there is this one, from an earlier try.
	if err != nil && !errors.Is(err, store.ErrChanged) {
		return err
	}
	return stored.WriteFile(f.sharedPath(r.ID), nil)
}

func (f *fleetState) readSnapshot(ctx context.Context, owner, id string) (found shelf, err error) {
	err = f.call(ctx, func(ctx context.Context) error {
		found, _, err = readSealed[shelf](ctx, f, snapshotsIn(owner)+id)
		return err
	})
	return found, err
}

// learnSnapshots lists a key's snapshots in the store, and drops the copies of those that were deleted there.
func (s *Server) learnSnapshots(ctx context.Context, who *caller) error {
	f := s.fleet
	read := func(ctx context.Context, id string) (shelf, error) { return f.readSnapshot(ctx, who.name, id) }
	if err := who.shared.snapshots.refresh(ctx, f, snapshotsIn(who.name), read); err != nil {
		return err
	}
	listed := who.shared.snapshots.all()
	for _, r := range s.localSnapshots() {
		if _, isListed := listed[r.ID]; isListed || r.Owner != who.name || !f.hasShared(r.ID) {
			continue
		}
		// It may have been shared since the listing.
		if _, err := read(ctx, r.ID); !errors.Is(err, fs.ErrNotExist) || f.confirm() != nil {
			continue
		}
		if _, err := s.dropSnapshot(r.ID); err != nil {
			return err
		}
	}
	return nil
}

// fetchSnapshot makes sure that this server has a copy. The caller holds the images.
func (s *Server) fetchSnapshot(who *caller, id string) error {
	f := s.fleet
	f.snapshotUsed.Store(id, time.Now())
	if s.hasSnapshot(id) {
		return nil
	}
	defer lockName(&s.moving, id)()
	if s.hasSnapshot(id) {
		return nil
	}
	return s.unshelve(who.shared.snapshots.last()[id], func(dir string, r *record) error {
		target := s.store.path(snapshotFolder, id)
		if err := stored.WriteFile(f.sharedPath(id), nil); err != nil {
			return err
		}
		if err := stored.Keep(dir, target); err != nil {
			return err
		}
		s.stored.used.Add(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.snapshots[id] = r
		return nil
	})
}

// unshareSnapshot deletes a snapshot from the store. While that is down, only one that never got there can be deleted.
func (s *Server) unshareSnapshot(who *caller, id string) (wasShared bool, err error) {
	f := s.fleet
	if f == nil || f.storeID.Load() != nil && s.hasSnapshot(id) && !f.hasShared(id) && !f.isUp.Load() {
		return false, nil
	}
	found, err := f.readSnapshot(context.Background(), who.name, id)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	// One that cannot be read is deleted all the same, and a sweep finds its files.
	err = f.call(context.Background(), func(ctx context.Context) error { return f.bucket.Delete(ctx, snapshotsIn(who.name)+id) })
	if err != nil {
		return false, err
	}
	who.shared.snapshots.drop(id)
	f.discard(found.Files)
	return true, nil
}

// evictSnapshots drops unused copies of the snapshots that other servers took.
func (s *Server) evictSnapshots() {
	for _, r := range s.localSnapshots() {
		used, _ := s.fleet.snapshotUsed.LoadOrStore(r.ID, time.Now())
		if fleet.HomeOf(r.ID) != s.name && s.fleet.hasShared(r.ID) && time.Since(used.(time.Time)) > unusedCopy {
			_, _ = s.dropSnapshot(r.ID) // The next start clears what is left.
		}
	}
}
