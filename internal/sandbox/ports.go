//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"postern/audit"
	"postern/internal/machine"
)

const (
	maxPorts        = 64
	maxPortSessions = 1024
)

// ErrTooManySessions refuses one more connection to a guest's ports.
var ErrTooManySessions = fmt.Errorf("this sandbox's ports have their %d connections already: close one", maxPortSessions)

var errNetworkEnded = Refused{errors.New("the sandbox's network has ended")}

// ownPorts are this process's listeners, which no guest may reach.
var ownPorts sync.Map

func isOwnPort(port uint16) bool {
	_, own := ownPorts.Load(port)
	return own
}

// Protect keeps every sandbox of this process from listener, until release is called.
func Protect(listener net.Listener) (release func()) {
	port := uint16(listener.Addr().(*net.TCPAddr).Port)
	ownPorts.Store(port, listener)
	return func() { ownPorts.CompareAndDelete(port, listener) }
}

// ports are the guest's that are open on the host.
type ports struct {
	relays   sync.WaitGroup
	sessions atomic.Int64

	ctx    context.Context
	cancel context.CancelFunc

	// mu guards open, and keeps a port from opening after close.
	mu   sync.Mutex
	open map[uint16]string
}

func newPorts() *ports {
	ctx, cancel := context.WithCancel(context.Background())
	return &ports{ctx: ctx, cancel: cancel, open: map[uint16]string{}}
}

// close ends every port and connection, for good.
func (p *ports) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel()
}

// Publish opens a guest's port on the host's loopback, at hostPort or for 0 at a free one, and returns the address.
func (s *Sandbox) Publish(hostPort, guestPort uint16) (string, error) {
	p := s.ports
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s.networkHasEnded():
		return "", errNetworkEnded
	case p.open[guestPort] != "" && hostPort == 0:
		return p.open[guestPort], nil
	case len(p.open) >= maxPorts:
		return "", Refused{fmt.Errorf("a sandbox can publish %d ports", maxPorts)}
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(hostPort)})
	if err != nil {
		return "", fmt.Errorf("publish port %d: %w", guestPort, err)
	}
	release := Protect(listener)
	p.open[guestPort] = listener.Addr().String()
	context.AfterFunc(p.ctx, func() { listener.Close() })
	p.relays.Go(func() {
		defer release()
		for p.ctx.Err() == nil {
			if client, err := listener.AcceptTCP(); err == nil {
				p.relays.Go(func() { s.servePublished(client, guestPort) })
			} else if p.ctx.Err() == nil {
				time.Sleep(50 * time.Millisecond) // Out of descriptors, most likely.
			}
		}
	})
	return p.open[guestPort], nil
}

func (s *Sandbox) networkHasEnded() bool {
	return s.ports.ctx.Err() != nil || s.Guest.inherited.Gateway.Cut
}

func (s *Sandbox) servePublished(client *net.TCPConn, port uint16) {
	defer client.Close()
	if session, err := s.openSession(context.Background(), s.Guest.Machine().DialPort, port, client.RemoteAddr().String()); err == nil {
		session.relay(client, client.CloseWrite)
	}
}

// DialPort connects to a guest's port for the client at the address from. The connection
// is recorded and counted as one to a published port is, and ends when the network is cut.
func (s *Sandbox) DialPort(ctx context.Context, port uint16, from string) (net.Conn, error) {
	if s.held.Load() {
		return nil, ErrHeld
	}
	session, err := s.openSession(ctx, s.Guest.Machine().DialPortWhole, port, from)
	if err != nil {
		return nil, err
	}
	// Unlike a stream to the guest, a pipe can be closed whether or not the guest agrees.
	ours, theirs := net.Pipe()
	go session.relay(ours, ours.Close)
	return theirs, nil
}

// A portSession is one connection to a guest's port.
type portSession struct {
	sandbox *Sandbox
	guest   machine.Conn
	started time.Time
	result  audit.Record
}

type portDialer func(ctx context.Context, port uint16) (machine.Conn, error)

// openSession records a connection before it makes it. Unless it fails, relay must follow.
func (s *Sandbox) openSession(ctx context.Context, dial portDialer, port uint16, from string) (*portSession, error) {
	if err := s.takeSession(); err != nil {
		return nil, err
	}
	record := &audit.Record{Kind: audit.KindIngress, ID: NewID(), Port: port, Address: from}
	if err := s.log.writeIfRoom(record); err != nil {
		s.ports.releaseSession()
		return nil, err
	}
	session := &portSession{sandbox: s, started: time.Now(), result: audit.Record{Kind: audit.KindResult, ID: record.ID}}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ports.ctx, cancel)()
	var err error
	session.guest, err = dial(ctx, port)
	if err != nil {
		session.result.Error = err.Error()
		session.finish()
		return nil, err
	}
	return session, nil
}

func (s *Sandbox) takeSession() error {
	p := s.ports
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.networkHasEnded() {
		return errNetworkEnded
	}
	if p.sessions.Load() >= maxPortSessions {
		return ErrTooManySessions
	}
	p.sessions.Add(1)
	p.relays.Add(1)
	return nil
}

func (p *ports) releaseSession() {
	p.sessions.Add(-1)
	p.relays.Done()
}

// relay copies both ways, and calls closeWrite when the guest has no more to send.
func (p *portSession) relay(client net.Conn, closeWrite func() error) {
	defer p.finish()
	defer p.guest.Close()
	defer context.AfterFunc(p.sandbox.ports.ctx, func() { client.Close() })()
	var sending sync.WaitGroup
	sending.Go(func() {
		p.result.BytesIn, _ = io.Copy(p.guest, client) // Either side may end it.
		_ = p.guest.CloseWrite()
	})
	p.result.BytesOut, _ = io.Copy(client, p.guest)
	_ = closeWrite()
	sending.Wait()
}

func (p *portSession) finish() {
	p.result.DurationMS = float64(time.Since(p.started).Microseconds()) / 1000
	_ = p.sandbox.log.Write(&p.result) // The stream counts what it loses.
	p.sandbox.ports.releaseSession()
}
