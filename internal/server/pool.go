//go:build linux

package server

import (
	"context"
	"sync/atomic"
	"time"

	"postern/internal/config"
	"postern/internal/sandbox"
)

const (

	// A refill waits for a lull, so that it does not slow the sandbox that was just handed out.
	refillPause = 100 * time.Millisecond
	retryPause  = 5 * time.Second
)

// A profile has a pool of guests that are booted and trust their own CA, but have no log or gateway yet.
type profile struct {
	*sandbox.Profile
	name   string
	warm   chan *sandbox.Guest
	taken  chan struct{}
	filled atomic.Bool
}

func newProfile(ctx context.Context, name string, options config.Options, shared sandbox.Host) (*profile, error) {
	// A config file may be shared with `postern run`.
	options.Audit.Report, options.Task.Setup = "", ""
	loaded, err := sandbox.Load(ctx, options, shared)
	if err != nil {
		return nil, err
	}
	// A missing secret stops the start, and not the first create.
	if _, err := loaded.NewGuest(ctx, "check", nil); err != nil {
		return nil, err
	}
	p := &profile{Profile: loaded, name: name, warm: make(chan *sandbox.Guest, options.Machine.Pool), taken: make(chan struct{}, 1)}
	p.filled.Store(cap(p.warm) == 0)
	return p, nil
}

// boot takes the profile's image unless disk is set. No disk makes a guest larger than the profile's own.
func (p *profile) boot(ctx context.Context, id string, disk *sandbox.Disk, from *sandbox.State) (*sandbox.Guest, error) {
	guest, err := p.NewGuest(ctx, id, from)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { guest.Stop(sandbox.Failure(ctx.Err())) })()
	if disk != nil {
		disk.Size = disk.Size.Within(p.Size())
		guest.UseDisk(*disk)
	}
	if err := guest.Boot(true); err != nil {
		guest.Discard()
		return nil, err
	}
	return guest, nil
}

// take returns a guest from the pool, or else boots one.
func (p *profile) take(ctx context.Context, newID func() string) (*sandbox.Guest, error) {
	for {
		select {
		case guest := <-p.warm:
			select {
			case p.taken <- struct{}{}:
			default:
			}
			if guest.Machine().Err() == nil && guest.Machine().CheckDisks() == nil {
				return guest, nil
			}
			guest.Discard()
		default:
			return p.boot(ctx, newID(), nil, nil)
		}
	}
}

func (p *profile) keepWarm(ctx context.Context, newID func() string) {
	for ctx.Err() == nil {
		if len(p.warm) == cap(p.warm) {
			p.filled.Store(true)
			select {
			case <-p.taken:
				sleep(ctx, refillPause)
			case <-ctx.Done():
			}
		} else if guest, err := p.boot(ctx, newID(), nil, nil); err == nil {
			guest.Machine().WarmUp()
			p.warm <- guest
		} else if ctx.Err() == nil {
			p.Notifier.Print("the pool of profile " + p.name + " cannot be filled: " + err.Error())
			sleep(ctx, retryPause)
		}
	}
	for {
		select {
		case guest := <-p.warm:
			guest.Discard()
		default:
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
