package netconn_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"postern/gateway/internal/netconn"
	"postern/test/want"
)

// A tape plays what it holds, and records what is written to it.
type tape struct {
	net.Conn
	played   io.Reader
	recorded bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.played.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.recorded.Write(p) }

func clientHello(name string) []byte {
	conn := &tape{played: &bytes.Buffer{}}
	_ = tls.Client(conn, &tls.Config{ServerName: name}).Handshake()
	return conn.recorded.Bytes()
}

// look returns the name, and whether the connection is as if nobody had looked.
func look(sent []byte) (name string, untouched bool) {
	guest := &tape{played: iotest.HalfReader(bytes.NewReader(sent))}
	conn := netconn.New(guest, nil)
	if protocol, _ := conn.Sniff(); protocol == netconn.TLS {
		name, _ = conn.PeekServerName()
	}
	rest, _ := io.ReadAll(conn)
	return name, bytes.Equal(rest, sent) && guest.recorded.Len() == 0
}

func TestTheNameIsFoundHoweverTheHelloIsCut(t *testing.T) {
	want.Always(t, 200, func(t *rapid.T) {
		name := rapid.StringMatching(`[a-z]{1,60}\.example`).Draw(t, "name")
		var sent []byte
		for body := clientHello(name)[5:]; len(body) > 0; {
			n := rapid.IntRange(1, len(body)).Draw(t, "size")
			sent, body = append(append(sent, 22, 3, 1, byte(n>>8), byte(n)), body[:n]...), body[n:]
		}
		if got, untouched := look(sent); got != name || !untouched {
			t.Fatal(got, untouched)
		}
	})
}

func FuzzClientHello(f *testing.F) {
	f.Add(clientHello("a.example"))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		_, untouched := look(sent)
		want.Equal(t, untouched, true)
	})
}
