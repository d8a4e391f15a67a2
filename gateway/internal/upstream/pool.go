package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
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
	// The transport keeps idle HTTP/2 connections without a limit, so they are closed past maxOpen.
	maxOpen = 2 * maxIdle
)

// Pools holds one sandbox's connections to origins. Each client certificate has
// a pool of its own, so a request that may not use one never rides on it.
type Pools struct {
	Network *Network
	Roots   *x509.CertPool

	mu     sync.Mutex
	byName map[string]*Pool
	// open lets Close reach connections that do not count as idle.
	open      sync.Map
	openCount atomic.Int32
}

// A Pool talks to HTTP/1 origins itself (direct.go), and to the others through net/http's transport.
type Pool struct {
	*Pools
	config       *tls.Config
	wide, narrow *http.Transport
	idle         idleConns
}

// For returns the pool of a client certificate, or for "" the one with none.
func (p *Pools) For(name string, certificate func() (*tls.Certificate, error)) *Pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool, ok := p.byName[name]; ok {
		return pool
	}
	pool := &Pool{Pools: p, config: &tls.Config{RootCAs: p.Roots, DynamicRecordSizingDisabled: true, ClientSessionCache: tls.NewLRUClientSessionCache(0)}}
	if name != "" {
		pool.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() }
		// A resumed session would outlive a replaced certificate.
		pool.config.ClientSessionCache = nil
	}
	pool.wide = pool.newTransport(wideWindow)
	pool.narrow = pool.newTransport(narrowWindow)
	if p.byName == nil {
		p.byName = map[string]*Pool{}
	}
	p.byName[name] = pool
	return pool
}

// Close ends every connection.
func (p *Pools) Close() {
	p.closeIdleHTTP2()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.byName {
		pool.idle.closeAll()
	}
	for conn := range p.open.Range {
		conn.(*socket).Close()
	}
}

func (p *Pools) closeIdleHTTP2() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.byName {
		pool.wide.CloseIdleConnections()
		pool.narrow.CloseIdleConnections()
	}
}

// A Trip is one request, and the checked route that it must take.
type Trip struct {
	// Request has a context that carries its lease.
	Request *http.Request
	Route   *Route
	// IsBodyAtHand says that reading the request's body never waits.
	IsBodyAtHand bool
	// Attempt runs before the request is written, and again if a kept-alive
	// connection turns out dead and a safe request is repeated.
	Attempt func(conn net.Conn, address string)
	// Interim gets each response with a status below 200, perhaps after Send has returned.
	Interim func(status int, header textproto.MIMEHeader) error
}

// Send returns the origin's final response.
func (p *Pool) Send(trip Trip) (*http.Response, error) {
	if isUpgrade(trip.Request) || !p.idle.isIndirect(originOf(trip.Request)) {
		return p.sendDirectly(trip)
	}
	return p.sendByTransport(trip, nil)
}

// dial goes only where the trip's route leads.
func (p *Pool) dial(ctx context.Context, trip Trip) (*originConn, error) {
	if p.openCount.Load() >= maxOpen {
		p.closeIdleHTTP2()
	}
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
	config.ServerName = trip.Request.URL.Hostname()
	if !isUpgrade(trip.Request) {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(s, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		s.Close()
		return nil, err
	}
	c.Conn = secured
	c.isDirect = c.isDirect && secured.ConnectionState().NegotiatedProtocol != "h2"
	return c, nil
}
