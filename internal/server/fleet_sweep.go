//go:build linux

package server

import (
	"context"
	"errors"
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
	for id, c := range f.claims.all() {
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
	if err := errors.Join(f.claims.unread(), snapshotsErr, templatesErr); err != nil {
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
	// No run is this long, and a server that still has the sandbox on its disk writes the claim again.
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

func readAllShelves[T any](ctx context.Context, f *fleetState, folder string) ([]T, error) {
	owners, err := f.bucket.Folders(ctx, folder)
	if err != nil {
		return nil, err
	}
	var all []T
	for _, owner := range owners {
		var found index[T]
		err := found.refresh(ctx, f, owner, func(ctx context.Context, id string) (value T, err error) {
			sealed, _, err := f.bucket.Read(ctx, path.Join(owner, id))
			if err != nil {
				return value, err
			}
			return unseal[T](f, path.Join(owner, id), sealed)
		})
		if err := errors.Join(err, found.unread()); err != nil {
			return nil, err
		}
		all = slices.AppendSeq(all, maps.Values(found.last()))
	}
	return all, nil
}
