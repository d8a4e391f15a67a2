package memory

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// A Pool is shared by the sandboxes of one process.
//
// Its last quarter is split evenly, so that a quiet sandbox always finds room.
// The rest goes to the busy ones, the one that holds least first.
type Pool struct {
	total int64

	// mu guards the pool, its budgets and their leases.
	mu      sync.Mutex
	held    int64
	members int64
	// waiting are the budgets with a queue.
	waiting map[*Budget]struct{}
}

// NewPool returns a pool of total bytes.
func NewPool(total int64) *Pool {
	return &Pool{total: total, waiting: map[*Budget]struct{}{}}
}

// Held returns how many bytes are leased now.
func (p *Pool) Held() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held
}

// common is the part that any sandbox may compete for.
func (p *Pool) common() int64 { return p.total / 4 * 3 }

func (p *Pool) hasRoom(b *Budget, use Use, n int64) bool {
	assured := p.total / 4 / max(p.members, 1)
	switch {
	case b.total+n <= assured:
		return p.held+n <= p.total
	case use == Work || use == Stream:
		return p.held+n <= p.common()
	}
	// New work stops earlier, which leaves room to finish what has begun.
	evenShare := p.total / 2 / int64(len(p.waiting)+1)
	return p.held+n <= p.total/8*5 && b.total <= max(evenShare, assured)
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
