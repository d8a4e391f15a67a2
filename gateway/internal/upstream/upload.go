package upstream

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
)

const (
	writerSize = 16 << 10
	// uploadCost is that of a goroutine which writes a body.
	uploadCost = writerSize + 32<<10
	// A body at hand up to this size fits in the socket's buffer, so writing it never waits for the origin.
	maxInlineBody = 8 << 10

	continueWait = time.Second
	// An origin may answer an instant before the goroutine that wrote the request says that it is done.
	uploadWait = 50 * time.Millisecond
)

var (
	writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writerSize) }}

	errBodyUnwanted = errors.New("the origin did not want the request's body")
)

// An upload is a request that is being written in a goroutine of its own. Its methods take nil.
type upload struct {
	done chan struct{}
	// err may be read once done is closed.
	err error
	// wanted tells a request that expects "100 Continue" whether to send its body.
	wanted chan bool
}

// send writes the request, or starts to.
func (b *Body) send(trip Trip) error {
	r := trip.Request
	if err := context.Cause(r.Context()); err != nil {
		return err
	}
	expectsContinue := r.Body != nil && strings.EqualFold(r.Header.Get("Expect"), "100-continue")
	isAtHand := trip.IsBodyAtHand && !expectsContinue
	if r.Body == nil || isAtHand && 0 < r.ContentLength && r.ContentLength <= maxInlineBody {
		return b.write(r, isAtHand)
	}
	if err := b.lease.Take(r.Context(), memory.Stream, uploadCost); err != nil {
		return err
	}
	u := &upload{done: make(chan struct{}), wanted: make(chan bool, 1)}
	if expectsContinue {
		r.Body = &awaitedBody{ReadCloser: r.Body, wanted: u.wanted}
	}
	b.upload = u
	go func() {
		u.err = b.write(r, isAtHand)
		close(u.done)
		// After a failure of the socket, an answer may still be there to read.
		if u.err != nil && !b.conn.socket.writeFailed.Load() && !isUnwanted(r) {
			b.conn.socket.Close()
		}
	}()
	return nil
}

func (b *Body) write(r *http.Request, isAtHand bool) (err error) {
	if isAtHand && b.lease.TryTake(memory.Optional, netconn.BulkSize) {
		defer b.lease.Give(memory.Optional, netconn.BulkSize)
		b.conn.socket.Gather()
		defer func() {
			if unsent := b.conn.socket.StopGathering(); unsent != nil {
				b.conn.socket.writeFailed.Store(true)
				err = cmp.Or(err, unsent)
			}
		}()
	}
	writer := writers.Get().(*bufio.Writer)
	defer writers.Put(writer)
	defer writer.Reset(nil)
	writer.Reset(b.conn.Conn)
	if err := r.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

func (u *upload) answer(isWanted bool) {
	if u == nil {
		return
	}
	select {
	case u.wanted <- isWanted:
	default:
	}
}

func (u *upload) isDone() bool {
	if u == nil {
		return true
	}
	select {
	case <-u.done:
		return true
	default:
		return false
	}
}

// succeeded reports whether the whole request was written, within patience.
func (u *upload) succeeded(patience time.Duration) bool {
	if u.isDone() {
		return u == nil || u.err == nil
	}
	select {
	case <-u.done:
		return u.err == nil
	case <-time.After(patience):
		return false
	}
}

// explain prefers the upload's error, which is why no response came.
func (u *upload) explain(err error) error {
	if u == nil || !u.isDone() {
		return err
	}
	return cmp.Or(u.err, err)
}

// An awaitedBody is read only once the origin asks for it, or stays silent.
type awaitedBody struct {
	io.ReadCloser
	// wanted is nil after the first read.
	wanted     <-chan bool
	isUnwanted bool
}

func (a *awaitedBody) Read(p []byte) (int, error) {
	if a.wanted != nil {
		select {
		case isWanted := <-a.wanted:
			a.isUnwanted = !isWanted
		case <-time.After(continueWait):
		}
		a.wanted = nil
	}
	if a.isUnwanted {
		return 0, errBodyUnwanted
	}
	return a.ReadCloser.Read(p)
}

func isUnwanted(r *http.Request) bool {
	awaited, ok := r.Body.(*awaitedBody)
	return ok && awaited.isUnwanted
}
