package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
)

// lingerTime lets a client that is still sending read its answer, before a close resets the connection.
const lingerTime = 500 * time.Millisecond

// ErrMalformed means that a request was turned down before any handler saw it.
var ErrMalformed = errors.New("the request is malformed or cut short, or its header is larger than limits.header_size")

type conn struct {
	net.Conn
	server *Server
	// ctx ends when the client is seen to close its side.
	ctx    context.Context
	cancel context.CancelFunc
	tls    *tls.ConnectionState

	head      headReader
	in        *bufio.Reader
	clock     clock
	afterPost bool
}

// Serve answers requests until the connection can carry no more, or a handler
// has hijacked it. The caller closes it. A handler aborts its response with a
// panic of [http.ErrAbortHandler].
//
// The error is [ErrMalformed], one of [memory.ErrNoRoom], or nil.
func (s *Server) Serve(ctx context.Context, client net.Conn, handler http.Handler) error {
	c := &conn{Conn: client, server: s}
	c.ctx, c.cancel = context.WithCancel(ctx)
	defer c.cancel()
	if secured, ok := client.(*tls.Conn); ok {
		c.tls = new(secured.ConnectionState())
	}
	c.head.conn = c
	c.in = bufio.NewReader(&c.head)
	c.clock.phase = readingHeader
	s.add(c)
	defer s.remove(c)
	for c.awaitRequest() {
		reusable, err := c.serveRequest(handler)
		if !reusable {
			return err
		}
		c.enter(idle)
	}
	return nil
}

// awaitRequest reports whether the first byte of one has come.
func (c *conn) awaitRequest() bool {
	// Some old clients end a POST's body with a line break.
	for skipped := 0; ; skipped++ {
		next, err := c.in.Peek(1)
		if err != nil {
			return false
		}
		if !c.afterPost || skipped == 4 || next[0] != '\r' && next[0] != '\n' {
			return true
		}
		_, _ = c.in.Discard(1) // It is at hand.
	}
}

func (c *conn) serveRequest(handler http.Handler) (reusable bool, err error) {
	lease := c.server.Budget.NewLease()
	defer lease.Close()
	c.enter(readingHeader)
	r, err := c.readRequest(lease)
	c.enter(busy)
	if err != nil {
		return false, c.turnDown(err)
	}
	c.afterPost = r.Method == http.MethodPost
	r.TLS = c.tls
	w := newResponse(c, r)
	r = r.WithContext(memory.With(c.ctx, lease))
	if w.body != nil {
		r.Body = w.body
	} else {
		c.enter(answering)
	}
	isWhole := run(handler, w, r)
	if w.hijacked {
		return false, nil
	}
	reusable = w.finish(isWhole)
	if w.body != nil && !w.body.finish(reusable) {
		c.linger()
		return false, nil
	}
	c.enter(busy)
	return reusable, nil
}

// run reports whether the handler finished its response.
func run(handler http.Handler, w *response, r *http.Request) (isWhole bool) {
	defer func() {
		if fault := recover(); fault != nil && fault != http.ErrAbortHandler { //nolint:errorlint // The panic is of that very value.
			panic(fault)
		}
	}()
	handler.ServeHTTP(w, r)
	return true
}

// turnDown answers a request that cannot be served. The answer quotes nothing of it.
func (c *conn) turnDown(err error) error {
	status, reason := http.StatusBadRequest, ErrMalformed
	if known, ok := errors.AsType[statusError](err); ok {
		status = int(known)
	}
	if errors.Is(err, memory.ErrNoRoom) {
		status = http.StatusRequestHeaderFieldsTooLarge
		reason = err
	}
	_ = c.SetWriteDeadline(time.Now().Add(lingerTime))
	fmt.Fprintf(c, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n%[1]d %[2]s: %v\n",
		status, http.StatusText(status), reason)
	c.linger()
	return reason
}

func (c *conn) linger() {
	c.enter(busy)
	_ = netconn.CloseWrite(c.Conn) // If the client is gone, so the read says.
	_ = c.SetReadDeadline(time.Now().Add(lingerTime))
	_, _ = io.Copy(io.Discard, c.Conn)
}
