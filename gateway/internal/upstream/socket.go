package upstream

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"postern/gateway/internal/netconn"
)

// errNothingYet is temporary, so crypto/tls goes on after it.
var errNothingYet error = &net.OpError{Op: "read", Err: syscall.EAGAIN}

// A socket is a pool's connection, below TLS. Only its reader uses the fields that are not atomic.
type socket struct {
	*Conn
	pools *Pools
	// raw is nil if the connection is no plain socket.
	raw syscall.RawConn
	// probing makes Read return errNothingYet in place of waiting. Anything else that it finds clears it.
	probing bool
	// beforeWait, if it is set, runs whenever Read is about to wait.
	beforeWait func()

	// crypto/tls reads one record at a time, so a socket with a buffer reads ahead.
	buffer *netconn.Bulk
	ahead  []byte

	writeFailed, closed atomic.Bool
}

func newSocket(conn *Conn, pools *Pools) *socket {
	s := &socket{Conn: conn, pools: pools}
	if tcp, ok := conn.NetConn().(*net.TCPConn); ok && !conn.HasAhead() {
		s.raw, _ = tcp.SyscallConn() // Without it, the transport takes over.
	}
	pools.open.Store(s, true)
	pools.openCount.Add(1)
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case s.probing:
		return 0, s.probe()
	case s.buffer == nil:
		return s.read(p)
	case len(s.ahead) == 0:
		n, err := s.read(s.buffer[:])
		if n == 0 {
			return 0, err
		}
		s.ahead = s.buffer[:n]
	}
	n := copy(p, s.ahead)
	s.ahead = s.ahead[n:]
	return n, nil
}

func (s *socket) read(p []byte) (int, error) {
	if s.beforeWait != nil {
		n, err := s.readNow(p)
		if n > 0 {
			return n, nil
		}
		if err != nil && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) {
			// The kernel reports it once, and a second read would look like an orderly end.
			return 0, err
		}
		s.beforeWait()
	}
	return s.Conn.Read(p)
}

// readNow never waits.
func (s *socket) readNow(p []byte) (n int, err error) {
	closed := s.raw.Control(func(fd uintptr) { n, err = syscall.Read(int(fd), p) })
	if closed != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

func (s *socket) probe() error {
	var one [1]byte
	_, err := s.readNow(one[:])
	if errors.Is(err, syscall.EAGAIN) {
		return errNothingYet
	}
	s.probing = false
	return errors.New("the connection is not quiet")
}

// reset ends what one response asked for, and reports whether nothing was read beyond it.
func (s *socket) reset() bool {
	isClean := len(s.ahead) == 0
	if s.buffer != nil {
		s.buffer.Release()
	}
	s.beforeWait = nil
	s.buffer = nil
	s.ahead = nil
	return isClean
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if err != nil {
		s.writeFailed.Store(true)
	}
	return n, err
}

func (s *socket) Close() error {
	if !s.closed.Swap(true) {
		s.pools.open.Delete(s)
		s.pools.openCount.Add(-1)
	}
	return s.Conn.Close()
}
