package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"postern/dns/hostname"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/upstream"
)

const (
	handshakeTimeout = 30 * time.Second
	// A handshake over the limit waits this long at most for its turn.
	handshakePatience = 2 * time.Second

	// An honest handshake is within freeHelloBytes. Each further byte is held a few times over.
	freeHelloBytes   = 6 << 10
	costPerHelloByte = 6
)

var errCertificateRejected = errors.New("the TLS handshake failed, most likely because the client does not trust the sandbox's CA")

// A tunnel would also get such a client through, but past every rule for the host.
const trustHint = "make the client trust the CA: give it the file that $SSL_CERT_FILE names in the sandbox, or that postern proxy writes for --ca-out"

// endTLS serves whichever name the client asks for, so that it can read the 403
// if that name is the wrong one.
func (g *Gateway) endTLS(c *guestConn) {
	ctx, cancel := context.WithTimeout(g.life, handshakePatience)
	tooMany := g.handshakes.Wait(ctx)
	cancel()
	if tooMany != nil {
		g.recorder.OverLimit(parse.LimitError{Key: "handshakes", Value: int64(g.limits.Handshakes)})
		netconn.Reset(c)
		return
	}
	secured, err := g.handshake(c)
	if errors.Is(err, errCertificateRejected) {
		verdict := decide.Refuse(g.tunnelRequest(c), err)
		verdict.Hint = trustHint
		g.recorder.Decision(g.judge.CheckAddress(verdict))
		return
	}
	if err != nil {
		g.refuseConn(c, fmt.Errorf("the TLS handshake failed, and no rule allows a tunnel: %w", upstream.Cause(err)), false)
		return
	}
	if secured.ConnectionState().NegotiatedProtocol == "h2" {
		g.serveHTTP2(c, secured)
		return
	}
	defer secured.Close()
	g.serveHTTP1(c, secured, g.handlerOf(c))
}

func (g *Gateway) handshake(c *guestConn) (*tls.Conn, error) {
	endTurn := g.throttle()
	defer endTurn()
	wasShown := func() bool { return false }
	config := &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		// A ticket would need keys that outlive the connection, and saves little.
		SessionTicketsDisabled: true,
		// Small first records are for links that lose packets.
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			leaf, err := g.leafFor(c, hello)
			wasShown = func() bool { return err == nil && hello.SupportsCertificate(leaf) == nil }
			return leaf, err
		},
	}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		g.budget.Pace(g.life, timePerHandshake)
		hasRoom, err := g.reserveHTTP2(c, hello.SupportedProtos)
		if !hasRoom {
			config.NextProtos = []string{"http/1.1"}
		}
		return nil, err
	}
	secured := tls.Server(c, config)
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	stopCharging := g.chargeHello(c)
	defer stopCharging()
	err := secured.Handshake()
	_ = c.SetDeadline(time.Time{})
	// Some clients say why they leave, some send that under the wrong key, and some just close.
	if _, isLimit := errors.AsType[parse.LimitError](err); err != nil && !isLimit && wasShown() {
		err = fmt.Errorf("%w: %w", errCertificateRejected, upstream.Cause(err))
	}
	return secured, err
}

func (g *Gateway) leafFor(c *guestConn, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if hello.ServerName == "" {
		return g.authority.Leaf(c.Host)
	}
	var err error
	c.ServerName, err = hostname.Canonical(hello.ServerName)
	if err != nil {
		return nil, err
	}
	return g.authority.Leaf(c.ServerName)
}

// reserveHTTP2 waits for room only if the client cannot do with HTTP/1.
func (g *Gateway) reserveHTTP2(c *guestConn, offered []string) (bool, error) {
	switch {
	case !slices.Contains(offered, "h2"):
		return false, nil
	case c.lease.TryTake(memory.Window, http2Cost):
		return true, nil
	case slices.Contains(offered, "http/1.1"):
		return false, nil
	}
	ctx, cancel := context.WithTimeout(g.life, handshakeTimeout)
	defer cancel()
	return true, c.lease.Take(ctx, memory.Stream, http2Cost)
}

// chargeHello leases what an oversized handshake makes the connection hold, until stop is called.
func (g *Gateway) chargeHello(c *guestConn) (stop func()) {
	free := freeHelloBytes
	c.Charge = func(n int) error {
		beyond := n - free
		free = max(free-n, 0)
		if !c.lease.TryTake(memory.Arrived, int64(beyond*costPerHelloByte)) {
			return parse.LimitError{Key: "memory", Value: g.limits.MemoryBytes}
		}
		return nil
	}
	return func() { c.Charge = nil }
}
