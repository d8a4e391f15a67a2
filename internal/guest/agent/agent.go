//go:build linux

// Package agent serves Postern's requests inside a guest. It must be the first
// process of its PID namespace. Nothing here is a guard: a guest with root can
// replace it, so the host trusts none of its answers.
package agent

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"postern/internal/guest/wire"
	"postern/tap"
)

// System is what differs between a virtual machine and a sandbox on the host.
type System struct {
	// Put writes a file that every user can read, and the folders above it.
	Put func(path string, data []byte) error
	// Workspace is the folder that is copied in and out.
	Workspace string
	// Homes holds the home folders that the agent makes.
	Homes string
	// Dir is the default working folder. If it is empty, that is the user's home.
	Dir string
	// Path is the default PATH. If it is empty, that is the usual one.
	Path string
	// Shared says that the clock and the accounts' home folders are the host's, and so off limits.
	Shared bool
	// OneUser says that only user 0 exists, as in an ordinary user's namespace.
	OneUser bool
}

// Agent serves one host.
type Agent struct {
	system   System
	children *children

	mu  sync.Mutex // guards env, and keeps calls of system.Put apart
	env []string   // what prepare adds to every command's environment
}

// OutliveSignals keeps a stray `kill 1` from ending the guest. It catches
// signals, because children would inherit ignoring them.
func OutliveSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
}

// New sets up the guest's names and folders.
func New(system System) (*Agent, error) {
	unix.Umask(0o022)
	a := &Agent{system: system, children: newChildren()}
	return a, errors.Join(a.setNames(), os.MkdirAll(system.Workspace, 0o755))
}

// Serve dials the host and serves it until the connection ends.
func (a *Agent) Serve() error {
	conn, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(tap.GatewayAddr, wire.Port)))
	if err != nil {
		return fmt.Errorf("dial the host: %w", err)
	}
	session, err := yamux.Server(conn, wire.Multiplexing())
	if err != nil {
		return err
	}
	for {
		stream, err := session.Accept()
		if err != nil {
			return fmt.Errorf("the connection to the host ended: %w", err)
		}
		go a.serveStream(stream)
	}
}

func (a *Agent) serveStream(conn net.Conn) {
	defer conn.Close()
	stream := wire.NewStream(conn)
	request, err := stream.ReceiveRequest()
	if err == nil && request.Op == wire.Run {
		a.run(stream, request)
		return
	}
	if err == nil {
		err = a.perform(stream, request)
	}
	finish(stream, nil, err)
	_, _ = io.Copy(io.Discard, conn) // the host may still be sending
}

func (a *Agent) perform(stream *wire.Stream, request wire.Request) error {
	switch request.Op {
	case wire.Hello:
		return a.setClock(request.Time)
	case wire.Prepare:
		return a.prepare(request)
	case wire.CopyIn:
		return a.copyIn(stream, request.User)
	case wire.CopyOut:
		return a.copyOut(stream)
	}
	return fmt.Errorf("request %d is unknown", request.Op)
}

// finish sends the last frame. If that fails, nobody is left to tell.
func finish(stream *wire.Stream, result []byte, err error) {
	kind := wire.Done
	if err != nil {
		kind, result = wire.Failed, []byte(err.Error())
	}
	_ = stream.Send(kind, result[:min(len(result), wire.MaxData)])
}

// setClock matters because a guest that lags would find new certificates not yet valid.
func (a *Agent) setClock(now time.Time) error {
	if a.system.Shared {
		return nil
	}
	return unix.Settimeofday(new(unix.NsecToTimeval(now.UnixNano())))
}
