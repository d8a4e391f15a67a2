package auditlog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"postern/audit"
	"postern/internal/auditlog/trail"
	"postern/internal/dirs"
	"postern/internal/fleet/store"
)

// This file alone knows that a log's address is either a folder or the URL of a fleet's store.

const (
	// refreshInterval is how often a query that follows a store asks it for more.
	refreshInterval = time.Second
	// abandonedAfter is far above the time between making a folder and locking it.
	abandonedAfter = time.Minute
)

// IsStore reports whether a log's address is that of a fleet's store.
func IsStore(address string) bool { return store.IsURL(address) }

func cacheFolder(name string) (string, error) {
	cache, err := dirs.Cache()
	return filepath.Join(cache, "audit", name), err
}

func cacheOf(address string) (string, error) {
	return cacheFolder(fmt.Sprintf("store-%.8x", sha256.Sum256([]byte(address))))
}

// FolderOf returns where a log's streams and policies are. For a store that is a cache, which each [Query] of the store brings up to date.
func FolderOf(address string) string {
	if !IsStore(address) {
		return address
	}
	cache, _ := cacheOf(address) // A query fails with that error first.
	return trail.RecordsIn(cache)
}

// refresher brings the folder of q's log up to date, and returns how to do that again.
func (q Query) refresher(ctx context.Context) (refresh func() error, err error) {
	if !IsStore(q.Dir) {
		return func() error { return nil }, nil
	}
	bucket, err := store.Open(q.Dir)
	if err != nil {
		return nil, err
	}
	dir, err := cacheOf(q.Dir)
	if err != nil {
		return nil, err
	}
	cache := trail.NewCache(bucket, dir)
	var updated time.Time
	update := func() (failure, damage error) {
		faults, failure := cache.Update(ctx)
		updated = time.Now()
		for _, fault := range faults {
			if q.Damaged == nil {
				return failure, errors.New(fault.String())
			}
			q.Damaged(errors.New(fault.String()))
		}
		return failure, nil
	}
	failure, damage := update()
	if q.Follow && errors.Is(failure, trail.ErrNoTrail) {
		failure = nil
	}
	wasDown := false
	return func() error {
		if time.Since(updated) < refreshInterval {
			return nil
		}
		failure, damage := update()
		if (failure != nil) != wasDown && q.Outage != nil && ctx.Err() == nil {
			q.Outage(failure)
		}
		wasDown = failure != nil
		return damage
	}, errors.Join(failure, damage)
}

// Evidence is a log that is about to be verified. For a store it is a fresh copy, since a cache proves nothing.
type Evidence struct {
	// Dir has the streams and policies.
	Dir string
	// Verify is [audit.Verify] for the whole log.
	Verify func(context.Context, audit.VerifyOptions) (*audit.Report, error)
	Close  func()
}

// OpenEvidence returns evidence that must be closed.
func OpenEvidence(ctx context.Context, address string) (Evidence, error) {
	if !IsStore(address) {
		verify := func(ctx context.Context, options audit.VerifyOptions) (*audit.Report, error) {
			return audit.Verify(ctx, address, options)
		}
		return Evidence{Dir: address, Verify: verify, Close: func() {}}, nil
	}
	bucket, err := store.Open(address)
	if err != nil {
		return Evidence{}, err
	}
	dir, remove, err := scratchFolder()
	if err != nil {
		return Evidence{}, err
	}
	fetched, err := trail.Fetch(ctx, bucket, dir)
	if err != nil {
		remove()
		return Evidence{}, err
	}
	return Evidence{Dir: fetched.Dir(), Verify: fetched.Verify, Close: remove}, nil
}

// scratchFolder also removes those that interrupted commands have left, which are not locked.
func scratchFolder() (dir string, remove func(), err error) {
	parent, err := cacheFolder("verify")
	if err != nil {
		return "", nil, err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", nil, err
	}
	earlier, _ := os.ReadDir(parent) // Then they stay.
	for _, entry := range earlier {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			if remove, err := lockFolder(filepath.Join(parent, entry.Name())); err == nil {
				remove()
			}
		}
	}
	dir, err = os.MkdirTemp(parent, "")
	if err != nil {
		return "", nil, err
	}
	remove, err = lockFolder(dir)
	return dir, remove, err
}

func lockFolder(dir string) (remove func(), err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		folder.Close()
		return nil, err
	}
	return func() {
		os.RemoveAll(dir)
		folder.Close()
	}, nil
}

// Heads returns the newest signed line of a folder's ledger, or that of each trail in a store.
func Heads(ctx context.Context, address string) ([][]byte, error) {
	if !IsStore(address) {
		head, err := audit.Head(address)
		return [][]byte{head}, err
	}
	bucket, err := store.Open(address)
	if err != nil {
		return nil, err
	}
	return trail.Heads(ctx, bucket)
}
