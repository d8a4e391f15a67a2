package gateway_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAnHTTP2MethodMustBeOneWord(t *testing.T) {
	w := newWorld(t)
	origin := w.http1("a.example", fixture.OK)
	w.start(allowAll + `deny contains "no" if input.method == "DELETE"`)
	for i, method := range []string{"DELETE ", "DELETE /other?", "DELETE\t", "PURGE"} {
		trust := w.trust("a.example")
		trust.NextProtos = []string{"h2"}
		conn := tls.Client(w.connect("a.example:443"), trust)
		fixture.Must(io.WriteString(conn, http2.ClientPreface))
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for _, field := range [][2]string{{":method", method}, {":scheme", "https"}, {":authority", "a.example"}, {":path", "/repo"}} {
			want.NoError(t, encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
		}
		framer := http2.NewFramer(conn, conn)
		want.NoError(t, framer.WriteSettings())
		want.NoError(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		want.Equal(t, w.records(audit.KindHTTP, i+1)[i].Decision == audit.Allow, method == "PURGE")
	}
	w.records(audit.KindResult, 1)
	want.Equal(t, origin.Lines(), []string{"PURGE /repo"})
}

func TestUploadsThatWaitDoNotStarveTheOthersOnTheirConnection(t *testing.T) {
	w := newWorld(t)
	w.http1("a.example", discard)
	w.config.Limits.MemoryBytes = 32 << 20
	w.start(denyDrop)
	w.expect(w.post("https://a.example/", "{}"), 200)
	body := `{"pad": "` + strings.Repeat("x", 500_000) + `"}`
	var clients sync.WaitGroup
	for range 80 {
		clients.Go(func() { w.expect(w.post("https://a.example/", body), 200) })
	}
	clients.Wait()
}
