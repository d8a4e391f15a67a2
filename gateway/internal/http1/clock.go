package http1

import (
	"errors"
	"os"
	"sync"
	"time"

	"postern/gateway/internal/netconn"
)

// A phase is what a connection waits for.
type phase int

const (
	idle phase = iota
	readingHeader
	// busy is a wait for memory, or a handler that has not read its body yet.
	busy
	// answering is a handler that will read no more, so that only a close or the next request can arrive.
	answering
)

var longAgo = time.Unix(1, 0)

// A clock is the part of a connection that the server's sweeper shares.
type clock struct {
	mu    sync.Mutex
	phase phase
	// ticks counts the sweeps since the phase began.
	ticks int
	// watched is closed when the goroutine that waits for the client to leave has ended. It is nil if there is none.
	watched chan struct{}
}

// enter begins a phase. Afterwards no other goroutine reads from the connection.
func (c *conn) enter(next phase) {
	c.clock.mu.Lock()
	c.clock.phase = next
	c.clock.ticks = 0
	watched := c.clock.watched
	c.clock.watched = nil
	c.clock.mu.Unlock()
	if watched != nil {
		_ = c.SetReadDeadline(longAgo) // On a closed connection the read has ended anyway.
		<-watched
		_ = c.SetReadDeadline(time.Time{})
	}
}

// pause stops the clock until resume is called.
func (c *conn) pause() (resume func()) {
	c.clock.mu.Lock()
	defer c.clock.mu.Unlock()
	phase, ticks := c.clock.phase, c.clock.ticks
	c.clock.phase = busy
	return func() {
		c.clock.mu.Lock()
		defer c.clock.mu.Unlock()
		c.clock.phase = phase
		c.clock.ticks = ticks
	}
}

func (c *conn) age() {
	c.clock.mu.Lock()
	defer c.clock.mu.Unlock()
	c.clock.ticks++
	waited := time.Duration(c.clock.ticks-1) * tick
	switch phase := c.clock.phase; {
	case phase == idle && waited >= IdleTimeout, phase == readingHeader && waited >= HeaderTimeout:
		_ = c.SetReadDeadline(longAgo)
	case phase == busy && c.clock.ticks%ticksPerPoll == 0 && netconn.WasReset(c.Conn):
		// Nothing is reading, as when a body waits for memory or for its origin.
		c.cancel()
	case phase == answering && waited > 0 && c.clock.watched == nil:
		c.clock.watched = make(chan struct{})
		go c.watch(c.clock.watched)
	}
}

func (c *conn) endIfIdle() {
	c.clock.mu.Lock()
	defer c.clock.mu.Unlock()
	if c.clock.phase == idle && c.clock.ticks > 1 {
		_ = c.SetReadDeadline(longAgo)
	}
}

// watch ends the connection's context if the client closes its side.
func (c *conn) watch(done chan struct{}) {
	defer close(done)
	_, err := c.in.Peek(1)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cancel()
	}
}
