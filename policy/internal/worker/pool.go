package worker

import (
	"slices"
	"sync"
	"time"
)

// All children together hold at most maxBusy times MaxMemory, and maxIdleBytes.
const (
	maxBusy = 8
	// maxStarting keeps new workers, of which anyone can ask for many, from holding up the others.
	maxStarting  = 2
	maxIdleBytes = 1 << 30
	idleTimeout  = time.Minute
)

var (
	busy     = make(chan struct{}, maxBusy)
	starting = make(chan struct{}, maxStarting)
	idle     = &idlePool{limit: maxIdleBytes, timeout: idleTimeout}
)

// An idlePool owns the children that have no request. It stops the oldest to stay within its limit.
type idlePool struct {
	limit   int64
	timeout time.Duration

	mu       sync.Mutex
	children []idleChild
	bytes    int64
}

type idleChild struct {
	*process
	expiry *time.Timer
}

func (p *idlePool) add(child *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	expiry := time.AfterFunc(p.timeout, func() {
		if p.remove(child) {
			child.stop()
		}
	})
	p.children = append(p.children, idleChild{child, expiry})
	p.bytes += child.bytes
	for p.bytes > p.limit {
		p.removeAt(0).stop()
	}
}

// remove reports whether the child was there, and so is now the caller's.
func (p *idlePool) remove(child *process) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.children, func(other idleChild) bool { return other.process == child })
	if i >= 0 {
		p.removeAt(i)
	}
	return i >= 0
}

func (p *idlePool) removeAt(i int) *process {
	child := p.children[i]
	child.expiry.Stop()
	p.children = slices.Delete(p.children, i, i+1)
	p.bytes -= child.bytes
	return child.process
}
