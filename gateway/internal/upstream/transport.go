package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"postern/gateway/internal/memory"
)

// An HTTP/2 origin may send a window's worth that the guest never reads. So a
// request gets the wide window, which a distant origin needs for speed, only if
// its sandbox has room.
const (
	wideWindow   = 2 << 20
	narrowWindow = 128 << 10

	frameSize = 16 << 10
	// maxUploadBuffer is the most that net/http holds of an HTTP/2 request's body. The origin picks the size.
	maxUploadBuffer = 512 << 10
)

func (p *Pool) newTransport(window int) *http.Transport {
	return &http.Transport{
		DialContext: p.supply, DialTLSContext: p.supply, ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdlePerOrigin, IdleConnTimeout: idleTimeout,
		ExpectContinueTimeout: continueWait, MaxResponseHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: frameSize},
	}
}

// An order tells supply, through the transport, what a request needs.
type order struct {
	Trip
	fresh atomic.Pointer[originConn]
}

type orderKey struct{}

// sendByTransport offers the transport fresh, if that is set.
func (p *Pool) sendByTransport(trip Trip, fresh *originConn) (*http.Response, error) {
	o := &order{Trip: trip}
	o.fresh.Store(fresh)
	defer func() {
		if unused := o.fresh.Swap(nil); unused != nil {
			unused.socket.Close()
		}
	}()
	ctx := trip.Request.Context()
	lease := memory.From(ctx)
	request := trip.Request.WithContext(httptrace.WithClientTrace(context.WithValue(ctx, orderKey{}, o), o.trace()))
	if err := chargeUpload(request, lease); err != nil {
		return nil, err
	}
	transport, use, window := p.wide, memory.Window, int64(wideWindow)
	if !lease.TryTake(use, window) {
		transport, use, window = p.narrow, memory.Stream, narrowWindow
		if err := lease.Take(ctx, use, window); err != nil {
			return nil, err
		}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.ContentLength >= 0 {
		lease.Give(use, window-response.ContentLength)
	}
	if err := chargeHeader(lease, response.Header); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (o *order) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		Got1xxResponse: o.Interim,
		GotConn: func(info httptrace.GotConnInfo) {
			conn := info.Conn
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			o.Attempt(conn, conn.(*socket).Address)
		},
	}
}

// chargeUpload leases the transport's buffer for r's body, until that is sent.
func chargeUpload(r *http.Request, lease *memory.Lease) error {
	if r.Body == nil {
		return nil
	}
	size := int64(maxUploadBuffer)
	if r.ContentLength > 0 {
		size = min(size, r.ContentLength+1)
	}
	r.Body = &chargedBody{ReadCloser: r.Body, lease: lease, held: size}
	return lease.Take(r.Context(), memory.Stream, size)
}

type chargedBody struct {
	io.ReadCloser
	lease *memory.Lease

	mu   sync.Mutex
	held int64
	// isSized is set after the first read, which shows the buffer's real size.
	isSized bool
}

func (b *chargedBody) Read(p []byte) (int, error) {
	if !b.isSized {
		b.isSized = true
		b.keep(int64(len(p)))
	}
	return b.ReadCloser.Read(p)
}

func (b *chargedBody) Close() error {
	b.keep(0)
	return b.ReadCloser.Close()
}

func (b *chargedBody) keep(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lease.Give(memory.Stream, b.held-size)
	b.held = min(b.held, size)
}

// supply gives the transport a connection that is at hand, or else a new one.
func (p *Pool) supply(ctx context.Context, _, _ string) (net.Conn, error) {
	o, ok := ctx.Value(orderKey{}).(*order)
	if !ok {
		return nil, errors.New("the request has no checked route")
	}
	c := o.fresh.Swap(nil)
	if c != nil {
		return c.Conn, nil
	}
	c, err := p.dial(ctx, o.Trip)
	if err != nil {
		return nil, err
	}
	return c.Conn, nil
}
