//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/internal/fleet/store"
)

const (
	// movingFolder has an empty object for each sandbox that a drain has stored, so that servers need not list all claims.
	movingFolder = "moving/"
	// movesAtOnce is how many of those a server resumes side by side.
	movesAtOnce = 4
)

func (f *fleetState) callForTaker(id string) error {
	return f.call(context.Background(), func(ctx context.Context) error { return f.bucket.Put(ctx, movingFolder+id, strings.NewReader("")) })
}

// resumeMoved takes up the sandboxes that a drain has left in the store. Each server goes through them in its own order.
func (s *Server) resumeMoved() {
	f := s.fleet
	var waiting []store.Object
	_ = f.call(f.life, func(ctx context.Context) (err error) { // Then none is waiting, for now.
		waiting, err = f.bucket.List(ctx, movingFolder, "")
		return err
	})
	mathrand.Shuffle(len(waiting), func(i, j int) { waiting[i], waiting[j] = waiting[j], waiting[i] })
	failedAt := make([]time.Time, len(waiting))
	var resuming errgroup.Group
	resuming.SetLimit(movesAtOnce)
	for i, object := range waiting {
		id := path.Base(object.Name)
		if time.Since(f.failedMoves[id]) < retryPeriod {
			failedAt[i] = f.failedMoves[id]
			continue
		}
		resuming.Go(func() error {
			if s.draining.Load() || s.running.used.Load() >= s.running.limit {
				return nil
			}
			if err := s.resumeOneMoved(id); err != nil {
				failedAt[i] = time.Now()
				s.notifier.Print(fmt.Sprintf("sandbox %s cannot go on here: %v", id, err))
			}
			return nil
		})
	}
	_ = resuming.Wait() // None fails.
	f.failedMoves = map[string]time.Time{}
	for i, object := range waiting {
		f.failedMoves[path.Base(object.Name)] = failedAt[i]
	}
}

func (s *Server) resumeOneMoved(id string) error {
	f := s.fleet
	b, err := s.lookUp(f.life, id, nil)
	if err == nil && b.record.Load().Moved != 0 {
		_, err = s.resumeByItself(f.life, b)
	}
	needsNoTaker := errors.Is(err, errGone) || errors.As(err, new(misdirected)) || errors.As(err, new(lost))
	if err != nil && !needsNoTaker || errors.As(err, new(elsewhere)) {
		return err
	}
	if err := f.call(f.life, func(ctx context.Context) error { return f.bucket.Delete(ctx, movingFolder+id) }); err != nil {
		return err
	}
	// Its new server may be draining already, and that call for a taker has just been deleted.
	if c, err := f.readClaim(f.life, id); err == nil && c.State == store.Stored && c.shelf.Record.Moved != 0 {
		return f.callForTaker(id)
	}
	return nil
}
