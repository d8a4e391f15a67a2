package gateway

import (
	"sync"
	"time"
)

const (
	// crowd is the number of connections and requests at which a sandbox has to take turns.
	crowd = 96
	// A turn that lasts longer is waiting for a peer, and so goes to the next.
	longestTurn = 2 * time.Millisecond
)

// About how much of a core the work takes that leases no memory.
const (
	timePerAccept    = 50 * time.Microsecond
	timePerHandshake = 500 * time.Microsecond
	timePerQuery     = 50 * time.Microsecond
	timePerRead      = 10 * time.Microsecond
	// Any byte from the guest may be one of a header, which is the slowest to read.
	timePerByteRead = 8 * time.Nanosecond
)

// throttle lets a crowd start one request or handshake for each core at a time. Go's
// scheduler would otherwise put another sandbox's one request behind all of them.
func (g *Gateway) throttle() (end func()) {
	if len(g.connections)+len(g.requests) < crowd {
		return func() {}
	}
	select {
	case g.turns <- struct{}{}:
	case <-g.life.Done():
		return func() {}
	}
	release := sync.OnceFunc(g.turns.release)
	timer := time.AfterFunc(longestTurn, release)
	return func() {
		timer.Stop()
		release()
	}
}
