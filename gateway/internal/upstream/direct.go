package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/textproto"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
)

// net/http's transport hands each request to two more goroutines. Here a
// response from an HTTP/1 origin is read in the caller's, and only a body that
// may have to wait is written in another. net/http still writes and parses.

type origin struct{ scheme, authority string }

func originOf(r *http.Request) origin { return origin{r.URL.Scheme, r.URL.Host} }

// An originConn is a connection, with TLS if its origin has that.
type originConn struct {
	net.Conn
	socket *socket
	origin origin
	// isDirect is false if only the transport can keep it.
	isDirect bool

	head      headReader
	reader    *bufio.Reader
	idleSince time.Time
}

// isQuiet is false if the origin has closed the connection, or sent what nobody asked for.
func (c *originConn) isQuiet() bool {
	c.socket.probing = true
	_, err := c.reader.Peek(1)
	quiet := errors.Is(err, errNothingYet) && c.socket.probing
	c.socket.probing = false
	return quiet
}

func checkHeader(header http.Header) error {
	isInvalid := func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, isInvalid) {
			return fmt.Errorf("the header %q has a character that HTTP does not allow", name)
		}
	}
	return nil
}

func isUpgrade(r *http.Request) bool { return r.Header["Upgrade"] != nil }

func isSafeToRepeat(r *http.Request) bool {
	return r.Body == nil && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

func (p *Pool) sendDirectly(trip Trip) (*http.Response, error) {
	r := trip.Request
	if err := checkHeader(r.Header); err != nil {
		return nil, err
	}
	for {
		c := p.idle.take(originOf(r))
		isReused := c != nil
		if !isReused {
			var err error
			c, err = p.dial(r.Context(), trip)
			if err != nil {
				return nil, err
			}
			if !c.isDirect && !isUpgrade(r) {
				p.idle.setIndirect(c.origin)
				return p.sendByTransport(trip, c)
			}
			c.head.source = c.Conn
			c.reader = bufio.NewReader(&c.head)
		}
		trip.Attempt(c.socket, c.socket.Address)
		body := &Body{conn: c, pool: p, lease: memory.From(r.Context())}
		body.detach = context.AfterFunc(r.Context(), func() { c.socket.Close() })
		response, err := body.exchange(trip)
		if err == nil {
			return response, nil
		}
		body.end(false)
		wasDead := isReused && c.head.size == 0 && r.Context().Err() == nil
		if !wasDead || !isSafeToRepeat(r) {
			return nil, err
		}
	}
}

// exchange sends the request, and returns the final response with b as its body.
func (b *Body) exchange(trip Trip) (*http.Response, error) {
	c, r := b.conn, trip.Request
	c.head.begin(r.Context())
	defer c.head.end()
	if err := b.send(trip); err != nil {
		return nil, err
	}
	response, err := b.readFinalResponse(trip)
	if err != nil {
		return nil, b.upload.explain(err)
	}
	b.content = response.Body
	b.isReusable = !response.Close && c.isDirect
	if response.StatusCode == http.StatusSwitchingProtocols {
		ahead, _ := c.reader.Peek(c.reader.Buffered()) // They are at hand, so it cannot fail.
		response.Body = upgraded{netconn.New(c.Conn, bytes.Clone(ahead)), b}
		return response, nil
	}
	if response.Body == http.NoBody {
		b.isRead = true
		return response, b.Close()
	}
	response.Body = b
	return response, nil
}

func (b *Body) readFinalResponse(trip Trip) (*http.Response, error) {
	for {
		response, err := http.ReadResponse(b.conn.reader, trip.Request)
		switch {
		case b.conn.head.err != nil:
			return nil, b.conn.head.err
		case err != nil && b.conn.head.size == 0:
			return nil, errors.New("the origin closed the connection without an answer")
		case err != nil:
			return nil, err
		case response.StatusCode == http.StatusSwitchingProtocols && !isUpgrade(trip.Request):
			return nil, errors.New("the origin switched protocols unasked")
		case response.StatusCode < http.StatusContinue:
			return nil, errors.New("the response has no valid status")
		case response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols:
			b.upload.answer(!response.Close)
			return response, nil
		case response.StatusCode == http.StatusContinue:
			b.upload.answer(true)
		}
		if err := trip.Interim(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
			return nil, err
		}
	}
}

// An upgraded connection is the body of a response with the status 101.
type upgraded struct {
	*netconn.Conn
	body *Body
}

func (u upgraded) Close() error {
	u.body.detach()
	return u.body.conn.socket.Close()
}
