package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/textproto"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// net/http's transport hands each request to two more goroutines. A request with
// no body needs neither, so it is written and its response read in the caller's.
// net/http still does all the writing and parsing.

// isPlainRead is true of a request that is safe to repeat and needs no full duplex.
func isPlainRead(r *http.Request) bool {
	for _, values := range r.Header {
		if slices.ContainsFunc(values, func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }) {
			return false // The transport refuses it.
		}
	}
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body == nil && r.Header["Upgrade"] == nil
}

type origin struct{ scheme, authority string }

func originOf(r *http.Request) origin { return origin{r.URL.Scheme, r.URL.Host} }

// An originConn is a connection, with TLS if its origin has that.
type originConn struct {
	net.Conn
	socket *socket
	origin origin
	// isDirect is false if only the transport can use it.
	isDirect bool

	limited   io.LimitedReader
	reader    *bufio.Reader
	writer    *bufio.Writer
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

func (p *Pool) sendDirectly(trip Trip) (*http.Response, error) {
	ctx := trip.Request.Context()
	for {
		c := p.idle.take(originOf(trip.Request))
		reused := c != nil
		if !reused {
			var err error
			if c, err = p.dial(ctx, trip); err != nil {
				return nil, err
			} else if !c.isDirect {
				p.idle.setIndirect(c.origin)
				return p.sendByTransport(trip, c)
			}
			c.limited.R = c.Conn
			c.reader, c.writer = bufio.NewReader(&c.limited), bufio.NewWriter(c.Conn)
		}
		trip.Attempt(c.socket, c.socket.Address)
		loan := &loan{conn: c, pool: p, detach: context.AfterFunc(ctx, func() { c.socket.Close() })}
		if err := c.ask(trip.Request); err != nil {
			if loan.end(false); reused && ctx.Err() == nil {
				continue
			}
			return nil, err
		}
		response, err := c.readResponse(trip)
		if err != nil {
			loan.end(false)
			return nil, err
		}
		switch loan.body, loan.reusable = response.Body, !response.Close; {
		case response.Body == http.NoBody:
			loan.end(loan.reusable)
		case response.ContentLength > 0 && response.ContentLength <= int64(c.reader.Buffered()):
			response.Body = Whole{loan}
		default:
			response.Body = loan
		}
		return response, nil
	}
}

// ask returns when the answer's first byte has come.
func (c *originConn) ask(r *http.Request) error {
	if err := context.Cause(r.Context()); err != nil {
		return err
	}
	err := r.Write(c.writer)
	if err == nil {
		err = c.writer.Flush()
	}
	if c.limited.N = maxHeaderBytes; err == nil {
		_, err = c.reader.Peek(1)
	}
	return err
}

func (c *originConn) readResponse(trip Trip) (*http.Response, error) {
	for {
		response, err := http.ReadResponse(c.reader, trip.Request)
		switch {
		case err != nil && c.limited.N == 0:
			return nil, errors.New("the response's header is larger than 1 MiB")
		case err != nil:
			return nil, err
		case response.StatusCode == http.StatusSwitchingProtocols:
			return nil, errors.New("the origin switched protocols unasked")
		case response.StatusCode < http.StatusContinue:
			return nil, errors.New("the response has no valid status")
		case response.StatusCode >= http.StatusOK:
			c.limited.N = math.MaxInt64
			return response, nil
		}
		if err := trip.Interim(response.StatusCode, textproto.MIMEHeader(response.Header)); err != nil {
			return nil, err
		}
	}
}

// Whole is a body that has all arrived, so that reading it never waits.
type Whole struct{ *loan }

// A loan is a response's body, which gives its connection back at its end.
type loan struct {
	conn     *originConn
	pool     *Pool
	detach   func() bool
	body     io.Reader
	reusable bool
	ended    atomic.Bool
}

func (l *loan) Read(p []byte) (int, error) {
	n, err := l.body.Read(p)
	if err != nil {
		l.end(err == io.EOF && l.reusable)
	}
	return n, err
}

func (l *loan) Close() error {
	l.end(false)
	return nil
}

func (l *loan) end(reusable bool) {
	if l.ended.Swap(true) {
		return
	}
	l.conn.socket.leaveBulk()
	if !l.detach() || !reusable || !l.pool.idle.put(l.conn) {
		l.conn.socket.Close()
	}
}
