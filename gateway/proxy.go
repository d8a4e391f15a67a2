package gateway

import (
	"io"
	"net"
	"net/http"
	"net/netip"

	"postern/dns/hostname"
	"postern/gateway/internal/netconn"
)

// ServeProxy serves clients of an explicit HTTP proxy until the gateway or the
// listener is closed. Whoever can connect can use the credentials.
func (g *Gateway) ServeProxy(listener net.Listener) error {
	if own, err := netip.ParseAddrPort(listener.Addr().String()); err == nil {
		g.network.Protect(own.Port())
	}
	return g.accept(listener, g.serveProxyClient)
}

// serveProxyClient serves what follows a CONNECT as if it had come from a tap.
func (g *Gateway) serveProxyClient(c *guestConn) {
	var inner *guestConn
	serveOther := g.handlerOf(c)
	g.serveHTTP1(c, c, func(w http.ResponseWriter, r *http.Request) {
		inner = takeConnect(w, r, c)
		if inner == nil {
			serveOther(w, r)
		}
	})
	if inner == nil {
		return
	}
	if _, err := io.WriteString(inner, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		g.serveConn(inner)
	}
}

// takeConnect returns nil unless r is a proper CONNECT.
func takeConnect(w http.ResponseWriter, r *http.Request, c *guestConn) *guestConn {
	if r.Method != http.MethodConnect {
		return nil
	}
	host, port, err := hostname.Split(r.Host)
	if err != nil || port == 0 {
		return nil
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil
	}
	inner := &guestConn{Conn: conn.(*netconn.Conn), lease: c.lease}
	inner.Host = host
	inner.Port = port
	return inner
}
