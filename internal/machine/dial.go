//go:build linux

package machine

import (
	"cmp"
	"context"
	"io"
	"net"
	"time"

	"postern/internal/guest/agentproto"
)

// DialPort connects to a port on the guest's own loopback.
func (m *Machine) DialPort(ctx context.Context, port uint16) (Conn, error) {
	return m.open(ctx, agentproto.Request{Op: agentproto.Dial, Port: port})
}

// DialPortWhole is DialPort for a client that reads nothing after it has closed. The service
// then loses its connection, where it could otherwise stay silent or go on sending for ever.
func (m *Machine) DialPortWhole(ctx context.Context, port uint16) (Conn, error) {
	return m.open(ctx, agentproto.Request{Op: agentproto.Dial, Port: port, NoHalfClose: true})
}

// DialAgent connects to the agent's HTTP server for processes and files.
func (m *Machine) DialAgent(ctx context.Context) (Conn, error) {
	return m.open(ctx, agentproto.Request{Op: agentproto.Serve})
}

// open returns a stream that carries plain bytes once the agent has agreed.
func (m *Machine) open(ctx context.Context, request agentproto.Request) (Conn, error) {
	conn, err := m.openStream()
	if err != nil {
		return Conn{}, m.explain(ctx, err)
	}
	// Closing would not end a read.
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	stream := agentproto.NewStream(conn)
	err = stream.SendRequest(request)
	if err == nil {
		err = receiveAll(stream, nil)
	}
	interrupted := !stop()
	if interrupted || err != nil {
		conn.Close()
		return Conn{}, m.explain(ctx, cmp.Or(err, ctx.Err()))
	}
	return Conn{conn}, nil
}

// A Conn is a stream to the guest.
type Conn struct{ net.Conn }

// CloseWrite ends the sending side, which is all that closing a stream does.
func (c Conn) CloseWrite() error { return c.Conn.Close() }

// Close also discards what the guest still sends, so that it can finish.
func (c Conn) Close() error {
	go io.Copy(io.Discard, c.Conn) //nolint:errcheck // It ends with the stream or the machine.
	return c.Conn.Close()
}
