//go:build linux

package machine

import (
	"context"
	"net"

	"postern/internal/guest/wire"
)

// DialPort connects to a port on the guest's own loopback. Closing the
// connection ends only the sending side, until the guest ends its own.
func (m *Machine) DialPort(ctx context.Context, port uint16) (net.Conn, error) {
	return m.open(ctx, wire.Request{Op: wire.Dial, Port: port})
}

// DialAgent connects to the agent's HTTP server for processes and files.
func (m *Machine) DialAgent(ctx context.Context) (net.Conn, error) {
	return m.open(ctx, wire.Request{Op: wire.Serve})
}

// open returns a stream that carries plain bytes once the agent has agreed.
func (m *Machine) open(ctx context.Context, request wire.Request) (net.Conn, error) {
	conn, err := m.session.OpenStream()
	if err != nil {
		return nil, m.explain(ctx, err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	stream := wire.NewStream(conn)
	if err = stream.SendRequest(request); err == nil {
		err = receiveAll(stream, nil)
	}
	if err != nil {
		conn.Close()
		return nil, m.explain(ctx, err)
	}
	return conn, nil
}
