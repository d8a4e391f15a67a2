package gateway

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"

	"postern/gateway/internal/http1"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
)

const (
	// libcurl 7.88, which Debian 12 has, sends a block of an HTTP/2 upload twice if its socket
	// fills up. A window that fits in the socket's buffer makes it wait before that.
	uploadWindow = 64 << 10
	frameSize    = 16 << 10
	maxStreams   = 250

	// http2Cost is that of a connection's goroutines and tables, and of a header that it is reading.
	http2Cost = 160 << 10
	// What a stream costs before its handler runs: its goroutine, and each field of its header.
	streamCost = 8 << 10
	fieldCost  = 160
)

type connKey struct{}

// startHTTP2 runs the server that HTTP/2 connections are handed to. It has no
// timeout on a body or a response: a stream may be silent for as long as it likes.
func (g *Gateway) startHTTP2() {
	g.handoff = &handoff{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{
		Handler:                      http.HandlerFunc(g.serveStream),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               int(g.limits.HeaderBytes),
		IdleTimeout:                  http1.IdleTimeout,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: frameSize, MaxReceiveBufferPerStream: uploadWindow,
			// With less, the streams that wait for memory would use it up, and starve those that have some.
			MaxReceiveBufferPerConnection: (maxStreams + 1) * uploadWindow,
		},
		// net/http's complaints quote the guest. Records tell more.
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(asGuest(conn).served)
			}
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, asGuest(conn))
		},
	}
	g.spawn(func() { _ = server.Serve(g.handoff) }) // It fails only when handoff closes.
}

func asGuest(conn net.Conn) *guestConn { return conn.(*tls.Conn).NetConn().(*guestConn) }

// serveHTTP2 returns when the connection has ended.
func (g *Gateway) serveHTTP2(c *guestConn, secured *tls.Conn) {
	c.served = make(chan struct{})
	select {
	case g.handoff.conns <- secured:
		<-c.served
	case <-g.handoff.closed:
	}
}

// serveStream charges for what net/http holds already. That cannot wait, so a
// stream for which there is no room is reset.
func (g *Gateway) serveStream(w http.ResponseWriter, r *http.Request) {
	if !g.begin() {
		panic(http.ErrAbortHandler)
	}
	defer g.work.Done()
	lease := g.budget.NewLease()
	defer lease.Close()
	window := int64(uploadWindow)
	if r.ContentLength >= 0 {
		window = min(window, r.ContentLength)
	}
	if !lease.TryTake(memory.Arrived, headerCost(r)+window) {
		g.recorder.OverLimit(parse.LimitError{Key: "memory", Value: g.limits.MemoryBytes})
		panic(http.ErrAbortHandler)
	}
	c := r.Context().Value(connKey{}).(*guestConn)
	g.handlerOf(c)(w, r.WithContext(memory.With(r.Context(), lease)))
}

func headerCost(r *http.Request) int64 {
	cost := streamCost + 3*len(r.RequestURI)
	for _, header := range []http.Header{r.Header, r.Trailer} {
		for name, values := range header {
			cost += fieldCost + 2*len(name)
			for _, value := range values {
				cost += fieldCost/2 + len(value)
			}
		}
	}
	return int64(cost)
}

// A handoff is a listener for connections that were accepted elsewhere.
type handoff struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handoff) Addr() net.Addr { return &net.TCPAddr{} }
