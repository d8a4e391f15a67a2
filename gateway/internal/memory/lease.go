package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrNoRoom is wrapped by every refusal. The whole error names the key to raise.
var ErrNoRoom = errors.New("there is no room in memory")

var errEnded = errors.New("the request has ended")

// patience ends the wait of a request that is under way, since others may be waiting for what it holds.
const patience = 5 * time.Minute

// A Lease is what one connection or request holds. It is safe for concurrent
// use. A nil lease has no limit.
type Lease struct {
	budget *Budget
	held   [uses]int64
	total  int64
	waits  int
	closed bool
	// whole is nil unless the lease is a part of another. Then only held and closed are kept here.
	whole *Lease
}

// NewLease returns a lease that holds nothing.
func (b *Budget) NewLease() *Lease { return &Lease{budget: b} }

// Take waits until n more bytes fit. It refuses what can never fit.
func (l *Lease) Take(ctx context.Context, use Use, n int64) error {
	if l == nil || n <= 0 {
		return nil
	}
	if l.whole != nil {
		return l.takeFromWhole(ctx, use, n)
	}
	b := l.budget
	l.PaceBytes(ctx, min(n, b.limit))
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if l.closed {
		return errEnded
	}
	if n > b.most()-l.total {
		return b.tooLarge()
	}
	c := claim{lease: l, use: use, size: n}
	if c.isNext() && b.grant(&c) {
		return nil
	}
	return l.wait(ctx, c)
}

func (c *claim) isNext() bool { return len(*c.queue()) == 0 || c.lease.held[c.use] > 0 }

// wait releases the pool's mutex while it waits.
func (l *Lease) wait(ctx context.Context, c claim) error {
	b := l.budget
	c.granted = make(chan struct{})
	queue := c.queue()
	b.enqueue(&c, queue)
	var impatience <-chan time.Time
	if !c.use.isForStarting() || l.held[Request] > 0 {
		impatience = time.After(patience)
	}
	l.waits++
	l.setSlotAside(&c)
	b.pool.mu.Unlock()
	var err error
	select {
	case <-c.granted:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-impatience:
		err = fmt.Errorf("%w: other requests held it for %s (limits.memory is %d)", ErrNoRoom, patience, b.limit)
	}
	b.pool.mu.Lock()
	l.waits--
	if at := slices.Index(*queue, &c); at >= 0 {
		*queue = slices.Delete(*queue, at, at+1)
		b.pool.wake()
		return err
	}
	if l.closed {
		l.giveAll()
		return errEnded
	}
	return nil
}

// setSlotAside gives back the buffers that a request has no use for until it is judged.
// Else a crowd of waiting requests could hold the very room that they wait for.
func (l *Lease) setSlotAside(c *claim) {
	if c.use != Header && c.use != Body || l.held[Request] == 0 {
		return
	}
	c.slot = l.held[Request]
	l.budget.charge(l, Request, -c.slot)
	l.budget.pool.wake()
}

func (b *Budget) tooLarge() error {
	if b.most() < b.limit/16*13 {
		return fmt.Errorf("%w: this needs more than the server's total allows (limits.total_memory is %d)", ErrNoRoom, b.pool.stated)
	}
	return fmt.Errorf("%w: this needs more than the sandbox may hold (limits.memory is %d)", ErrNoRoom, b.limit)
}

// TryTake takes n more bytes only if they fit now.
func (l *Lease) TryTake(use Use, n int64) bool {
	if l == nil || n <= 0 {
		return true
	}
	if l.whole != nil {
		return l.whole.TryTake(use, n) && l.notePart(use, n)
	}
	b := l.budget
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	c := claim{lease: l, use: use, size: n}
	return !l.closed && n <= b.most()-l.total && b.grant(&c)
}

// Give returns n bytes, or all that the lease holds for the use if that is less.
func (l *Lease) Give(use Use, n int64) {
	if l == nil || n <= 0 {
		return
	}
	b := l.budget
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	l.give(use, n)
	b.pool.wake()
}

func (l *Lease) give(use Use, n int64) {
	n = min(n, l.held[use])
	if l.whole == nil {
		l.budget.charge(l, use, -n)
		return
	}
	l.held[use] -= n
	l.whole.give(use, n)
}

// Held returns what the lease holds for a use.
func (l *Lease) Held(use Use) int64 {
	if l == nil {
		return 0
	}
	l.budget.pool.mu.Lock()
	defer l.budget.pool.mu.Unlock()
	return l.held[use]
}

// Close returns everything, and refuses all later claims.
func (l *Lease) Close() {
	if l == nil {
		return
	}
	l.budget.pool.mu.Lock()
	defer l.budget.pool.mu.Unlock()
	l.closed = true
	l.giveAll()
}

func (l *Lease) giveAll() {
	for use, n := range l.held {
		l.give(Use(use), n)
	}
	l.budget.pool.wake()
}

type leaseKey struct{}

// With returns a context that carries l to packages whose exported functions cannot name it.
func With(ctx context.Context, l *Lease) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

// From returns the lease that ctx carries, or nil.
func From(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}
