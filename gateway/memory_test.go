package gateway_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/andybalholm/brotli"

	"postern/audit"
	"postern/gateway"
	"postern/test/fixture"
	"postern/test/want"
)

func discard(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	fmt.Fprint(w, n)
}

func TestBodiesWaitForRoomAndEverythingIsGivenBack(t *testing.T) {
	for _, isHTTP2 := range []bool{false, true} {
		w := newWorld(t)
		w.https("two.example", discard)
		w.http1("one.example", discard)
		w.config.Memory = gateway.NewMemoryPool(1 << 30)
		w.config.Limits.MemoryBytes = 16 << 20
		w.start(denyDrop).client = w.newClient(isHTTP2)
		body := `{"pad": "` + strings.Repeat("x", 1<<20) + `"}`
		var clients sync.WaitGroup
		for i := range 24 {
			clients.Go(func() {
				request := fixture.Must(http.NewRequest(http.MethodPost, []string{"https://one.example/", "https://two.example/"}[i%2], strings.NewReader(body)))
				request.Header.Set("Content-Type", "application/json")
				if i%3 == 0 {
					request.ContentLength = -1
				}
				w.expect(w.send(request), 200, fmt.Sprint(len(body)))
			})
		}
		clients.Wait()
		w.expect(w.post("https://one.example/", `"`+strings.Repeat("x", 15<<20)+`"`, "Expect", "100-continue"), 403, "limits.memory")
		want.NoError(t, w.Close())
		want.Equal(t, w.config.Memory.Held(), 0)
	}
}

func TestAClientThatLeavesBehindItsUnreadBodyFreesItsRoom(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.http("a.example", func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	conn := w.allow("a.example").connect("a.example:80")
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 1000000000\r\n\r\n")
	want.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
	_, err := conn.Write(make([]byte, 64<<20))
	want.Error(t, err, "timeout")
	want.NoError(t, conn.SetLinger(0))
	conn.Close()
	want.Has(t, w.records(audit.KindResult, 1)[0].Error, "the client left")
}

func TestADigestYieldsButASearchForCanariesDoesNot(t *testing.T) {
	var body strings.Builder
	encoder := brotli.NewWriterOptions(&body, brotli.WriterOptions{LGWin: 24, Quality: 2})
	fixture.Must(encoder.Write([]byte("first")))
	want.NoError(t, encoder.Flush())
	fixture.Must(encoder.Write([]byte(canary)))
	want.NoError(t, encoder.Close())
	for _, c := range []struct {
		memory   int64
		canaries map[string]string
		status   int
		missing  []string
	}{
		{256 << 20, nil, 200, nil},
		{8 << 20, nil, 200, []string{"request_content_sha256"}},
		{8 << 20, map[string]string{"KEY": canary}, 502, nil},
	} {
		w := newWorld(t)
		w.http1("a.example", discard)
		w.config.Limits.MemoryBytes = c.memory
		w.config.Canaries = c.canaries
		w.expect(w.allow("a.example").post("https://a.example/", body.String(), "Content-Encoding", "br"), c.status)
		result := w.records(audit.KindResult, 1)[0]
		want.Equal(t, result.Missing, c.missing)
		want.Equal(t, result.RequestContentSHA256 != "", c.memory > 8<<20)
		want.Equal(t, strings.Contains(result.Error, "limits.memory") && result.RequestSHA256 == "", c.status == 502)
	}
}

func TestIdleConnectionsMakeRoomForNewOnes(t *testing.T) {
	w := newWorld(t)
	w.http("a.example", fixture.OK)
	w.config.Limits.MemoryBytes = 8 << 20
	w.allow("a.example")
	for range 100 {
		conn := w.connect("a.example:80")
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a.example\r\n\r\n")
		start := make([]byte, len("HTTP/1.1 200"))
		fixture.Must(io.ReadFull(conn, start))
		want.Equal(t, string(start), "HTTP/1.1 200")
	}
}

func TestWithoutRoomForHTTP2AClientGetsHTTP1(t *testing.T) {
	w := newWorld(t)
	w.config.Limits.MemoryBytes = 8 << 20
	w.allow("a.example")
	var chosen []string
	for range 20 {
		config := w.trust("a.example")
		config.NextProtos = []string{"h2", "http/1.1"}
		conn := tls.Client(w.connect("a.example:443"), config)
		want.NoError(t, conn.Handshake())
		chosen = append(chosen, conn.ConnectionState().NegotiatedProtocol)
	}
	want.Equal(t, slices.Compact(chosen), []string{"h2", "http/1.1"})
}

func TestARecordIsInProportionToWhatTheGuestSent(t *testing.T) {
	w := newWorld(t)
	w.http("a.example", fixture.OK)
	w.start(allowAll + `deny contains "no" if { input.path == "/whole"; input.json.text == "drop" }`)
	text := `{"text": "` + strings.Repeat("x", 500_000) + `"}`
	w.expect(w.post("http://a.example/whole", text), 200)
	w.expect(w.get("http://a.example/"+strings.Repeat("a/", 100)+"x%2fy"), 200)

	w.expect(w.post("http://a.example/whole", string(fixture.Gzip([]byte(text))), "Content-Encoding", "gzip"), 403, "far larger")
	w.expect(w.get("http://a.example/"+strings.Repeat("a/", 30_000)+"x%2fy;p/z%5cw//%2541"), 403, "segments")
	w.expect(w.get("http://a.example/"+strings.Repeat("a", 60_000)+"/x%2fy;p/z%5cw//%2541"), 403, "readings")
	for _, r := range w.records(audit.KindHTTP, 5)[2:] {
		want.Equal(t, len(r.Input) < 6<<10 && len(r.Readings) == 0, true)
	}
}
