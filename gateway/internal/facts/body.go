package facts

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"postern/gateway/internal/memory"
)

var errReleased = errors.New("the request's body is no longer held")

// A Body holds what was read of a request's body, so that it can be judged and
// then sent. Only Release and the readers that Replay returns may be used while
// another method runs.
type Body struct {
	// ListsNested makes Facts list the nested fields of GraphQL too.
	ListsNested bool

	source        io.Reader
	length, limit int64

	// raw is what was read from source, and sourceErr is how source ended.
	raw        []byte
	sourceErr  error
	rawAccount account
	// decoded is set if raw had a Content-Encoding.
	decoded []byte
	work    account
	clock   clock

	// mu guards the two fields below. While there is a user, the buffers stay.
	mu       sync.Mutex
	users    int
	released bool
}

// NewBody returns a body of which nothing has been read. length is -1 if it is
// unknown. At most limit bytes are judged, before and after decompression.
func NewBody(source io.Reader, length, limit int64, lease *memory.Lease) *Body {
	if source == nil {
		source = http.NoBody
	}
	b := &Body{source: source, length: length, limit: limit}
	b.rawAccount = account{lease: lease, use: memory.Body, clock: &b.clock}
	b.work = account{lease: lease, use: memory.Work, clock: &b.clock}
	return b
}

// Whole returns the body as it was sent, if all of it was read. The bytes are
// valid until Release.
func (b *Body) Whole() ([]byte, bool) {
	if !b.acquire() {
		return nil, false
	}
	defer b.finish()
	if !errors.Is(b.sourceErr, io.EOF) {
		return nil, false
	}
	return b.raw, true
}

// Replay returns the whole body as it was sent, also after Facts has failed.
// After Release, the reader fails unless it has passed the bytes that were held.
func (b *Body) Replay() io.Reader {
	if !b.acquire() {
		return &replay{body: b, held: 1}
	}
	defer b.finish()
	return &replay{body: b, held: len(b.raw)}
}

// DropDecoded gives back the memory.Work that Facts took. Its results must not
// be used afterwards.
func (b *Body) DropDecoded() {
	if b.acquire() {
		defer b.finish()
		b.dropDecoded()
	}
}

func (b *Body) dropDecoded() {
	bytePool.free(&b.work, b.decoded)
	b.decoded = nil
	b.work.close()
}

// Release gives back all that the body holds. It never waits: a call that is
// still using the buffers gives them back when it ends.
func (b *Body) Release() {
	if !b.acquire() {
		return
	}
	defer b.finish()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
}

// acquire keeps the buffers until finish is called. It fails after Release.
func (b *Body) acquire() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.released {
		return false
	}
	b.users++
	return true
}

func (b *Body) finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.users--
	if b.released && b.users == 0 {
		b.dropDecoded()
		bytePool.free(&b.rawAccount, b.raw)
		b.raw = nil
	}
}

// readAll reads the rest of the body.
func (b *Body) readAll(ctx context.Context) error {
	if b.length > b.limit {
		return tooLarge(b.limit)
	}
	// One byte more leaves room for the read that finds the end.
	if size := int(b.length) + 1; size > cap(b.raw) && b.sourceErr == nil {
		var err error
		b.raw, err = bytePool.grow(ctx, &b.rawAccount, b.raw, size)
		if err != nil {
			return err
		}
	}
	for {
		err := b.readMore(ctx, int(b.limit)+1)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// readMore adds at most n bytes to raw.
func (b *Body) readMore(ctx context.Context, n int) error {
	switch {
	case int64(len(b.raw)) > b.limit:
		return tooLarge(b.limit)
	case b.sourceErr != nil:
		return b.sourceErr
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	var err error
	b.raw, err = makeRoom(ctx, &b.rawAccount, b.raw, b.limit)
	if err != nil {
		return err
	}
	room := b.raw[len(b.raw):cap(b.raw)]
	began := time.Now()
	n, b.sourceErr = b.source.Read(room[:min(n, len(room))])
	b.clock.excuse(began)
	b.raw = b.raw[:len(b.raw)+n]
	if int64(len(b.raw)) > b.limit {
		return tooLarge(b.limit)
	}
	return nil
}

// makeRoom grows a full buffer, to at most one byte more than limit.
func makeRoom(ctx context.Context, a *account, buffer []byte, limit int64) ([]byte, error) {
	if len(buffer) < cap(buffer) {
		return buffer, nil
	}
	size := int64(2 * len(buffer))
	if len(buffer) < largestPooled/8 {
		size *= 2
	}
	if size >= limit {
		size = limit + 1
	}
	return bytePool.grow(ctx, a, buffer, int(size))
}

// A prefixReader reads a body from its start, and takes no more from the source
// than it is asked for.
type prefixReader struct {
	ctx    context.Context
	body   *Body
	offset int
}

func (r *prefixReader) Read(p []byte) (int, error) {
	if r.offset == len(r.body.raw) {
		if err := r.body.readMore(r.ctx, len(p)); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.body.raw[r.offset:])
	r.offset += n
	return n, nil
}

// A replay reads the bytes that a body holds, and then the rest of its source.
type replay struct {
	body         *Body
	offset, held int
}

func (r *replay) Read(p []byte) (int, error) {
	b := r.body
	if r.offset == r.held {
		if b.sourceErr != nil {
			return 0, b.sourceErr
		}
		return b.source.Read(p)
	}
	if !b.acquire() {
		return 0, errReleased
	}
	defer b.finish()
	n := copy(p, b.raw[r.offset:r.held])
	r.offset += n
	return n, nil
}

// WriteTo saves a copy of the bytes that are held.
func (r *replay) WriteTo(w io.Writer) (int64, error) {
	held, err := r.writeHeld(w)
	if err != nil || errors.Is(r.body.sourceErr, io.EOF) {
		return int64(held), err
	}
	rest, err := io.Copy(w, struct{ io.Reader }{r})
	return int64(held) + rest, err
}

func (r *replay) writeHeld(w io.Writer) (int, error) {
	if r.offset == r.held {
		return 0, nil
	}
	if !r.body.acquire() {
		return 0, errReleased
	}
	defer r.body.finish()
	n, err := w.Write(r.body.raw[r.offset:r.held])
	r.offset += n
	return n, err
}
