package dns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
	"golang.org/x/sync/errgroup"
)

const (
	// Past maxPending queries, the socket's buffer holds or drops the rest.
	maxPending = 64
	maxPacket  = 4096
	tcpIdle    = time.Minute
)

var (
	errNotAQuery     = errors.New("the packet is not one ordinary DNS question")
	errAddressAsName = errors.New("an IP address is not a name")
)

// ServeUDP answers queries until conn is closed. Each reply comes from the
// address that was asked.
func (r *Resolver) ServeUDP(ctx context.Context, conn *net.UDPConn) error {
	if err := ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true); err != nil {
		return fmt.Errorf("preparing the DNS socket: %w", err)
	}
	var pending errgroup.Group
	pending.SetLimit(maxPending)
	buffer := make([]byte, maxPacket)
	for {
		n, session, err := dns.ReadFromSessionUDP(conn, buffer)
		if errors.Is(err, net.ErrClosed) {
			return pending.Wait()
		} else if err != nil {
			return errors.Join(err, pending.Wait())
		}
		packet := append([]byte(nil), buffer[:n]...)
		pending.Go(func() error {
			if reply := r.reply(ctx, packet, true); reply != nil {
				_, _ = dns.WriteToSessionUDP(conn, reply, session) // The guest asks again.
			}
			return nil
		})
	}
}

// ServeTCP answers queries on one connection, until it ends or falls idle.
func (r *Resolver) ServeTCP(ctx context.Context, conn net.Conn) {
	framed := &dns.Conn{Conn: conn}
	buffer := make([]byte, maxPacket)
	for conn.SetDeadline(time.Now().Add(tcpIdle)) == nil {
		n, err := framed.Read(buffer)
		if err != nil {
			if n > 0 || errors.Is(err, io.ErrShortBuffer) {
				r.Judge(ctx, Query{Err: errNotAQuery})
			}
			return
		}
		reply := r.reply(ctx, buffer[:n], false)
		if reply == nil {
			return
		}
		if _, err := framed.Write(reply); err != nil {
			return
		}
	}
}

// reply returns nil for a packet that deserves none.
func (r *Resolver) reply(ctx context.Context, packet []byte, udp bool) []byte {
	var request dns.Msg
	if err := request.Unpack(packet); err != nil || request.Response {
		r.Judge(ctx, Query{Err: errNotAQuery})
		return nil
	}
	reply := r.answer(ctx, &request)
	if udp {
		size := dns.MinMsgSize
		if options := request.IsEdns0(); options != nil {
			size = min(int(options.UDPSize()), ednsSize)
		}
		reply.Truncate(size)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}
