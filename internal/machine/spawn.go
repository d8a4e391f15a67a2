//go:build linux

package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
	"postern/internal/text"
)

// Spawn is Run for a command that outlives ctx, and a pause too. It has no input, all its
// output goes to Stdout, and started is called once it runs.
func (m *Machine) Spawn(ctx context.Context, command Command, started func()) (int, error) {
	var body bytes.Buffer
	start := e2b.Start{Process: e2b.Config{Cmd: command.Args[0], Args: command.Args[1:], Cwd: command.Dir}, Stdin: new(false), Env: command.Env}
	if err := e2b.Send(&body, start); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent/process.Process/Start", &body)
	if err != nil {
		return 0, err
	}
	request.Header.Set(agentproto.UserHeader, command.User)
	response, err := m.AgentTransport().RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	output := cmp.Or(command.Stdout, io.Discard)
	for {
		update, err := e2b.Receive[e2b.Update](response.Body)
		switch event := update.Event; {
		case err != nil:
			return 0, m.explain(ctx, errors.New("in the guest: "+text.Line(text.Shorten(err.Error(), maxMessage))))
		case event.Start != nil:
			started()
		case event.Data != nil:
			_, _ = output.Write(append(event.Data.Stdout, event.Data.Stderr...)) // The command does not depend on a reader.
		case event.End != nil:
			return event.End.ExitCode, nil
		}
	}
}

// AgentTransport sends each request to the agent's HTTP server.
func (m *Machine) AgentTransport() *http.Transport {
	return &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return m.DialAgent(ctx) },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 16 << 10,
	}
}
