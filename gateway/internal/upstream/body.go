package upstream

import (
	"io"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
)

// A Body is that of a response from an HTTP/1 origin. It gives its connection
// back at its end, and is for one goroutine.
type Body struct {
	// conn is no longer the body's once ended is set.
	conn   *originConn
	pool   *Pool
	lease  *memory.Lease
	detach func() bool
	upload *upload

	content          io.Reader
	isReusable       bool
	isRead, hasEnded bool
}

// BeforeWait has flush called whenever a read is about to wait for the origin.
func (b *Body) BeforeWait(flush func()) bool {
	if b.hasEnded || b.conn.socket.raw == nil {
		return b.hasEnded
	}
	b.conn.socket.beforeWait = flush
	return true
}

// ReadAhead moves the rest in bulk. The caller has leased one [netconn.Bulk] for it.
func (b *Body) ReadAhead() {
	if !b.hasEnded {
		b.conn.socket.buffer = netconn.NewBulk()
	}
}

func (b *Body) Read(p []byte) (int, error) {
	switch {
	case b.isRead:
		return 0, io.EOF
	case b.hasEnded:
		return 0, io.ErrUnexpectedEOF
	}
	n, err := b.content.Read(p)
	b.isRead = err == io.EOF
	// The guest's next request may come as soon as it has these bytes.
	if b.isRead && b.upload.isDone() {
		b.Close()
	}
	return n, err
}

// Close keeps the connection if both the request and the response are whole.
func (b *Body) Close() error {
	if !b.hasEnded {
		b.end(b.isRead && b.isReusable && b.upload.succeeded(uploadWait))
	}
	return nil
}

func (b *Body) end(isReusable bool) {
	b.hasEnded = true
	b.upload.answer(false)
	isClean := b.conn.socket.reset()
	isOpen := b.detach()
	if !isOpen || !isClean || !isReusable || !b.pool.idle.put(b.conn) {
		b.conn.socket.Close()
	}
}
