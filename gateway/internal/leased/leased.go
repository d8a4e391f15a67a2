// Package leased ties a part of a request's memory lease to one buffer or body,
// so that it goes back as soon as that is free.
package leased

import (
	"context"
	"io"
	"net/http"
	"sync"

	"postern/gateway/internal/memory"
)

// Bytes counts what one holder has taken from the lease of a context. It is not
// safe for concurrent use.
type Bytes struct {
	ctx  context.Context
	use  memory.Use
	held int64
}

// NewBytes returns a count of zero.
func NewBytes(ctx context.Context, use memory.Use) *Bytes { return &Bytes{ctx: ctx, use: use} }

// Take waits for n more bytes, as [memory.Lease.Take] does.
func (b *Bytes) Take(n int64) error {
	if err := memory.From(b.ctx).Take(b.ctx, b.use, n); err != nil {
		return err
	}
	b.held += n
	return nil
}

// Release gives back all that was taken.
func (b *Bytes) Release() {
	memory.From(b.ctx).Give(b.use, b.held)
	b.held = 0
}

// ContextOf returns the context that carries the lease of a response's request.
func ContextOf(response *http.Response) context.Context {
	if response.Request == nil {
		return context.Background()
	}
	return response.Request.Context()
}

// NewBody returns a body that reads content, and whose Close closes original.
// Once it has ended, failed or been closed, it drops content and calls release.
// As net/http requires, Close may run during a Read; release never does.
func NewBody(content io.Reader, original io.Closer, release func()) io.ReadCloser {
	return &body{content: content, original: original, release: release}
}

type body struct {
	original io.Closer

	mu        sync.Mutex // guards what follows, and is not held while content is read
	content   io.Reader
	release   func()
	isReading bool
	err       error
}

func (b *body) Read(p []byte) (int, error) {
	content, err := b.startRead()
	if err != nil {
		return 0, err
	}
	n, err := content.Read(p)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.isReading = false
	b.settle(err)
	return n, err
}

func (b *body) startRead() (io.Reader, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isReading = b.err == nil
	return b.content, b.err
}

func (b *body) Close() error {
	b.mu.Lock()
	b.settle(http.ErrBodyReadAfterClose)
	b.mu.Unlock()
	return b.original.Close()
}

// settle keeps the first error, and releases after it unless a Read is running.
func (b *body) settle(err error) {
	if b.err == nil {
		b.err = err
	}
	if b.err != nil && !b.isReading && b.content != nil {
		b.release()
		b.content = nil
		b.release = nil
	}
}
