//go:build linux

package server

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

// tlsHandshake is the first byte of a TLS connection, and of no request in HTTP.
const tlsHandshake = 0x16

// A mixedListener takes TLS and plain connections at one port.
type mixedListener struct {
	net.Listener
	config *tls.Config
	// patience is how long a connection may take to send its first byte.
	patience time.Duration

	sorted   chan net.Conn
	failures chan error
	closed   chan struct{}
	close    func()
}

func alsoTLS(plain net.Listener, config *tls.Config, patience time.Duration) net.Listener {
	l := &mixedListener{Listener: plain, config: config, patience: patience, sorted: make(chan net.Conn), failures: make(chan error), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	go l.acceptAll()
	return l
}

func (l *mixedListener) acceptAll() {
	for {
		conn, err := l.Listener.Accept()
		if err == nil {
			go l.sort(conn)
			continue
		}
		select {
		case l.failures <- err:
		case <-l.closed:
			return
		}
	}
}

func (l *mixedListener) sort(conn net.Conn) {
	first, err := peek(conn, l.patience)
	if err != nil {
		conn.Close()
		return
	}
	if first == tlsHandshake {
		conn = tls.Server(conn, l.config)
	}
	select {
	case l.sorted <- conn:
	case <-l.closed:
		conn.Close()
	}
}

// peek leaves the byte in the socket, so that a plain connection needs no wrapper.
func peek(conn net.Conn, patience time.Duration) (byte, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	var first [1]byte
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		_, _, failure = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		return !errors.Is(failure, syscall.EAGAIN)
	})
	return first[0], errors.Join(err, failure, conn.SetReadDeadline(time.Time{}))
}

func (l *mixedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.sorted:
		return conn, nil
	case err := <-l.failures:
		return nil, err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *mixedListener) Close() error {
	l.close()
	return l.Listener.Close()
}
