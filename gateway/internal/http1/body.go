package http1

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A body that the handler left unread is dropped up to this size and for this
// long. Past either, the connection ends.
const (
	maxUnread  = 256 << 10
	unreadWait = time.Second
)

// A body is a request's. Another goroutine may still read it when its handler returns.
type body struct {
	response *response
	// ended is set once source has given its last byte.
	ended atomic.Bool

	mu     sync.Mutex
	source io.Reader
	closed bool
	// failed is set after an error, from which the place in the stream is not known.
	failed bool
}

func (b *body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.ended.Load():
		return 0, io.EOF
	case b.closed:
		return 0, http.ErrBodyReadAfterClose
	}
	b.response.sendContinue()
	n, err := b.source.Read(p)
	b.failed = b.failed || err != nil && err != io.EOF
	if err == io.EOF && b.failed {
		return n, io.ErrUnexpectedEOF
	}
	if err == io.EOF {
		b.response.conn.enter(answering)
		b.ended.Store(true)
	}
	return n, err
}

// Close leaves the rest to the server.
func (b *body) Close() error { return nil }

// finish ends all reading, and reports whether the connection is at the body's end.
func (b *body) finish(mayDrain bool) bool {
	if b.ended.Load() {
		return true
	}
	c := b.response.conn
	deadline := longAgo
	if mayDrain {
		deadline = time.Now().Add(unreadWait)
	}
	// This also ends a read that another goroutine has begun.
	_ = c.SetReadDeadline(deadline)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	isAtEnd := b.ended.Load()
	if !isAtEnd && mayDrain && !b.failed {
		_, err := io.CopyN(io.Discard, b.source, maxUnread)
		isAtEnd = errors.Is(err, io.EOF)
	}
	_ = c.SetReadDeadline(time.Time{})
	return isAtEnd
}
