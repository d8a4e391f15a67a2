package gateway_test

import (
	"bufio"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestHeaderNamesLeaveInOneSpelling(t *testing.T) {
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go echoHead(listener)
	w := newWorld(t)
	w.place("a.example", 80, netip.MustParseAddrPort(listener.Addr().String()))
	w.allow("a.example")
	arrived := w.raw("a.example", "GET / HTTP/1.1\nHost: a.example\nSOAPAction: a\nsoAPactiON: b\ncontent-md5: c\nx-mY-oWN: d\n\n")
	want.Has(t, arrived, "\nSOAPAction: a\r\nSOAPAction: b\r", "\nContent-MD5: c\r", "\nX-My-Own: d\r")
	want.Lacks(t, arrived, "Soapaction")
}

// echoHead answers one request with its own header, byte for byte.
func echoHead(listener net.Listener) {
	conn, err := listener.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	var head strings.Builder
	for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != ""; {
		head.WriteString(lines.Text() + "\r\n")
	}
	_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n"+head.String())
}
