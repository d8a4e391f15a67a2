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
	"golang.org/x/sync/semaphore"
)

const (
	// Past maxPending queries over UDP, or as many over TCP, the sockets' buffers hold or drop the rest.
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
		if !r.answerTCP(ctx, framed, buffer[:n]) {
			return
		}
	}
}

// answerTCP reports whether the connection can go on. A query is pending until its reply is
// written, so that replies which the guest does not read are bounded too.
func (r *Resolver) answerTCP(ctx context.Context, conn *dns.Conn, packet []byte) bool {
	r.initPending.Do(func() { r.pendingTCP = semaphore.NewWeighted(maxPending) })
	if r.pendingTCP.Acquire(ctx, 1) != nil {
		return false
	}
	defer r.pendingTCP.Release(1)
	reply := r.reply(ctx, packet, false)
	if reply == nil {
		return false
	}
	_, err := conn.Write(reply)
	return err == nil
}

// reply returns nil for a packet that deserves none.
func (r *Resolver) reply(ctx context.Context, packet []byte, udp bool) []byte {
	request, err := unpack(packet)
	if err != nil || request.Response {
		r.Judge(ctx, Query{Err: errNotAQuery})
		return nil
	}
	reply := r.answer(ctx, request)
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
