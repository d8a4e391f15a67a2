package upstream

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"postern/gateway/internal/netconn"
)

// A read of bulkRead bytes shows that more are likely to wait.
const bulkRead = 8 << 10

// errNothingYet is temporary, so crypto/tls goes on after it.
var errNothingYet error = &net.OpError{Op: "read", Err: syscall.EAGAIN}

// A socket is a pool's connection, below TLS.
type socket struct {
	*Conn
	pools *Pools
	// raw is nil if the connection is no plain socket.
	raw syscall.RawConn
	// probing makes Read return errNothingYet in place of waiting. Anything else that it finds clears it.
	probing bool

	// crypto/tls reads one record at a time, so in bulk a socket reads ahead.
	inBulk atomic.Bool
	buffer *netconn.Bulk
	ahead  []byte
}

func newSocket(conn *Conn, pools *Pools) *socket {
	s := &socket{Conn: conn, pools: pools}
	if tcp, ok := conn.NetConn().(*net.TCPConn); ok && !conn.HasAhead() {
		s.raw, _ = tcp.SyscallConn() // Without it, the transport takes over.
	}
	pools.open.Store(s, true)
	return s
}

func (s *socket) Read(p []byte) (n int, err error) {
	switch {
	case s.probing:
		return 0, s.probe()
	case len(s.ahead) == 0 && !s.inBulk.Load():
		n, err = s.Conn.Read(p)
		if n >= bulkRead {
			s.enterBulk()
		}
		return n, err
	case len(s.ahead) == 0:
		s.buffer = netconn.NewBulk()
		n, err = s.Conn.Read(s.buffer[:])
		if s.ahead = s.buffer[:n]; n < bulkRead {
			s.leaveBulk()
		}
	}
	n = copy(p, s.ahead)
	if s.ahead = s.ahead[n:]; len(s.ahead) > 0 {
		return n, nil // An error comes again at the next read.
	}
	s.buffer.Release()
	s.buffer, s.ahead = nil, nil
	return n, err
}

func (s *socket) enterBulk() {
	if s.pools.inBulk.Add(1) > netconn.MaxBulkFlows || s.inBulk.Swap(true) {
		s.pools.inBulk.Add(-1)
	}
}

func (s *socket) leaveBulk() {
	if s.inBulk.Swap(false) {
		s.pools.inBulk.Add(-1)
	}
}

func (s *socket) probe() error {
	var found error
	_ = s.raw.Control(func(fd uintptr) { // A closed socket is not quiet either.
		var one [1]byte
		_, found = syscall.Read(int(fd), one[:])
	})
	if len(s.ahead) == 0 && errors.Is(found, syscall.EAGAIN) {
		return errNothingYet
	}
	s.probing = false
	return errors.New("the connection is not quiet")
}

func (s *socket) Close() error {
	s.pools.open.Delete(s)
	defer s.leaveBulk()
	return s.Conn.Close()
}
