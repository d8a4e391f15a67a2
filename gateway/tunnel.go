package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/upstream"
	"postern/policy"
)

// helloPatience is how long a tunnel waits for the client to speak first. If it
// does not, its first bytes are checked when they come.
const helloPatience = 50 * time.Millisecond

// wantsTunnel reports whether the policy itself allows a tunnel here. Only then
// is a connection not read as HTTP.
func (g *Gateway) wantsTunnel(c *guestConn) bool {
	if g.mustInspect(c) {
		return false
	}
	r := g.newRuling(policy.TCP, &policy.Input{Host: c.host, Port: c.port})
	g.judge(&r)
	return r.allow && r.by != audit.ByObserve
}

func (g *Gateway) mustInspect(c *guestConn) bool {
	return c.host == HelpHost || g.config.Credentials.Binds(c.host, c.port) || g.config.Registries.Covers(c.host, c.port)
}

// tunnel decides about a connection that will not be read, and carries it.
func (g *Gateway) tunnel(c *guestConn) {
	defer c.Close()
	f := g.newFlow(policy.TCP, &policy.Input{Host: c.host, Port: c.port})
	_ = c.SetReadDeadline(time.Now().Add(helloPatience))
	_, err := c.Peek(1)
	silent := errors.Is(err, os.ErrDeadlineExceeded)
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout))
	var mismatch error
	if !silent {
		mismatch = checkHello(c)
	}
	_ = c.SetReadDeadline(time.Time{})

	switch {
	case g.mustInspect(c):
		f.refuse(audit.ByGuard, "no tunnel is opened to the host and port of a credential or a registry")
	case mismatch != nil:
		f.refuseMisdirected(mismatch)
	default:
		if f.decide(); f.unmatched {
			f.hint = allowTCPHint(c)
		}
	}
	route, failure := f.route()
	if !f.commit() {
		reset(c)
		return
	}
	result := &audit.Record{}
	if failure == nil {
		failure = f.carry(c, route, silent, result)
	}
	if failure != nil {
		reset(c)
	}
	f.finish(result, cause(failure))
}

func (f *flow) carry(c *guestConn, route *upstream.Route, unchecked bool, result *audit.Record) error {
	origin, err := f.gateway.network.Connect(f.ctx, route)
	if err != nil {
		f.gateway.notice(fmt.Sprintf("failed %s: %v [%s]", f.subject(), err, f.id))
		return err
	}
	defer origin.Close()
	defer context.AfterFunc(f.ctx, func() {
		netconn.Reset(c)
		netconn.Reset(origin)
	})()
	var fromGuest io.Reader = c
	if unchecked {
		fromGuest = &checkedOnce{conn: c, flow: f}
	}
	out, in := f.meter(outward, fromGuest), f.meter(inward, origin)
	if len(f.gateway.config.Canaries) > 0 {
		out.source = io.TeeReader(fromGuest, &canaryFinder{flow: f})
	}
	err = netconn.Splice(c, origin, out, in)
	result.Address, result.RequestSHA256, result.ResponseSHA256 = origin.Address, out.sum(), in.sum()
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	return err
}

// checkHello refuses TLS that names another host than the tunnel's.
func checkHello(c *guestConn) error {
	if isTLS, _ := c.OpensWithTLS(); !isTLS {
		// A read that failed here fails again when the tunnel starts.
		if head, _ := c.Peek(0); len(head) == 1 && head[0] >= 20 && head[0] <= 23 {
			return errors.New("the TLS ClientHello stops after its first byte")
		}
		return nil
	}
	sni, err := c.ServerName()
	if err != nil || sni == "" {
		return err
	}
	if name, err := hostname.Canonical(sni); err != nil || name != c.host {
		return fmt.Errorf("%w: the connection is to %s, but the SNI is %.300q", errNamesDisagree, c.host, sni)
	}
	return nil
}

// checkedOnce applies checkHello to a client that speaks late.
type checkedOnce struct {
	conn    *guestConn
	flow    *flow
	checked bool
}

func (r *checkedOnce) Read(p []byte) (int, error) {
	if !r.checked {
		r.checked = true
		if err := checkHello(r.conn); err != nil {
			g := r.flow.gateway
			refusal := g.newRuling(policy.TCP, &policy.Input{Host: r.conn.host, Port: r.conn.port})
			refusal.refuseMisdirected(err)
			g.record(&refusal)
			return 0, err
		}
	}
	return r.conn.Read(p)
}

func allowTCPHint(c *guestConn) string {
	return "to allow it: --allow-tcp " + hostname.Join(c.host, c.port)
}

func cause(err error) error { return upstream.Cause(err) }
