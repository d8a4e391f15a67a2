package router

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

var (
	errTooLarge  = problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is cut short, or larger than %d MiB", maxRequest>>20)}
	errWithdrawn = errors.New("the body has gone to another server")
)

// readBody returns the body of a call with a key. It waits for room for a large one, and holds that until release.
func (rt *Router) readBody(w http.ResponseWriter, r *http.Request, keyName string) (body []byte, release func(), err error) {
	if r.ContentLength > maxRequest {
		return nil, nil, errTooLarge
	}
	source := http.MaxBytesReader(w, r.Body, maxRequest)
	start, err := io.ReadAll(io.LimitReader(source, smallRequest+1))
	if err != nil {
		return nil, nil, errTooLarge
	}
	if len(start) <= smallRequest {
		return start, func() {}, nil
	}
	size := r.ContentLength
	if size < 0 {
		size = maxRequest
	}
	release, err = rt.reserveBody(r.Context(), keyName, size)
	if err != nil {
		return nil, nil, err
	}
	whole := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := whole.ReadFrom(io.MultiReader(bytes.NewReader(start), source)); err != nil {
		release()
		return nil, nil, errTooLarge
	}
	return whole.Bytes(), release, nil
}

func (rt *Router) reserveBody(ctx context.Context, keyName string, size int64) (release func(), err error) {
	found, _ := rt.bodiesOfKey.LoadOrStore(keyName, semaphore.NewWeighted(maxBodiesOfKey))
	own := found.(*semaphore.Weighted)
	if err := own.Acquire(ctx, size); err != nil {
		return nil, err
	}
	if err := rt.bodies.Acquire(ctx, size); err != nil {
		own.Release(size)
		return nil, err
	}
	return func() {
		rt.bodies.Release(size)
		own.Release(size)
	}, nil
}

const (
	offered int32 = iota
	taken
	withdrawn
)

// An offer is a body that one server may ask for, with "100 Continue". Until it does, the body is whole and can go to another.
type offer struct {
	source io.Reader
	state  atomic.Int32
}

func (o *offer) Read(p []byte) (int, error) {
	o.state.CompareAndSwap(offered, taken)
	if o.state.Load() == withdrawn {
		return 0, errWithdrawn
	}
	return o.source.Read(p)
}

// Close leaves the source open for the next server.
func (o *offer) Close() error { return nil }

// withdraw is true if the server has got none of the body, and now never will. A nil offer is no body, so nothing was held back.
func (o *offer) withdraw() bool { return o != nil && o.state.CompareAndSwap(offered, withdrawn) }

// offerBody gives out the call's body, and returns nil if there is none.
func (c *call) offerBody(out *http.Request) *offer {
	body := &offer{source: c.stream}
	out.Body = nil
	if c.stream == nil {
		out.ContentLength, out.TransferEncoding = int64(len(c.content)), nil
		body.source = bytes.NewReader(c.content)
	}
	if out.ContentLength == 0 {
		return nil
	}
	// Otherwise net/http would read a byte, to see whether there is one.
	if out.ContentLength < 0 {
		out.TransferEncoding = []string{"chunked"}
	}
	out.Body = body
	out.Header.Set("Expect", "100-continue")
	return body
}
