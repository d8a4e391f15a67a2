// Package http1 serves an HTTP/1 connection in one goroutine. net/http's parsers
// read every byte. Unlike [http.Server], it starts no goroutine and sets no timer
// for a request that is answered quickly.
package http1

import (
	"sync"
	"time"

	"postern/gateway/internal/memory"
)

const (
	// HeaderTimeout is how long a request's header may take.
	HeaderTimeout = time.Minute
	// IdleTimeout is how long a connection may wait for its next request.
	IdleTimeout = 5 * time.Minute

	// tick is how often the open connections are looked at.
	tick = 250 * time.Millisecond
	// ticksPerPoll spaces out the system call that asks whether a client is gone.
	ticksPerPoll = 8
)

// A Server keeps the time for its connections. It has no timeout on a body or a
// response: a stream may be silent for as long as it likes.
type Server struct {
	MaxHeaderBytes int64
	// Budget gives each request a lease, which its context carries.
	Budget *memory.Budget

	mu    sync.Mutex
	conns map[*conn]struct{}
	// sweeper is nil while there is no connection.
	sweeper *time.Timer
}

func (s *Server) add(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		s.conns = map[*conn]struct{}{}
	}
	s.conns[c] = struct{}{}
	if s.sweeper == nil {
		s.sweeper = time.AfterFunc(tick, s.sweep)
	}
}

func (s *Server) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *Server) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.age()
	}
	if len(s.conns) == 0 {
		s.sweeper = nil
		return
	}
	s.sweeper.Reset(tick)
}

// CloseIdle ends the connections that have been waiting for a request, to make room for others.
func (s *Server) CloseIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.endIfIdle()
	}
}
