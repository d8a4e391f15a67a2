package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
	"postern/policy"
)

const (
	dnsPort = 53
	// A client has this long to show that it speaks HTTP or TLS.
	firstBytesTimeout = 10 * time.Second
	// In observe mode, a client this silent waits for a server that speaks first.
	observedSilence = time.Second

	// connCost is that of a connection's goroutine and buffers, with TLS.
	connCost = 56 << 10
)

// A guestConn is a connection from the guest, and what is known about it.
type guestConn struct {
	*netconn.Conn
	parse.Peer
	lease *memory.Lease
	// served is closed when net/http is done with an HTTP/2 connection.
	served chan struct{}
}

// Serve takes a guest's connections until the gateway or the listener is closed.
// The local address of each must be the one that the guest connected to.
func (g *Gateway) Serve(listener net.Listener) error {
	return g.accept(listener, func(c *guestConn) {
		destination, err := netip.ParseAddrPort(c.LocalAddr().String())
		if err != nil {
			return
		}
		if destination.Port() == dnsPort {
			g.resolver.ServeTCP(g.life, c)
			return
		}
		var isNamed bool
		c.Host, isNamed = g.resolver.Table.Name(destination.Addr())
		if !isNamed {
			c.Host = destination.Addr().Unmap().String()
		}
		c.Port = destination.Port()
		g.serveConn(c)
	})
}

// accept gives each connection a goroutine, and closes it when serve returns.
func (g *Gateway) accept(listener net.Listener, serve func(*guestConn)) error {
	return g.serveUntilClosed(listener, func() error {
		for {
			conn, err := listener.Accept()
			if temporary, ok := errors.AsType[*net.OpError](err); ok && temporary.Temporary() {
				// Out of descriptors, most likely. Some will come free.
				time.Sleep(50 * time.Millisecond)
				continue
			}
			if err != nil {
				return err
			}
			g.admit(conn, serve)
		}
	})
}

// admit waits until the sandbox's memory has room for conn. Meanwhile later ones wait in the kernel.
func (g *Gateway) admit(conn net.Conn, serve func(*guestConn)) {
	if !g.connections.tryTake() {
		g.recorder.OverLimit(parse.LimitError{Key: "connections", Value: int64(g.limits.Connections)})
		netconn.Reset(conn)
		return
	}
	c := &guestConn{Conn: netconn.New(conn, nil), lease: g.budget.NewLease()}
	c.Pace = func(n int) { g.budget.Pace(g.life, timePerRead+time.Duration(n)*timePerByteRead) }
	g.budget.Pace(g.life, timePerAccept)
	forget := context.AfterFunc(g.life, func() { conn.Close() })
	end := func() {
		forget()
		c.lease.Close()
		g.connections.release()
		conn.Close()
	}
	isServed := g.awaitRoom(c) && g.spawn(func() {
		defer end()
		serve(c)
	})
	if !isServed {
		end()
	}
}

// awaitRoom closes idle connections for as long as a new one does not fit.
func (g *Gateway) awaitRoom(c *guestConn) bool {
	for !c.lease.TryTake(memory.Connection, connCost) {
		g.http1.CloseIdle()
		ctx, cancel := context.WithTimeout(g.life, time.Second)
		err := c.lease.Take(ctx, memory.Connection, connCost)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err == nil
		}
	}
	return true
}

// serveConn makes a connection a tunnel, reads it as HTTP, or refuses it.
func (g *Gateway) serveConn(c *guestConn) {
	if !g.mustInspect(c) && g.judge.WantsTunnel(g.tunnelRequest(c)) {
		g.tunnel(c)
		return
	}
	isWebPort := c.Port == 80 || c.Port == 443
	mayObserve := g.config.Observe && !isWebPort
	patience := firstBytesTimeout
	if mayObserve {
		patience = observedSilence
	}
	_ = c.SetReadDeadline(time.Now().Add(patience)) // A closed connection fails the read.
	protocol, err := c.Sniff()
	_ = c.SetReadDeadline(time.Time{})
	switch {
	case protocol == netconn.TLS:
		g.endTLS(c)
	case protocol == netconn.HTTP:
		g.serveHTTP1(c, c, g.handlerOf(c))
	case err == nil || mayObserve && errors.Is(err, os.ErrDeadlineExceeded):
		g.tunnel(c)
	default:
		// Browsers open spare connections, but so does a port scan.
		g.refuseConn(c, errors.New("the client sent no request, and no rule allows a tunnel"), isWebPort)
	}
}

func (g *Gateway) tunnelRequest(c *guestConn) *parse.Request {
	return new(g.parser.Bare(policy.TCP, &policy.Input{Host: c.Host, Port: c.Port}))
}

func (g *Gateway) refuseConn(c *guestConn, why error, isQuiet bool) {
	verdict := decide.Refuse(g.tunnelRequest(c), why)
	verdict.Quiet = isQuiet
	if !isQuiet && !g.mustInspect(c) {
		verdict.Hint = g.judge.TunnelHint(verdict.Request)
	}
	g.recorder.Decision(g.judge.CheckAddress(verdict))
}
