package gateway

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"postern/dns/hostname"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
)

// helloPatience is how long a tunnel waits for the client to speak first. If it
// does not, its first bytes are checked when they come.
const helloPatience = 50 * time.Millisecond

func (g *Gateway) mustInspect(c *guestConn) bool {
	return c.Host == HelpHost || g.config.Credentials.Binds(c.Host, c.Port) || g.config.Registries.Covers(c.Host, c.Port)
}

// tunnel decides about a connection that will not be read, and carries it.
func (g *Gateway) tunnel(c *guestConn) {
	flow := g.judge.NewFlow(g.life, c.lease)
	defer flow.Close()
	fromGuest, refusal := g.checkOpening(c)
	if g.mustInspect(c) {
		refusal = errors.New("no tunnel is opened to the host and port of a credential or a registry")
	}
	request, refusal := g.parser.Parse(flow.Context(), *g.tunnelRequest(c), refusal, parse.AwaitRoom)
	verdict := flow.AskPolicy(&request, refusal)
	verdict = g.shadow.Compare(verdict)
	verdict = g.judge.CheckAddress(verdict)
	permit, _ := g.recorder.Commit(verdict)
	if permit == nil {
		netconn.Reset(c)
		return
	}
	g.relay.Tunnel(permit, c, fromGuest)
}

// checkOpening checks the client's first bytes, or returns a reader that will.
func (g *Gateway) checkOpening(c *guestConn) (io.Reader, error) {
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // A closed connection fails the read.
	_ = c.SetReadDeadline(time.Now().Add(helloPatience))
	if _, err := c.Peek(1); errors.Is(err, os.ErrDeadlineExceeded) {
		return &checkedOnce{gateway: g, conn: c}, nil
	}
	_ = c.SetReadDeadline(time.Now().Add(handshakeTimeout))
	return c, g.checkHello(c)
}

// checkHello refuses TLS that names another host than the tunnel's.
func (g *Gateway) checkHello(c *guestConn) error {
	if isTLS, _ := c.OpensWithTLS(); !isTLS {
		// A read that failed here fails again when the tunnel starts.
		if head, _ := c.Peek(0); len(head) == 1 && head[0] >= 20 && head[0] <= 23 {
			return errors.New("the TLS ClientHello stops after its first byte")
		}
		return nil
	}
	stopCharging := g.chargeHello(c)
	defer stopCharging()
	sni, err := c.PeekServerName()
	if err != nil || sni == "" {
		return err
	}
	if name, err := hostname.Canonical(sni); err != nil || name != c.Host {
		return fmt.Errorf("%w: the connection is to %s, but the SNI is %.300q", parse.ErrNamesDisagree, c.Host, sni)
	}
	return nil
}

// checkedOnce applies checkHello to a client that speaks late.
type checkedOnce struct {
	gateway   *Gateway
	conn      *guestConn
	isChecked bool
}

func (r *checkedOnce) Read(p []byte) (int, error) {
	if g := r.gateway; !r.isChecked {
		r.isChecked = true
		if err := g.checkHello(r.conn); err != nil {
			g.recorder.Decision(decide.Refuse(g.tunnelRequest(r.conn), err))
			return 0, err
		}
	}
	return r.conn.Read(p)
}
