//go:build linux

package machine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"postern/internal/guest/agentproto"
	"postern/test/fixture"
	"postern/test/want"
)

// withAgent returns a machine whose agent is serve, called with each stream after its request.
func withAgent(t *testing.T, serve func(*yamux.Stream, *agentproto.Stream)) (*Machine, *yamux.Session) {
	host, guest := net.Pipe()
	m := &Machine{}
	m.life, m.stop = context.WithCancelCause(t.Context())
	want.NoError(t, m.attach(host))
	agent := fixture.Must(yamux.Server(guest, agentproto.Multiplexing()))
	t.Cleanup(func() { agent.Close() })
	go func() {
		for {
			conn, err := agent.AcceptStream()
			if err != nil {
				return
			}
			stream := agentproto.NewStream(conn)
			if _, err := stream.ReceiveRequest(); err == nil {
				go serve(conn, stream)
			}
		}
	}()
	return m, agent
}

func agree(_ *yamux.Stream, stream *agentproto.Stream) { _ = stream.Send(agentproto.Done, nil) }

func TestStreamsThatTheGuestNeverEndsAreBounded(t *testing.T) {
	held := make(chan *yamux.Stream, maxStreams)
	m, _ := withAgent(t, func(conn *yamux.Stream, stream *agentproto.Stream) {
		held <- conn
		agree(conn, stream)
	})
	for range maxStreams {
		fixture.Must(m.DialAgent(t.Context())).Close()
	}
	_, err := m.DialAgent(t.Context())
	want.Error(t, err, "has not ended")
	want.Error(t, m.Prepare(t.Context(), Setup{}), "has not ended")
	want.NoError(t, m.Err())

	(<-held).Close()
	fixture.Eventually(t, "an ended stream makes room", func() bool { return m.Prepare(t.Context(), Setup{}) == nil })

	// While yamux closes a session, each reader of it spins. This many can keep it from finishing for minutes.
	for len(held) > 0 {
		(<-held).Close()
	}
	fixture.Eventually(t, "the end of all streams", func() bool { return m.session.NumStreams() == 0 })
}

func TestAStreamThatNobodyReadsHoldsOneWindow(t *testing.T) {
	sent := make(chan int)
	m, _ := withAgent(t, func(conn *yamux.Stream, stream *agentproto.Stream) {
		agree(conn, stream)
		_ = conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		n, _ := conn.Write(make([]byte, 4<<20))
		sent <- n
	})
	defer fixture.Must(m.DialPort(t.Context(), 80)).Close()
	n := <-sent
	want.Equal(t, n > 0 && n <= 256<<10, true)
}

func TestADialEndsWithItsContextThoughTheAgentIsSilent(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	m, _ := withAgent(t, func(*yamux.Stream, *agentproto.Stream) { cancel() })
	_, err := m.DialPort(ctx, 80)
	want.Equal(t, errors.Is(err, context.Canceled), true)
	want.NoError(t, m.Err())
}

func TestAGuestThatOpensAStreamOrPingsIsStopped(t *testing.T) {
	for _, start := range []func(*yamux.Session){
		func(agent *yamux.Session) { _, _ = agent.Open() },
		func(agent *yamux.Session) { _, _ = agent.Ping() },
	} {
		m, agent := withAgent(t, agree)
		want.NoError(t, m.Prepare(t.Context(), Setup{}))
		start(agent)
		<-m.Done()
		want.Error(t, m.Err(), errAgent.Error())
	}
}

func TestWhatTheAgentSendsIsChecked(t *testing.T) {
	for name, c := range map[string]struct {
		kind    agentproto.Kind
		data    []byte
		message string
	}{
		"data of the largest size":   {agentproto.Data, bytes.Repeat([]byte{1}, agentproto.MaxData), ""},
		"a frame that is too large":  {agentproto.Data, make([]byte, agentproto.MaxData+1), "over the limit"},
		"a frame of another kind":    {agentproto.Signal, nil, "unexpected frame"},
		"an error with escape codes": {agentproto.Failed, []byte("\x1b[2J" + strings.Repeat("a", 20<<10)), `in the guest: \x1b[2J`},
	} {
		t.Run(name, func(t *testing.T) {
			m, _ := withAgent(t, func(conn *yamux.Stream, stream *agentproto.Stream) {
				_ = stream.Send(c.kind, c.data)
				agree(conn, stream)
			})
			got, err := io.ReadAll(fixture.Must(m.CopyOut(t.Context())))
			if c.message == "" {
				want.NoError(t, err)
				want.Equal(t, got, c.data)
				return
			}
			want.Error(t, err, c.message)
			want.Equal(t, len(err.Error()) < 2*maxMessage, true)
		})
	}
}

func TestTheConsoleKeepsOnlyItsEnd(t *testing.T) {
	halted := false
	c := &console{halted: func() { halted = true }}
	for range 1000 {
		fixture.Must(io.WriteString(c, strings.Repeat("a", 99)+"\n"))
	}
	fixture.Must(io.WriteString(c, "\x1b[2J\nreboot: Pow"))
	want.Equal(t, halted, false)
	fixture.Must(io.WriteString(c, "er down\n"))
	want.Equal(t, halted, true)
	want.Equal(t, len(c.tail) <= 2*consoleBytes, true)
	want.Has(t, c.lastLines(), `\x1b[2J`, "Power down")
}
