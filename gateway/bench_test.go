package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"path/filepath"
	"strings"
	"testing"

	"postern/audit"
	"postern/gateway/credential"
	"postern/test/fixture"
)

// BenchmarkSmallRequest has peers that allocate nothing, so all that it counts is the gateway's.
func BenchmarkSmallRequest(b *testing.B) {
	w := newWorld(b)
	response := []byte("HTTP/1.1 200 OK\r\nServer: bench\r\nContent-Type: text/plain\r\nContent-Length: 1024\r\n\r\n" + strings.Repeat("x", 1024))
	w.place("a.example", 80, fixture.NewTCP(b, func(conn *net.TCPConn) {
		lines := bufio.NewReader(conn)
		for line, err := lines.ReadSlice('\n'); err == nil; line, err = lines.ReadSlice('\n') {
			if len(textproto.TrimBytes(line)) == 0 {
				_, _ = conn.Write(response)
			}
		}
	}))
	stream := fixture.Must(audit.Create(audit.Options{Dir: b.TempDir(), Sandbox: "bench", KeyFile: filepath.Join(b.TempDir(), "key")}))
	defer stream.Close()
	w.config.Log = stream
	w.bind("a.example:80", func(s *credential.Spec) { s.Header, s.AllowHTTP = "X-Token", true })
	conn := w.allow("a.example").connect("a.example:80")
	defer w.Close()
	request := fmt.Append(nil, "GET /repos/acme/site/issues/1 HTTP/1.1\r\nHost: a.example\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	answer := make([]byte, len(response))
	b.ReportAllocs()
	for b.Loop() {
		fixture.Must(conn.Write(request))
		fixture.Must(io.ReadFull(conn, answer))
	}
}
