package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"sync/atomic"
	"time"
)

const (
	handshakeTimeout = 30 * time.Second
	idleTimeout      = 90 * time.Second
	maxIdle          = 256
	maxIdlePerOrigin = 64
	maxHeaderBytes   = 1 << 20
)

// Pools holds one sandbox's connections to origins. Each client certificate has
// a pool of its own, so a request that may not use one never rides on it.
type Pools struct {
	Network *Network
	Roots   *x509.CertPool

	mu     sync.Mutex
	byName map[string]*Pool
	// open lets Close reach connections that do not count as idle.
	open   sync.Map
	inBulk atomic.Int32
}

// A Pool sends plain reads to HTTP/1 origins itself (direct.go), and all else through net/http's transport.
type Pool struct {
	*Pools
	config    *tls.Config
	transport *http.Transport
	idle      idleConns
}

// For returns the pool of a client certificate, or for "" the one with none.
func (p *Pools) For(name string, certificate func() (*tls.Certificate, error)) *Pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool, ok := p.byName[name]; ok {
		return pool
	}
	pool := &Pool{Pools: p, config: &tls.Config{RootCAs: p.Roots, ClientSessionCache: tls.NewLRUClientSessionCache(0)}}
	if name != "" {
		pool.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() }
		// A resumed session would outlive a replaced certificate.
		pool.config.ClientSessionCache = nil
	}
	pool.transport = &http.Transport{
		DialContext: pool.supply, DialTLSContext: pool.supply, ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdlePerOrigin, IdleConnTimeout: idleTimeout,
		ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	if p.byName == nil {
		p.byName = map[string]*Pool{}
	}
	p.byName[name] = pool
	return pool
}

// Close ends every connection.
func (p *Pools) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.byName {
		pool.transport.CloseIdleConnections()
		pool.idle.closeAll()
	}
	for conn := range p.open.Range {
		conn.(*socket).Close()
	}
}

// A Trip is one request, and the checked route that it must take.
type Trip struct {
	Request *http.Request
	Route   *Route
	// Attempt runs before the request is written, and again if a kept-alive
	// connection turns out dead and a safe request is repeated.
	Attempt func(conn net.Conn, address string)
	// Interim gets each response with a status below 200, perhaps after Send has returned.
	Interim func(status int, header textproto.MIMEHeader) error
}

// Send returns the origin's final response.
func (p *Pool) Send(trip Trip) (*http.Response, error) {
	if isPlainRead(trip.Request) && !p.idle.isIndirect(originOf(trip.Request)) {
		return p.sendDirectly(trip)
	}
	return p.sendByTransport(trip, nil)
}

// An order tells supply, through the transport, what a request needs.
type order struct {
	Trip
	fresh atomic.Pointer[originConn]
}

type orderKey struct{}

// sendByTransport offers the transport fresh, if that is set.
func (p *Pool) sendByTransport(trip Trip, fresh *originConn) (*http.Response, error) {
	o := &order{Trip: trip}
	o.fresh.Store(fresh)
	defer func() {
		if unused := o.fresh.Swap(nil); unused != nil {
			unused.socket.Close()
		}
	}()
	ctx := httptrace.WithClientTrace(context.WithValue(trip.Request.Context(), orderKey{}, o), &httptrace.ClientTrace{Got1xxResponse: trip.Interim, GotConn: func(info httptrace.GotConnInfo) {
		conn := info.Conn
		if secured, ok := conn.(*tls.Conn); ok {
			conn = secured.NetConn()
		}
		trip.Attempt(conn, conn.(*socket).Address)
	}})
	return p.transport.RoundTrip(trip.Request.WithContext(ctx))
}

// supply gives the transport a connection that is at hand, or else a new one.
func (p *Pool) supply(ctx context.Context, _, _ string) (net.Conn, error) {
	o, ok := ctx.Value(orderKey{}).(*order)
	if !ok {
		return nil, errors.New("the request has no checked route")
	}
	c := o.fresh.Swap(nil)
	if c == nil {
		c = p.idle.take(originOf(o.Request))
	}
	if c == nil {
		var err error
		if c, err = p.dial(ctx, o.Trip); err != nil {
			return nil, err
		}
	}
	return c.Conn, nil
}

// dial goes only where the trip's route leads.
func (p *Pool) dial(ctx context.Context, trip Trip) (*originConn, error) {
	conn, err := p.Network.Connect(ctx, trip.Route)
	if err != nil {
		return nil, err
	}
	s := newSocket(conn, p.Pools)
	c := &originConn{Conn: s, socket: s, origin: originOf(trip.Request), isDirect: s.raw != nil}
	if trip.Request.URL.Scheme != "https" {
		return c, nil
	}
	config := p.config.Clone()
	if config.ServerName, config.NextProtos = trip.Request.URL.Hostname(), []string{"h2", "http/1.1"}; trip.Request.Header.Get("Upgrade") != "" {
		config.NextProtos = nil
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(s, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		s.Close()
		return nil, err
	}
	c.Conn, c.isDirect = secured, c.isDirect && secured.ConnectionState().NegotiatedProtocol != "h2"
	return c, nil
}
