package router

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"postern/internal/fleet"
)

const (
	connectTimeout = 5 * time.Second
	statusTimeout  = 5 * time.Second
	// idleTimeout is below the servers' own, so that they never close a connection just as it is used.
	idleTimeout = 90 * time.Second
	maxIdle     = 256
	// A server asks for a body only once it has the sandbox, which may be coming from the store.
	continueTimeout = time.Hour
)

// A link reaches one address. Nothing is sent there until the peer has proved, on that very connection, that it holds the fleet's key.
type link struct {
	address   string
	transport *http.Transport

	mu sync.Mutex // guards what follows
	// patience ends when the peer has been silent for too long, and with it each call that has no answer yet.
	patience context.Context
	giveUp   context.CancelFunc
}

// An unconnected says that the peer got no part of a request.
type unconnected struct{ error }

func (u unconnected) Unwrap() error { return u.error }

func newLink(address string, config *tls.Config) *link {
	l := &link{address: address, transport: &http.Transport{
		DialTLSContext:      func(ctx context.Context, _, _ string) (net.Conn, error) { return connect(ctx, address, config) },
		MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: continueTimeout, DisableCompression: true,
	}}
	l.patience, l.giveUp = context.WithCancel(context.Background())
	return l
}

func connect(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	plain, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, unconnected{err}
	}
	conn := tls.Client(plain, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
		if ctx.Err() != nil {
			return nil, unconnected{ctx.Err()}
		}
		return nil, unconnected{fmt.Errorf("it has not proved that it holds this router's fleet key (%w)", err)}
	}
	return conn, nil
}

// roundTrip needs a request whose context ends.
func (l *link) roundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context())
	l.mu.Lock()
	stop := context.AfterFunc(l.patience, cancel)
	l.mu.Unlock()
	defer stop()
	r.URL.Scheme, r.URL.Host = "https", l.address
	return l.transport.RoundTrip(r.WithContext(ctx))
}

// abandonCalls is for a peer that has gone without closing its connections.
func (l *link) abandonCalls() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.giveUp()
	l.patience, l.giveUp = context.WithCancel(context.Background())
	l.transport.CloseIdleConnections()
}

// ask calls one of the routes that a server has for routers.
func (l *link) ask(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+l.address+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := l.roundTrip(request)
	if err == nil && response.StatusCode/100 != 2 {
		return nil, readRefusal(response).problem
	}
	return response, err
}

func (l *link) readStatus(ctx context.Context, domain string) (status fleet.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	response, err := l.ask(ctx, http.MethodGet, fleet.StatusPath)
	if err != nil {
		return status, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxStatus))
	if err == nil {
		err = json.Unmarshal(content, &status)
	}
	switch {
	case err != nil:
		return status, err
	case status.Format != fleet.StatusFormat:
		return status, fmt.Errorf("its status has format %d, where this Postern reads %d", status.Format, fleet.StatusFormat)
	case status.Domain != domain:
		// The two would disagree on which names are a sandbox's, and which the API's.
		return status, fmt.Errorf("its domain is %s and this router's is %s: give both the same --domain", status.Domain, domain)
	}
	return status, nil
}
