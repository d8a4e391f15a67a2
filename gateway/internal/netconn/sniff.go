package netconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// A Protocol is what a connection opens with.
type Protocol int

// The protocols.
const (
	Other Protocol = iota
	TLS
	HTTP
)

const (
	maxMethod = 24
	// maxHello is the most that crypto/tls takes, in records of one byte each.
	maxHello = 6 << 16
)

// Sniff reads just enough to tell the protocol. With an error, it is Other.
func (c *Conn) Sniff() (Protocol, error) {
	isTLS, err := c.OpensWithTLS()
	if err != nil {
		return Other, err
	}
	if isTLS {
		return TLS, nil
	}
	for i := 0; i <= maxMethod; i++ {
		head, err := c.Peek(i + 1)
		if err != nil {
			return Other, err
		}
		if head[i] == ' ' && i > 0 {
			return HTTP, nil
		}
		if letter := head[i] | 0x20; (letter < 'a' || letter > 'z') && head[i] != '-' && head[i] != '_' {
			break
		}
	}
	return Other, nil
}

// OpensWithTLS reports whether a TLS record of any type comes first: servers
// skip some records that stand before a ClientHello.
func (c *Conn) OpensWithTLS() (bool, error) {
	head, err := c.Peek(1)
	if err != nil || head[0] < 20 || head[0] > 23 {
		return false, err
	}
	head, err = c.Peek(2)
	return err == nil && head[1] == 3, err
}

var errSeen = errors.New("the ClientHello was read")

// PeekServerName returns the SNI of the ClientHello that comes next, or "".
func (c *Conn) PeekServerName() (string, error) {
	var name string
	err := tls.Server(&lookahead{Conn: c.Conn, source: c}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errSeen
		},
	}).Handshake()
	if !errors.Is(err, errSeen) {
		return "", fmt.Errorf("the TLS ClientHello cannot be read: %w", err)
	}
	return name, nil
}

// A lookahead lets crypto/tls parse without consuming or answering.
type lookahead struct {
	net.Conn
	source *Conn
	offset int
}

func (l *lookahead) Read(p []byte) (int, error) {
	if l.offset > maxHello {
		return 0, errors.New("it is too large")
	}
	ahead, err := l.source.Peek(l.offset + 1)
	n := copy(p, ahead[l.offset:])
	l.offset += n
	return n, err
}

func (l *lookahead) Write(p []byte) (int, error) { return len(p), nil }
