//go:build linux

package machine

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/tap"
)

const (
	heartbeat   = 5 * time.Second
	missedBeats = 12
	// longestPause is about the most that the kernel can count.
	longestPause = 20 * 24 * time.Hour

	// streamWindow is the most unread bytes that one stream holds on the host, and the least that yamux allows.
	streamWindow = 256 << 10
	// maxStreams has room for every connection to published ports, and for calls beside them.
	maxStreams = 1280
)

var (
	errAgent          = errors.New("the guest's agent broke the protocol")
	errTooManyStreams = fmt.Errorf("the guest has %d calls and connections that it has not ended: end some, or start another sandbox", maxStreams)
)

// callAgent tells a restored agent to dial again, until stop is called.
func (m *Machine) callAgent() (stop func()) {
	ctx, stop := context.WithCancel(m.life)
	call := []byte(rand.Text()[:agentproto.WakeSize])
	go func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = m.network.DNS.WriteToUDPAddrPort(call, netip.AddrPortFrom(tap.GuestAddr, agentproto.Port)) // The next one may get through.
		}
	}()
	return stop
}

// acceptAgent takes the first connection to the agent's port. It is the
// agent's, because no other process runs before the greeting.
func (m *Machine) acceptAgent() (*net.TCPConn, error) {
	defer context.AfterFunc(m.life, func() { m.network.TCP.Close() })()
	for {
		conn, err := m.network.TCP.AcceptTCP()
		if err != nil || conn.LocalAddr().String() == netip.AddrPortFrom(tap.GatewayAddr, agentproto.Port).String() {
			return conn, err
		}
		// A restored kernel has repeated a frozen process's attempt.
		conn.Close()
	}
}

func (m *Machine) greet() error {
	return m.call(m.life, agentproto.Request{Op: agentproto.Hello, Time: time.Now(), Seed: []byte(rand.Text() + rand.Text())}, nil)
}

// connect attaches the agent. Any later connection is the gateway's to judge.
func (m *Machine) connect() error {
	conn, err := m.acceptAgent()
	if err != nil {
		return err
	}
	if err := outlastPauses(conn); err != nil {
		conn.Close()
		return err
	}
	if err := m.attach(conn); err != nil {
		return err
	}
	// What was not sent must not keep the namespace alive after Close.
	if err := conn.SetLinger(0); err != nil {
		return err
	}
	if m.info.VMM != None {
		go m.keepClock(time.Tick(clockCheck), time.Now)
	}
	return m.greet()
}

// outlastPauses keeps the kernel from giving up on a guest that stands still, which it would do a quarter
// of an hour after anything was sent. The heartbeat finds one that has hung.
func outlastPauses(conn *net.TCPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var refusal error
	err = raw.Control(func(fd uintptr) {
		refusal = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(longestPause.Milliseconds()))
	})
	return errors.Join(err, refusal, conn.SetKeepAlive(false))
}

func (m *Machine) attach(conn net.Conn) error {
	guarded := &replyOnlyConn{Conn: conn, violated: func() { m.stop(errAgent) }}
	config := agentproto.Multiplexing()
	config.MaxStreamWindowSize = streamWindow
	session, err := yamux.Client(guarded, config)
	if err != nil {
		conn.Close()
		return err
	}
	m.session = session
	go m.watch(heartbeat)
	return nil
}

// watch ends a guest that has hung or cut its own network, and closes the
// session of one that has ended.
func (m *Machine) watch(interval time.Duration) {
	defer m.session.Close()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	answered := make(chan struct{}, 1)
	waiting, missed := false, 0
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.session.CloseChan():
			m.stop(ErrStopped)
		case <-answered:
			waiting, missed = false, 0
		case <-ticker.C:
			switch {
			case m.paused.Load():
				missed = 0
			case !waiting:
				waiting = true
				go func() {
					_, _ = m.session.Ping() // it fails only if the session has closed
					answered <- struct{}{}
				}()
			default:
				missed++
				m.missedBeat.Store(true)
				if missed >= missedBeats {
					m.stop(fmt.Errorf("%w: its agent has not answered for %s", ErrStopped, missedBeats*interval))
				}
			}
		}
	}
}

// replyOnlyConn fails a connection on which the guest opens a stream or sends a
// ping. For each of those, yamux would hold memory with no bound of its own.
type replyOnlyConn struct {
	net.Conn
	violated func()

	header [12]byte // version, type, flags, stream, length
	filled int      // bytes of header seen
	body   uint32   // bytes of data still to pass
}

func (c *replyOnlyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.scan(p[:n]) {
		c.violated()
		return 0, errAgent
	}
	return n, err
}

func (c *replyOnlyConn) scan(p []byte) bool {
	const typeData, flagSYN = 0, 1
	for len(p) > 0 {
		if c.body > 0 {
			skipped := min(uint32(len(p)), c.body)
			c.body, p = c.body-skipped, p[skipped:]
			continue
		}
		copied := copy(c.header[c.filled:], p)
		c.filled, p = (c.filled+copied)%len(c.header), p[copied:]
		if c.filled > 0 {
			break
		}
		if binary.BigEndian.Uint16(c.header[2:])&flagSYN != 0 {
			return false
		}
		if c.header[1] == typeData {
			c.body = binary.BigEndian.Uint32(c.header[8:])
		}
	}
	return true
}

// openStream refuses past maxStreams. A stream is freed only when the agent closes its end too, and
// a guest can keep it from doing so.
func (m *Machine) openStream() (*yamux.Stream, error) {
	waiting := int(m.opening.Add(1))
	defer m.opening.Add(-1)
	if m.session.NumStreams()+waiting > maxStreams {
		return nil, errTooManyStreams
	}
	stream, err := m.session.OpenStream()
	if err != nil {
		return nil, streamError(err)
	}
	return stream, nil
}

// exchange sends a request and lets talk handle its stream. It returns at once
// when ctx ends, even if talk is stuck in the caller's reader or writer.
func (m *Machine) exchange(ctx context.Context, request agentproto.Request, talk func(*agentproto.Stream) error) error {
	if err := errors.Join(context.Cause(ctx), m.Err()); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() {
		conn, err := m.openStream()
		if err != nil {
			result <- err
			return
		}
		// Closing tells the agent to stop, and draining lets it.
		defer io.Copy(io.Discard, conn) //nolint:errcheck // the result is known by then
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		stream := agentproto.NewStream(conn)
		err = stream.SendRequest(request)
		if err == nil {
			err = talk(stream)
		}
		result <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-result:
		return m.explain(ctx, err)
	}
}

// explain replaces the symptom of a failure with its cause.
func (m *Machine) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case m.session.IsClosed():
		m.stop(ErrStopped)
	case errors.Is(err, errAgent):
		m.stop(err)
	}
	if cause := m.Err(); cause != nil {
		return cause
	}
	return err
}

func streamError(err error) error { return fmt.Errorf("%w: %v", errAgent, err) } //nolint:errorlint // an io.EOF must not pass for a clean end
