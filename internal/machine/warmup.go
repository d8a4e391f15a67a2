//go:build linux

package machine

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

// WarmUp has a guest that nobody waits for start a shell that does nothing, so
// that its first real command finds warm caches. Its failure only costs that time.
func (m *Machine) WarmUp() {
	ctx, cancel := context.WithTimeout(m.life, 10*time.Second)
	defer cancel()
	_ = m.call(ctx, agentproto.Request{Op: agentproto.WarmUp}, nil)
	conn, err := m.DialAgent(ctx)
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var body bytes.Buffer
	_ = e2b.Send(&body, e2b.Start{Process: e2b.Config{Cmd: "/bin/sh", Args: []string{"-c", ":"}}, Stdin: new(false)})
	request, _ := http.NewRequest(http.MethodPost, "http://agent/process.Process/Start", &body)
	request.Header.Set("Connect-Timeout-Ms", "5000")
	request.Close = true
	if request.Write(conn) == nil {
		_, _ = io.Copy(io.Discard, io.LimitReader(conn, agentproto.MaxData))
	}
}
