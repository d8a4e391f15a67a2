package netconn

import (
	"net"
	"sync"
)

// A Bulk holds several TLS records, so that one system call moves them all.
type Bulk [256 << 10]byte

// MaxBulkFlows is how many of a sandbox's flows may hold such buffers. The others go record by record.
const MaxBulkFlows = 8

var bulks = sync.Pool{New: func() any { return new(Bulk) }}

// NewBulk returns one that holds old bytes.
func NewBulk() *Bulk { return bulks.Get().(*Bulk) }

// Release ends the use of b.
func (b *Bulk) Release() { bulks.Put(b) }

// A Gatherer passes writes on, or on request gathers them until Flush.
type Gatherer struct {
	mu     sync.Mutex
	on     bool
	buffer *Bulk
	used   int
}

// Gather turns gathering on or off. Flush follows the latter.
func (g *Gatherer) Gather(on bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.on = on
}

// Write writes p to conn, now or later.
func (g *Gatherer) Write(conn net.Conn, p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.on || g.used+len(p) > len(Bulk{}) {
		if err := g.flush(conn); err != nil {
			return 0, err
		}
	}
	if !g.on || len(p) > len(Bulk{}) {
		return conn.Write(p)
	}
	if g.buffer == nil {
		g.buffer = NewBulk()
	}
	g.used += copy(g.buffer[g.used:], p)
	return len(p), nil
}

// Flush writes what is gathered to conn.
func (g *Gatherer) Flush(conn net.Conn) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.flush(conn)
}

func (g *Gatherer) flush(conn net.Conn) error {
	if g.buffer == nil {
		return nil
	}
	_, err := conn.Write(g.buffer[:g.used])
	g.buffer.Release()
	g.buffer, g.used = nil, 0
	return err
}
