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
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/envd"
	"postern/internal/guest/trust"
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
	// Tasks is the cgroup of all processes but the agent. It is nil if Shared.
	Tasks *os.File
	// Changes is a file of the disk that lists what the agent wrote for one sandbox. It is empty if Shared.
	Changes string
}

// Agent serves one host.
type Agent struct {
	system   System
	children *children
	freezer  freezer
	server   func() *envd.Server

	mu      sync.Mutex // guards env and changes, and keeps calls of system.Put apart
	env     []string   // what prepare adds to every command's environment
	changes []change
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
	a.server = sync.OnceValue(func() *envd.Server { return envd.Start(guest{a}) })
	return a, errors.Join(a.takeBackEarlier(), a.setNames(), os.MkdirAll(system.Workspace, 0o755))
}

// Serve dials the host and serves it until the connection ends. After a restore, it dials the new host.
func (a *Agent) Serve() error {
	restored, err := wakeCalls()
	if err != nil {
		return err
	}
	for {
		conn, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(tap.GatewayAddr, agentproto.Port)))
		if err != nil {
			return fmt.Errorf("dial the host: %w", err)
		}
		session, err := yamux.Server(conn, agentproto.Multiplexing())
		if err != nil {
			return err
		}
		go func() {
			for stream, err := session.Accept(); err == nil; stream, err = session.Accept() {
				go a.serveStream(stream)
			}
		}()
		select {
		case <-restored:
		case <-session.CloseChan():
			// A restored guest may be reset by its new host before it is called.
			select {
			case <-restored:
			case <-time.After(30 * time.Second):
				return errors.New("the connection to the host ended")
			}
		}
		_ = conn.SetLinger(0) // It may be closed.
		session.Close()
	}
}

func (a *Agent) serveStream(conn net.Conn) {
	stream := agentproto.NewStream(conn)
	request, err := stream.ReceiveRequest()
	if err == nil && request.Op == agentproto.Serve {
		finish(stream, nil, nil)
		a.server().Serve(conn)
		return
	}
	defer conn.Close()
	switch {
	case err == nil && request.Op == agentproto.Run:
		a.run(stream, request)
		return
	case err == nil && request.Op == agentproto.Dial:
		relay(conn, stream, request)
		return
	}
	if err == nil {
		err = a.perform(stream, request)
	}
	finish(stream, nil, err)
	_, _ = io.Copy(io.Discard, conn) // the host may still be sending
}

func (a *Agent) perform(stream *agentproto.Stream, request agentproto.Request) error {
	switch request.Op {
	case agentproto.Hello:
		return a.greet(request)
	case agentproto.SetClock:
		return a.correctClock(request.Time)
	case agentproto.Freeze:
		return a.freeze()
	case agentproto.Flush:
		return a.flush(request.Kill)
	case agentproto.AddUser:
		return a.addUser(request.User, request.Sudo)
	case agentproto.WarmUp:
		trust.WarmUp(os.DirFS("/"))
		runtime.GC()
		return nil
	case agentproto.Export:
		return a.export(stream)
	case agentproto.Prepare:
		return a.prepare(request)
	case agentproto.CopyIn, agentproto.CopyHomeIn:
		return a.copyIn(stream, request)
	case agentproto.CopyOut:
		return a.copyOut(stream)
	case agentproto.CopyPathIn:
		return guest{a}.Unpack(request, &upload{stream: stream})
	case agentproto.CopyPathOut:
		return guest{a}.Pack(request, stream)
	case agentproto.CopyHomeOut:
		return a.copyHomeOut(stream, request)
	}
	return fmt.Errorf("request %d is unknown", request.Op)
}

// finish sends the last frame. If that fails, nobody is left to tell.
func finish(stream *agentproto.Stream, result []byte, err error) {
	kind := agentproto.Done
	if err != nil {
		kind, result = agentproto.Failed, []byte(err.Error())
	}
	_ = stream.Send(kind, result[:min(len(result), agentproto.MaxData)])
}
