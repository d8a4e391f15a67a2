//go:build linux

package server

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/internal/fleet/store"
)

const (
	// storeCalls is how many small calls one piece of work makes side by side.
	storeCalls   = 16
	indexTimeout = 5 * time.Minute
)

// An index remembers one folder of the store, so that only what has changed is read again.
type index[T any] struct {
	// mu makes refreshes and changes take turns. Readers need only entries.
	mu      sync.Mutex
	entries atomic.Pointer[map[string]indexed[T]]
}

type indexed[T any] struct {
	store.Object
	value T
	// err says why value is unset.
	err error
}

func (x *index[T]) all() map[string]indexed[T] {
	if entries := x.entries.Load(); entries != nil {
		return *entries
	}
	return nil
}

// last returns what the last refresh could read, by the last part of each name.
func (x *index[T]) last() map[string]T {
	values := map[string]T{}
	for name, entry := range x.all() {
		if entry.err == nil {
			values[name] = entry.value
		}
	}
	return values
}

// refresh fails only if the folder cannot be listed. read gets the last part of an object's name.
func (x *index[T]) refresh(ctx context.Context, f *fleetState, folder string, read func(context.Context, string) (T, error)) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !f.isUp.Load() {
		return errStoreDown
	}
	ctx, cancel := f.whileUp(ctx, indexTimeout)
	defer cancel()
	objects, err := f.bucket.List(ctx, folder, "")
	if err != nil {
		return err
	}
	before, entries := x.all(), make([]indexed[T], len(objects))
	var reading errgroup.Group
	reading.SetLimit(storeCalls)
	for i, object := range objects {
		name := path.Base(object.Name)
		entries[i] = before[name]
		if entries[i].Version != object.Version || entries[i].err != nil {
			reading.Go(func() error {
				value, err := read(ctx, name)
				entries[i] = indexed[T]{object, value, err}
				return ctx.Err()
			})
		}
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	after := map[string]indexed[T]{}
	for _, entry := range entries {
		if !errors.Is(entry.err, fs.ErrNotExist) {
			after[path.Base(entry.Name)] = entry
		}
	}
	x.entries.Store(&after)
	return nil
}

// drop is for an object that this server has deleted.
func (x *index[T]) drop(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	after := maps.Clone(x.all())
	delete(after, name)
	x.entries.Store(&after)
}

// unread returns why some object could not be read, or nil.
func (x *index[T]) unread() error {
	for _, entry := range x.all() {
		if entry.err != nil {
			return entry.err
		}
	}
	return nil
}
