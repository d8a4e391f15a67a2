package netconn

import "sync"

// BulkSize is that of a buffer which holds several TLS records, so that one system call moves them all.
const BulkSize = 256 << 10

// A Bulk is such a buffer.
type Bulk [BulkSize]byte

var bulks = sync.Pool{New: func() any { return new(Bulk) }}

// NewBulk returns one that holds old bytes.
func NewBulk() *Bulk { return bulks.Get().(*Bulk) }

// Release ends the use of b.
func (b *Bulk) Release() { bulks.Put(b) }

// A gatherer holds writes back, so that they leave together.
type gatherer struct {
	mu sync.Mutex
	// buffer is nil unless writes are gathered.
	buffer *Bulk
	used   int
}

// Gather holds writes back until Flush, in a [Bulk]. StopGathering must follow.
func (c *Conn) Gather() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.buffer = NewBulk()
}

// StopGathering writes what is gathered, and lets later writes pass at once.
func (c *Conn) StopGathering() error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	err := c.flush()
	c.out.buffer.Release()
	c.out.buffer = nil
	return err
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if c.out.used+len(p) > BulkSize {
		if err := c.flush(); err != nil {
			return 0, err
		}
	}
	if c.out.buffer == nil || len(p) > BulkSize {
		return c.Conn.Write(p)
	}
	c.out.used += copy(c.out.buffer[c.out.used:], p)
	return len(p), nil
}

// Flush writes what is gathered.
func (c *Conn) Flush() error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.flush()
}

func (c *Conn) flush() error {
	if c.out.used == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.out.buffer[:c.out.used])
	c.out.used = 0
	return err
}
