package memory

import (
	"math"
	"slices"
)

// A Budget is what one sandbox may hold.
type Budget struct {
	pool  *Pool
	limit int64
	// isShared is false if the pool is the budget's own.
	isShared bool
	pace     pace

	total int64
	held  [uses]int64
	// overdrawn is the one lease that may pass a use's share, so that leases
	// which grow side by side cannot all wait for each other.
	overdrawn [uses]*Lease
	// queues has one for each use's large claims, and one for its small ones.
	queues [2 * uses][]*claim
}

// A claim is a wish for bytes.
type claim struct {
	lease   *Lease
	use     Use
	size    int64
	granted chan struct{}
	// slot is what the lease held for its Request, and gets again with the claim.
	slot int64
}

// NewBudget returns a budget of limit bytes. pool may be nil.
func NewBudget(limit int64, pool *Pool) *Budget {
	isShared := pool != nil
	if !isShared {
		pool = NewPool(math.MaxInt64 / 2)
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.members++
	return &Budget{pool: pool, limit: limit, isShared: isShared}
}

// Close gives up the budget's part of its pool. Call it once.
func (b *Budget) Close() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.pool.members--
	b.pool.wake()
}

// Held returns how many bytes are leased now.
func (b *Budget) Held() int64 {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.total
}

// ceiling leaves the last eighth to ordinary requests, and half of that to those under way.
func (b *Budget) ceiling(c *claim) int64 {
	switch {
	case c.use >= Header && !c.isSmall():
		return b.limit / 16 * 14
	case c.use.isForStarting():
		return b.limit / 16 * 15
	}
	return b.limit
}

// most is the largest lease that can fit, beside a few connections.
func (b *Budget) most() int64 { return min(b.limit/16*13, b.pool.total/16*7) }

func (b *Budget) share(use Use) int64 { return b.limit / 16 * sixteenths[use] }

func (c *claim) isSmall() bool { return c.lease.held[c.use]+c.size <= small[c.use] }

// isNewWork is false of a claim that a request needs in order to finish.
func (c *claim) isNewWork() bool {
	return c.use.isForStarting() || c.use == Body && c.lease.held[Body] == 0
}

func (c *claim) queue() *[]*claim {
	if c.isSmall() {
		return &c.lease.budget.queues[uses+c.use]
	}
	return &c.lease.budget.queues[c.use]
}

// grant takes the claim's bytes if they fit.
func (b *Budget) grant(c *claim) bool {
	passesShare := !c.isSmall() && b.held[c.use]+c.size > b.share(c.use)
	if b.total+c.size+c.slot > b.ceiling(c) || passesShare && !b.mayOverdraw(c) {
		return false
	}
	if !b.pool.hasRoom(c) {
		if !b.pool.mayOverdraw(c) {
			return false
		}
		b.pool.overdrawn = b
	}
	if passesShare {
		b.overdrawn[c.use] = c.lease
	}
	b.charge(c.lease, c.use, c.size)
	b.charge(c.lease, Request, c.slot)
	return true
}

func (b *Budget) mayOverdraw(c *claim) bool {
	if holder := b.overdrawn[c.use]; holder != nil {
		return holder == c.lease
	}
	// A body that has not begun can wait until it is all but alone.
	isNewBody := c.use == Body && c.isNewWork()
	return c.use.isElastic() && (!isNewBody || b.held[Body] <= b.share(Body)/4)
}

// charge adds n, which may be negative.
func (b *Budget) charge(l *Lease, use Use, n int64) {
	l.held[use] += n
	l.total += n
	b.held[use] += n
	b.total += n
	b.pool.held += n
	if n < 0 && b.overdrawn[use] == l && (l.held[use] == 0 || b.held[use] <= b.share(use)) {
		b.overdrawn[use] = nil
	}
	if n < 0 {
		b.pool.settle(b)
	}
}

// enqueue puts a lease that is growing ahead of those that have not begun.
func (b *Budget) enqueue(c *claim, queue *[]*claim) {
	if c.lease.held[c.use] > 0 {
		*queue = slices.Insert(*queue, 0, c)
	} else {
		*queue = append(*queue, c)
	}
	b.pool.waiting[b] = struct{}{}
}

// wake serves each queue in order, the later uses first.
func (b *Budget) wake() {
	isWaiting := false
	for i := range slices.Backward(b.queues[:]) {
		b.queues[i] = b.serve(b.queues[i])
		isWaiting = isWaiting || len(b.queues[i]) > 0
	}
	if !isWaiting {
		delete(b.pool.waiting, b)
	}
}

func (b *Budget) serve(queue []*claim) []*claim {
	if len(queue) == 0 {
		return nil
	}
	// All others may be waiting for the overdrawn lease to finish.
	if holder := b.overdrawn[queue[0].use]; holder != nil && holder.waits > 0 {
		if at := slices.IndexFunc(queue, func(c *claim) bool { return c.lease == holder }); at > 0 {
			queue[0], queue[at] = queue[at], queue[0]
		}
	}
	for len(queue) > 0 && b.grant(queue[0]) {
		close(queue[0].granted)
		queue[0] = nil
		queue = queue[1:]
	}
	return queue
}
