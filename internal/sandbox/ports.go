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
)

const (
	maxPorts        = 64
	maxPortSessions = 1024
)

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
	case p.ctx.Err() != nil || s.Guest.inherited.Gateway.Cut:
		return "", Refused{errors.New("the sandbox's network has ended")}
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
				p.relays.Go(func() { s.relay(client, guestPort) })
			} else if p.ctx.Err() == nil {
				time.Sleep(50 * time.Millisecond) // Out of descriptors, most likely.
			}
		}
	})
	return p.open[guestPort], nil
}

func (s *Sandbox) relay(client *net.TCPConn, port uint16) {
	p := s.ports
	defer client.Close()
	sessions := p.sessions.Add(1)
	defer p.sessions.Add(-1)
	if sessions > maxPortSessions {
		return
	}
	started := time.Now()
	record := &audit.Record{Kind: audit.KindIngress, ID: NewID(), Port: port, Address: client.RemoteAddr().String()}
	if err := s.log.writeIfRoom(record); err != nil {
		return
	}
	result := &audit.Record{Kind: audit.KindResult, ID: record.ID}
	if guest, err := s.Guest.Machine().DialPort(p.ctx, port); err != nil {
		result.Error = err.Error()
	} else {
		defer guest.Close()
		defer context.AfterFunc(p.ctx, func() { client.Close() })()
		var sending sync.WaitGroup
		sending.Go(func() {
			result.BytesIn, _ = io.Copy(guest, client) // Either side may end it.
			_ = guest.CloseWrite()
		})
		result.BytesOut, _ = io.Copy(client, guest)
		_ = client.CloseWrite()
		sending.Wait()
	}
	result.DurationMS = float64(time.Since(started).Microseconds()) / 1000
	_ = s.log.Write(result) // The stream counts what it loses.
}
