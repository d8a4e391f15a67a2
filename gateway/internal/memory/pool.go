package memory

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Pool is shared by the sandboxes of one process.
//
// A quarter is split evenly, so that a quiet sandbox always finds room. Half goes
// to the busy ones, the one that holds least first. The rest lets them finish.
type Pool struct {
	// total can be leased. The rest of stated is for garbage, which the collector needs room for.
	total, stated int64

	pacer pacer

	// mu guards the pool, its budgets and their leases.
	mu        sync.Mutex
	held      int64
	members   int64
	overdrawn *Budget
	// waiting are the budgets with a queue.
	waiting map[*Budget]struct{}
}

// NewPool returns a pool that leases two thirds of so many bytes.
func NewPool(bytes int64) *Pool {
	p := &Pool{total: bytes / 3 * 2, stated: bytes, waiting: map[*Budget]struct{}{}}
	p.pacer.busy = map[*pace]time.Time{}
	p.pacer.quiet = map[*pace]time.Time{}
	return p
}

// Held returns how many bytes are leased now.
func (p *Pool) Held() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held
}

// assured is what any sandbox may hold, whatever the others do.
func (p *Pool) assured() int64 { return p.total / 4 / max(p.members, 1) }

// hasRoom reports whether the claim fits in its sandbox's assured part, or in the half that all compete for.
func (p *Pool) hasRoom(c *claim) bool {
	b := c.lease.budget
	if b.total+c.size <= p.assured() {
		return p.held+c.size <= p.total
	}
	evenShare := p.total / 2 / int64(len(p.waiting)+1)
	return p.held+c.size <= p.total/2 && (!c.isNewWork() || b.total <= max(evenShare, p.assured()))
}

// mayOverdraw lets one sandbox at a time finish its work, so that all cannot wait for each other.
func (p *Pool) mayOverdraw(c *claim) bool {
	b := c.lease.budget
	if c.use.isForStarting() || !c.use.isElastic() || p.held+c.size > p.total/16*15 {
		return false
	}
	if p.overdrawn != b {
		return p.overdrawn == nil
	}
	_, isWaiting := p.waiting[b]
	othersWait := len(p.waiting) > 1 || len(p.waiting) == 1 && !isWaiting
	return !c.isNewWork() || !othersWait
}

// settle ends b's overdraft once its large work is done.
func (p *Pool) settle(b *Budget) {
	if p.overdrawn == b && b.held[Body]+b.held[Work]+b.held[Stream] <= p.assured() {
		p.overdrawn = nil
	}
}

// wake grants what now fits.
func (p *Pool) wake() {
	if len(p.waiting) == 0 {
		return
	}
	byHolding := func(a, b *Budget) int { return cmp.Compare(a.total, b.total) }
	for _, b := range slices.SortedFunc(maps.Keys(p.waiting), byHolding) {
		b.wake()
	}
}
