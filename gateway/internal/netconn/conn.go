// Package netconn looks at the first bytes of a guest's connection without using
// them up, and joins two connections.
package netconn

import (
	"errors"
	"io"
	"net"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Conn is a connection whose next bytes can be read twice.
type Conn struct {
	net.Conn
	// Charge, if it is set, is told of bytes that were read, before they are used.
	Charge func(n int) error
	// Pace, if it is set, is told the same, and may wait.
	Pace func(n int)

	ahead []byte
	out   gatherer
}

// New returns conn with bytes that were already read from it put back.
func New(conn net.Conn, ahead []byte) *Conn { return &Conn{Conn: conn, ahead: ahead} }

func (c *Conn) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		c.ahead = nil
		return c.read(p)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

func (c *Conn) read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.Pace != nil && n > 0 {
		c.Pace(n)
	}
	if c.Charge == nil {
		return n, err
	}
	if refusal := c.Charge(n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// HasAhead reports whether bytes wait that were read already.
func (c *Conn) HasAhead() bool { return len(c.ahead) > 0 }

// Peek waits for n bytes, and returns all that are at hand.
func (c *Conn) Peek(n int) ([]byte, error) {
	for len(c.ahead) < n {
		c.ahead = slices.Grow(c.ahead, 2048)
		read, err := c.read(c.ahead[len(c.ahead):cap(c.ahead)])
		c.ahead = c.ahead[:len(c.ahead)+read]
		if err != nil && len(c.ahead) < n {
			return c.ahead, err
		}
	}
	return c.ahead, nil
}

// CloseWrite tells the peer that no more will be sent.
func (c *Conn) CloseWrite() error { return CloseWrite(c.Conn) }

// CloseWrite half-closes conn if it can, and else closes it.
func CloseWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// NetConn returns the connection underneath.
func (c *Conn) NetConn() net.Conn { return c.Conn }

func innermost(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

// WasReset reports whether the peer has reset conn. It reads nothing, so it works behind bytes that wait.
func WasReset(conn net.Conn) (wasReset bool) {
	socket, ok := innermost(conn).(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	closed := raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(polled, 0) // After a failure, no event is set.
		wasReset = polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
	})
	return wasReset || closed != nil
}

// Reset closes conn so that its peer sees an error, not an end.
func Reset(conn net.Conn) {
	conn = innermost(conn)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // At worst the close is an orderly one.
	}
	conn.Close()
}

const spliceBuffer = 32 << 10

// Splice copies both ways until both have ended. An end travels on as a
// half-close, and an error as a reset. Bytes are read through fromA and fromB.
func Splice(a, b net.Conn, fromA, fromB io.Reader) error {
	results := make(chan error, 2)
	relay := func(to net.Conn, from io.Reader) {
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, from, make([]byte, spliceBuffer))
		if err == nil {
			_ = CloseWrite(to) // If the peer is gone, the other direction says so.
		}
		results <- err
	}
	go relay(b, fromA)
	go relay(a, fromB)
	var first error
	for range 2 {
		if err := <-results; err != nil && first == nil {
			first = err
			Reset(a)
			Reset(b)
		}
	}
	if errors.Is(first, net.ErrClosed) {
		return nil
	}
	return first
}
