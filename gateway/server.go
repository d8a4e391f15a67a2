package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/policy"
)

const (
	headerTimeout = time.Minute
	idleTimeout   = 5 * time.Minute
	// libcurl 7.88, which Debian 12 has, sends a block of an HTTP/2 upload twice if its socket
	// fills up. A window that fits in the socket's buffer makes it wait before that.
	uploadWindow = 64 << 10
)

type connKey struct{}

// startServer runs the HTTP server that connections are handed to. It has no
// timeout on a body or a response: a stream may be silent for as long as it likes.
func (g *Gateway) startServer() {
	g.handoff = &handoff{conns: make(chan net.Conn), closed: make(chan struct{})}
	g.server = &http.Server{
		Handler:                      http.HandlerFunc(g.serveHTTP),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               int(g.limits.HeaderBytes),
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  idleTimeout,
		HTTP2:                        &http.HTTP2Config{MaxReceiveBufferPerStream: uploadWindow},
		ErrorLog:                     silent,
		ConnState:                    g.noteState,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, asGuest(conn))
		},
	}
	g.spawn(func() { _ = g.server.Serve(g.handoff) }) // It fails only when handoff closes.
}

func asGuest(conn net.Conn) *guestConn {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return conn.(*guestConn)
}

// requestProgress shows a request that net/http turned down by itself: its
// bytes arrived, and the handler never ran.
type requestProgress struct{ unanswered atomic.Bool }

func (g *Gateway) noteState(conn net.Conn, state http.ConnState) {
	c := asGuest(conn)
	switch state {
	case http.StateNew:
		// Close waits for the connection, and so for the record below. This runs
		// inside Serve, which is work itself, so the count is not at zero.
		g.work.Add(1)
	case http.StateActive, http.StateIdle:
		c.progress.unanswered.Store(state == http.StateActive)
	case http.StateHijacked:
		g.work.Done()
	case http.StateClosed:
		defer g.work.Done()
		if !c.progress.unanswered.Load() || g.life.Err() != nil {
			return
		}
		in := &policy.Input{Host: c.host, Port: c.port, Scheme: "http"}
		if _, secured := conn.(*tls.Conn); secured {
			in.Scheme = "https"
		}
		in.Origin = hostname.Origin(in.Scheme, c.host, c.port)
		r := g.newRuling(policy.HTTP, in)
		r.refuse(audit.ByGuard, "the request is malformed or cut short, or its header is larger than limits.header_size")
		g.record(&r)
	}
}

// A handoff is a listener for connections that were accepted elsewhere.
type handoff struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (h *handoff) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		conn.Close()
	}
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
