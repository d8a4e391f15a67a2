package hostile

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
)

// socketBuffer keeps thousands of stalled connections from filling the kernel's memory for sockets.
const socketBuffer = 128 * kib

func shrinkBuffers(conn *net.TCPConn) {
	// A closed connection needs no buffers.
	_ = conn.SetReadBuffer(socketBuffer)
	_ = conn.SetWriteBuffer(socketBuffer)
}

// narrowWindow keeps the gateway's socket from growing, so that what the guest leaves unread soon backs up into the gateway.
func narrowWindow(_, _ string, socket syscall.RawConn) error {
	var failure error
	err := socket.Control(func(fd uintptr) {
		failure = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 8*kib)
	})
	return errors.Join(err, failure)
}

// traffic counts the bytes of many connections.
type traffic struct{ sent, received atomic.Int64 }

type countedConn struct {
	net.Conn
	traffic *traffic
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.received.Add(int64(n))
	return n, err
}

// Write counts a long write as it proceeds.
func (c countedConn) Write(p []byte) (written int, err error) {
	for err == nil && written < len(p) {
		var n int
		n, err = c.Conn.Write(p[written:min(len(p), written+socketBuffer)])
		written += n
		c.traffic.sent.Add(int64(n))
	}
	return written, err
}

type countedListener struct {
	net.Listener
	traffic *traffic
}

func (l countedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	shrinkBuffers(conn.(*net.TCPConn))
	return countedConn{Conn: conn, traffic: l.traffic}, nil
}
