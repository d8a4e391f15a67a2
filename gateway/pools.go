package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"postern/gateway/internal/upstream"
)

// pools holds one sandbox's connections to origins. Each client certificate has
// a pool of its own, so a request that may not use one never rides on it.
type pools struct {
	network *upstream.Network
	roots   *x509.CertPool

	mu     sync.Mutex
	byName map[string]*http.Transport
	// open lets close reach HTTP/2 connections that do not yet count as idle.
	open sync.Map
}

type routeKey struct{}

func (p *pools) transport(name string, certificate func() (*tls.Certificate, error)) *http.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	if transport, ok := p.byName[name]; ok {
		return transport
	}
	config := &tls.Config{RootCAs: p.roots, ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	if name != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() }
		// A resumed session would outlive a replaced certificate.
		config.ClientSessionCache = nil
	}
	transport := &http.Transport{
		DialContext: p.dial, TLSClientConfig: config,
		ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConns: 256, MaxIdleConnsPerHost: 64, IdleConnTimeout: 90 * time.Second,
		TLSHandshakeTimeout: handshakeTimeout, ExpectContinueTimeout: time.Second,
		MaxResponseHeaderBytes: 1 << 20,
	}
	if p.byName == nil {
		p.byName = map[string]*http.Transport{}
	}
	p.byName[name] = transport
	return transport
}

// dial goes only where the request's checked route leads.
func (p *pools) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	route, ok := ctx.Value(routeKey{}).(*upstream.Route)
	if !ok {
		return nil, errors.New("the request has no checked route")
	}
	conn, err := p.network.Connect(ctx, route)
	if err != nil {
		return nil, err
	}
	pooled := &pooledConn{Conn: conn, pools: p}
	p.open.Store(pooled, true)
	return pooled, nil
}

func (p *pools) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, transport := range p.byName {
		transport.CloseIdleConnections()
	}
	for conn := range p.open.Range {
		conn.(*pooledConn).Close()
	}
}

type pooledConn struct {
	*upstream.Conn
	pools *pools
}

func (c *pooledConn) Close() error {
	c.pools.open.Delete(c)
	return c.Conn.Close()
}

// dialledAddress returns where one of the pools' connections leads.
func dialledAddress(conn net.Conn) string {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if pooled, ok := conn.(*pooledConn); ok {
		return pooled.Address
	}
	return ""
}

// buffers serves ReverseProxy.
type buffers struct{ pool sync.Pool }

const bufferSize = 32 << 10

var copyBuffers buffers

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
