//go:build linux

package tap

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	dnsPort = 53
	// proxyPort is where TCP is handed over. The guest never sees it.
	proxyPort = 1
)

// Sockets are the open ends of a namespace. They work from any process.
type Sockets struct {
	TCP, DNS, Drops *os.File
}

// Close closes this process's copies.
func (s Sockets) Close() {
	for _, file := range []*os.File{s.TCP, s.DNS, s.Drops} {
		if file != nil {
			file.Close()
		}
	}
}

func openSockets() (Sockets, error) {
	var s Sockets
	var tcpErr, dnsErr, dropsErr error
	s.TCP, tcpErr = openSocket(unix.AF_INET, unix.SOCK_STREAM, 0, func(fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.Bind(fd, &unix.SockaddrInet4{Port: proxyPort}),
			unix.Listen(fd, math.MaxUint16),
		)
	})
	s.DNS, dnsErr = openSocket(unix.AF_INET, unix.SOCK_DGRAM, 0, func(fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1),
			unix.Bind(fd, &unix.SockaddrInet4{Port: dnsPort}),
		)
	})
	s.Drops, dropsErr = openSocket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER, subscribe)
	if err := errors.Join(tcpErr, dnsErr, dropsErr); err != nil {
		s.Close()
		return Sockets{}, fmt.Errorf("open the gateway's sockets: %w", err)
	}
	return s, nil
}

func openSocket(family, kind, protocol int, prepare func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, err
	}
	if err := prepare(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "sandbox socket"), nil
}

// Network is everything that a guest sends.
type Network struct {
	// TCP accepts every connection, to any address and port. A connection's
	// LocalAddr is the address that the guest dialled.
	TCP *net.TCPListener
	// DNS receives UDP to port 53 of any address. To answer from the address
	// that was asked, send with the IP_PKTINFO of the query.
	DNS *net.UDPConn
	// Drops reports rejected packets, and is closed by Close. What exceeds its
	// buffer, or 100 a second of one kind, is still rejected but not reported.
	Drops <-chan Drop

	log *os.File
}

// Listen takes over the sockets, also if it fails.
func Listen(s Sockets) (*Network, error) {
	defer Sockets{TCP: s.TCP, DNS: s.DNS}.Close()
	listener, listenerErr := net.FileListener(s.TCP)
	packets, packetsErr := net.FilePacketConn(s.DNS)
	n := &Network{log: s.Drops}
	n.TCP, _ = listener.(*net.TCPListener)
	n.DNS, _ = packets.(*net.UDPConn)
	if n.TCP == nil || n.DNS == nil || n.log == nil {
		n.Close()
		return nil, errors.Join(errors.New("these are not a namespace's sockets"), listenerErr, packetsErr)
	}
	drops := make(chan Drop, dropBuffer)
	n.Drops = drops
	go readDrops(n.log, drops)
	return n, nil
}

// Close closes the listeners. Connections that were accepted stay open.
func (n *Network) Close() {
	if n.TCP != nil {
		n.TCP.Close()
	}
	if n.DNS != nil {
		n.DNS.Close()
	}
	Sockets{Drops: n.log}.Close()
}
