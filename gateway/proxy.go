package gateway

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"github.com/elazarl/goproxy"

	"postern/dns/hostname"
	"postern/gateway/internal/netconn"
)

// ServeProxy serves clients of an explicit HTTP proxy until the gateway or the
// listener is closed. Whoever can connect can use the credentials.
func (g *Gateway) ServeProxy(listener net.Listener) error {
	if own, err := netip.ParseAddrPort(listener.Addr().String()); err == nil {
		g.network.Protect(own.Port())
	}
	return g.accept(listener, func(c *guestConn) { g.handoff.give(c) })
}

// connect reports whether r is a proper CONNECT to the explicit proxy. If so, it
// serves the connection as if it had come from a tap.
func (g *Gateway) connect(w http.ResponseWriter, r *http.Request, c *guestConn) bool {
	if r.Method != http.MethodConnect || c.host != "" {
		return false
	}
	host, port, err := hostname.Split(r.Host)
	if err != nil || port == 0 {
		return false
	}
	front := &goproxy.ProxyHttpServer{Logger: silent}
	front.OnRequest().HijackConnect(func(_ *http.Request, client net.Conn, _ *goproxy.ProxyCtx) {
		inner := &guestConn{Conn: netconn.New(client, nil), host: host, port: port, release: c.release}
		if _, err := io.WriteString(inner, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
			inner.Close()
			return
		}
		g.serveConn(inner)
	})
	front.ServeHTTP(losslessHijacker{w}, r)
	return true
}

// A losslessHijacker keeps the bytes that arrived with the request, which goproxy would drop.
type losslessHijacker struct{ http.ResponseWriter }

func (h losslessHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	ahead, _ := buffered.Peek(buffered.Reader.Buffered()) // They are at hand, so it cannot fail.
	return netconn.New(conn, slices.Clone(ahead)), buffered, nil
}
