package upstream

import (
	"slices"
	"sync"
	"time"
)

// idleConns are the direct connections that wait for a request.
type idleConns struct {
	mu sync.Mutex
	// all has the most recently used last.
	all []*originConn
	// indirect are the origins that only the transport can reach.
	indirect map[origin]bool
	sweeper  *time.Timer
	closed   bool
}

// take returns nil if no connection to o is fit for use.
func (i *idleConns) take(o origin) *originConn {
	for {
		c := i.pop(o)
		if c == nil || c.isQuiet() {
			return c
		}
		c.socket.Close()
	}
}

func (i *idleConns) pop(o origin) *originConn {
	i.mu.Lock()
	defer i.mu.Unlock()
	for at, c := range slices.Backward(i.all) {
		if c.origin == o {
			i.all = slices.Delete(i.all, at, at+1)
			return c
		}
	}
	return nil
}

// put reports whether c is kept. The oldest makes room for it.
func (i *idleConns) put(c *originConn) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.closed {
		return false
	}
	if len(i.all) == maxIdle {
		i.drop(1)
	}
	c.idleSince = time.Now()
	i.all = append(i.all, c)
	if i.sweeper == nil {
		i.sweeper = time.AfterFunc(idleTimeout, i.sweep)
	}
	return true
}

func (i *idleConns) sweep() {
	i.mu.Lock()
	defer i.mu.Unlock()
	for len(i.all) > 0 && time.Since(i.all[0].idleSince) >= idleTimeout {
		i.drop(1)
	}
	i.sweeper = nil
	if len(i.all) > 0 {
		i.sweeper = time.AfterFunc(idleTimeout-time.Since(i.all[0].idleSince), i.sweep)
	}
}

// drop closes the n oldest. It needs mu.
func (i *idleConns) drop(n int) {
	for _, c := range i.all[:n] {
		c.socket.Close()
	}
	i.all = slices.Delete(i.all, 0, n)
}

func (i *idleConns) closeAll() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.closed = true
	if i.sweeper != nil {
		i.sweeper.Stop()
	}
	i.drop(len(i.all))
}

func (i *idleConns) isIndirect(o origin) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.indirect[o]
}

func (i *idleConns) setIndirect(o origin) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.indirect == nil || len(i.indirect) >= cachedRoutes {
		i.indirect = map[origin]bool{}
	}
	i.indirect[o] = true
}
