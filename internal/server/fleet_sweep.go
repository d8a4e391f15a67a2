//go:build linux

package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"postern/internal/fleet/parcel"
	"postern/internal/fleet/store"
)

const (
	sweepInterval = time.Hour
	// The store keeps the mark of a deleted sandbox for keptDeleted, and says of a lost one that it was lost for keptLost.
	keptDeleted = time.Hour
	keptLost    = 7 * 24 * time.Hour
)

// keepSweeping first counts this server's stored sandboxes. Servers that start together then sweep at different times.
func (s *Server) keepSweeping(ctx context.Context) {
	for s.refreshClaims(ctx) != nil && ctx.Err() == nil {
		sleep(ctx, tendInterval)
	}
	sleep(ctx, rand.N(sweepInterval))
	repeat(ctx, sweepInterval, nil, func() {
		if err := s.sweepStore(ctx, time.Now()); err != nil && ctx.Err() == nil {
			s.notifier.Print("the store is not swept: " + err.Error())
		}
	})
}

// sweepStore removes what crashes and ended sandboxes have left. It removes no file unless it could read all that might name one.
func (s *Server) sweepStore(ctx context.Context, now time.Time) error {
	f := s.fleet
	if err := s.refreshClaims(ctx); err != nil {
		return err
	}
	var parcels []parcel.Parcel
	// A later refresh may read a claim that this one could not, and whose files are not in parcels.
	var claimsErr error
	for id, c := range f.claims.all() {
		claimsErr = cmp.Or(claimsErr, c.err)
		parcels = append(parcels, c.value.shelf.Files, c.value.shelf.Image)
		if err := s.sweepClaim(ctx, id, c, now); err != nil {
			return err
		}
	}
	for _, who := range s.keys {
		s.learnFromFleet(ctx, who)
	}
	s.evictSnapshots()
	// These are listed whole, since the fleet may have keys that this server lacks.
	snapshots, snapshotsErr := readAllShelves[shelf](ctx, f, "snapshots/")
	templates, templatesErr := readAllShelves[templateShelf](ctx, f, "templates/")
	if err := errors.Join(claimsErr, snapshotsErr, templatesErr); err != nil {
		return err
	}
	for _, snapshot := range snapshots {
		parcels = append(parcels, snapshot.Files, snapshot.Image)
	}
	for _, t := range templates {
		parcels = slices.AppendSeq(parcels, maps.Values(t.Builds))
	}
	return f.post.Sweep(ctx, parcels, now)
}

func (s *Server) sweepClaim(ctx context.Context, id string, c indexed[claim], now time.Time) error {
	f, age := s.fleet, now.Sub(c.Modified)
	switch {
	case c.value.State == store.Stored && c.value.shelf.Record.Moved != 0:
		return f.callForTaker(id)
	// A caller can extend a run without end.
	case c.value.State == store.Running && age > keptLost && f.mayBeRunning(ctx, c.value, now):
		return nil
	// A server that still has the sandbox on its disk writes the claim again.
	case c.value.State == store.Deleted && age > keptDeleted, c.value.State == store.Running && age > keptLost:
		present, err := f.bucket.Stat(ctx, c.Name)
		if err != nil || present.Version != c.Version {
			return nil //nolint:nilerr // Another server has swept it, or it is in use after all.
		}
		return f.bucket.Delete(ctx, c.Name)
	default:
		return nil
	}
}

// mayBeRunning is false once the process that wrote a claim has been replaced, or silent for long.
func (f *fleetState) mayBeRunning(ctx context.Context, c claim, now time.Time) bool {
	instance, _, err := f.bucket.Read(ctx, store.ServerFolder+c.Server)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	beat, err := f.bucket.Stat(ctx, store.ServerFolder+c.Server)
	return string(instance) == c.Instance && (err != nil || now.Sub(beat.Modified) < keptLost)
}

func readAllShelves[T any](ctx context.Context, f *fleetState, folder string) ([]T, error) {
	owners, err := f.bucket.Folders(ctx, folder)
	if err != nil {
		return nil, err
	}
	var all []T
	for _, owner := range owners {
		var found index[T]
		err := found.refresh(ctx, f, owner, func(ctx context.Context, id string) (T, error) {
			value, _, err := readSealed[T](ctx, f, path.Join(owner, id))
			return value, err
		})
		if err := errors.Join(err, found.unread()); err != nil {
			return nil, err
		}
		all = slices.AppendSeq(all, maps.Values(found.last()))
	}
	return all, nil
}
