package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/netconn"
	"postern/policy"
)

const (
	dnsPort = 53
	// A client has this long to show that it speaks HTTP or TLS.
	firstBytesTimeout = 10 * time.Second
	// In observe mode, a client this silent waits for a server that speaks first.
	observedSilence  = time.Second
	handshakeTimeout = 30 * time.Second
	// A handshake over the limit waits this long at most for its turn.
	handshakePatience = 2 * time.Second
)

// A guestConn is a connection from the guest, and what is known about it.
type guestConn struct {
	*netconn.Conn
	// host and port are where the guest connected to. They are empty for a
	// client of the explicit proxy, which names them in each request.
	host string
	port uint16
	// serverName is the SNI, canonical if it can be.
	serverName string

	progress requestProgress
	release  func()
	gatherer netconn.Gatherer
}

func (c *guestConn) Write(p []byte) (int, error) { return c.gatherer.Write(c.Conn, p) }

func (c *guestConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// Serve takes a guest's connections until the gateway or the listener is closed.
// The local address of each must be the one that the guest connected to.
func (g *Gateway) Serve(listener net.Listener) error {
	return g.accept(listener, func(c *guestConn) {
		destination, err := netip.ParseAddrPort(c.LocalAddr().String())
		if err != nil {
			c.Close()
			return
		}
		if destination.Port() == dnsPort {
			defer c.Close()
			g.resolver.ServeTCP(g.life, c)
			return
		}
		var named bool
		if c.host, named = g.resolver.Table.Name(destination.Addr()); !named {
			c.host = destination.Addr().Unmap().String()
		}
		c.port = destination.Port()
		g.serveConn(c)
	})
}

func (g *Gateway) accept(listener net.Listener, serve func(*guestConn)) error {
	return g.serveUntilClosed(listener, func() error {
		for {
			conn, err := listener.Accept()
			if temporary, ok := errors.AsType[*net.OpError](err); ok && temporary.Temporary() {
				// Out of descriptors, most likely. Some will come free.
				time.Sleep(50 * time.Millisecond)
				continue
			} else if err != nil {
				return err
			}
			if !g.connections.tryTake() {
				g.overLimit("connections", int64(g.limits.Connections))
				netconn.Reset(conn)
				continue
			}
			forget := context.AfterFunc(g.life, func() { conn.Close() })
			c := &guestConn{Conn: netconn.New(conn, nil), release: sync.OnceFunc(func() {
				forget()
				g.connections.release()
			})}
			if !g.spawn(func() { serve(c) }) {
				c.Close()
			}
		}
	})
}

// serveConn makes a connection a tunnel, reads it as HTTP, or refuses it.
func (g *Gateway) serveConn(c *guestConn) {
	if g.wantsTunnel(c) {
		g.tunnel(c)
		return
	}
	patience := firstBytesTimeout
	mayObserve := g.config.Observe && c.port != 80 && c.port != 443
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
		g.handoff.give(c)
	case err == nil || mayObserve && errors.Is(err, os.ErrDeadlineExceeded):
		g.tunnel(c)
	default:
		// Browsers open spare connections, but so does a port scan.
		g.refuseConn(c, audit.ByGuard, "the client sent no request, and no rule allows a tunnel", c.port == 80 || c.port == 443)
	}
}

// endTLS serves whichever name the client asks for, so that it can read the 403
// if that name is the wrong one.
func (g *Gateway) endTLS(c *guestConn) {
	ctx, cancel := context.WithTimeout(g.life, handshakePatience)
	defer cancel()
	if g.handshakes.Wait(ctx) != nil {
		g.overLimit("handshakes", int64(g.limits.Handshakes))
		reset(c)
		return
	}
	defer g.takeTurn()()
	secured := tls.Server(c, &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		// A ticket would need keys that outlive the connection, and saves little.
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == "" {
				return g.authority.Leaf(c.host)
			}
			var err error
			if c.serverName, err = hostname.Canonical(hello.ServerName); err != nil {
				return nil, err
			}
			return g.authority.Leaf(c.serverName)
		},
	})
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	if err := secured.Handshake(); err != nil {
		g.refuseConn(c, audit.ByGuard, fmt.Sprintf("the TLS handshake failed, and no rule allows a tunnel: %v", cause(err)), false)
		return
	}
	_ = c.SetDeadline(time.Time{})
	g.handoff.give(secured)
}

func (g *Gateway) refuseConn(c *guestConn, by audit.Judge, reason string, quiet bool) {
	defer c.Close()
	r := g.newRuling(policy.TCP, &policy.Input{Host: c.host, Port: c.port})
	r.refuse(by, reason)
	r.quiet, r.hint = quiet, allowTCPHint(c)
	g.screen(&r)
	g.record(&r)
}

func reset(c *guestConn) {
	netconn.Reset(c)
	c.Close()
}
