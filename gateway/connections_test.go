package gateway_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestRequestsInTurnShareOneConnectionToTheirOrigin(t *testing.T) {
	w := newWorld(t)
	origins := map[string]*fixture.Origin{
		"https://two.example/": w.https("two.example", fixture.OK), "https://one.example/": w.http1("one.example", fixture.OK), "http://plain.example/": w.http("plain.example", fixture.OK),
	}
	w.start(allowAll)
	for url, origin := range origins {
		for _, method := range []string{"GET", "HEAD", "GET", "POST", "POST"} {
			w.expect(w.do(method, url, ""), 200)
		}
		want.Equal(t, fmt.Sprint(url, origin.Connections.Load(), origin.Last().Proto == "HTTP/2.0"), fmt.Sprint(url, 1, strings.Contains(url, "two")))
	}
}

// scripted answers each request with the text that its path names.
func (w *world) scripted(answers map[string]string) {
	w.place("a.example", 80, fixture.NewTCP(w.t, func(conn *net.TCPConn) {
		for requests := bufio.NewReader(conn); ; {
			request, err := http.ReadRequest(requests)
			if err != nil {
				return
			}
			answer, closes := strings.CutSuffix(answers[request.URL.Path], "<close>")
			_, _ = io.WriteString(conn, strings.ReplaceAll(answer, "\n", "\r\n"))
			if closes {
				return
			}
		}
	}))
}

func TestWhatAnOriginSendsUnaskedAnswersNoLaterRequest(t *testing.T) {
	const ok, forged = "HTTP/1.1 200 OK\nContent-Length: 4\n\ntrue", "HTTP/1.1 200 OK\nContent-Length: 6\n\nforged"
	w := newWorld(t)
	w.scripted(map[string]string{
		"/": ok, "/extra": ok + forged, "/closes": ok + "<close>", "/empty": "HTTP/1.1 204 No Content\n\n" + forged,
		"/hints":  "HTTP/1.1 103 Early Hints\nLink: </a>\n\n" + ok,
		"/switch": "HTTP/1.1 101 Switching Protocols\nUpgrade: websocket\nConnection: upgrade\n\n" + forged,
		"/huge":   "HTTP/1.1 200 OK\nA: " + strings.Repeat("a", 2<<20) + "\n\n", "/endless": strings.Repeat("HTTP/1.1 102 Processing\nA: "+strings.Repeat("a", 300_000)+"\n\n", 4) + ok,
		"/low": "HTTP/1.1 099 Low\n\n" + ok, "/twice": "HTTP/1.1 200 OK\nContent-Length: 4\nContent-Length: 0\n\ntrue", "/silent": "<close>",
	})
	w.allow("a.example")
	for path, status := range map[string]int{"extra": 200, "closes": 200, "empty": 204, "hints": 200, "switch": 502, "huge": 502, "endless": 502, "low": 502, "twice": 502, "silent": 502} {
		t.Log(path)
		w.expect(w.get("http://a.example/"+path), status)
		w.expect(w.get("http://a.example/"), 200, "true")
	}
}

func TestLargeBodiesArriveWholeAndDigestedHoweverManyAtOnce(t *testing.T) {
	w, body := newWorld(t), strings.Repeat("0123456789 ", 100_000)
	w.http1("a.example", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)+len(secret)))
		fmt.Fprint(w, body[:262_140], secret, body[262_140:])
	})
	w.bind("a.example", nil)
	w.allow("a.example").client = w.newClient(false)
	expected := body[:262_140] + strings.Repeat("*", len(secret)) + body[262_140:]
	var clients sync.WaitGroup
	for range 12 {
		clients.Go(func() { want.Equal(t, w.get("https://a.example/").body == expected, true) })
	}
	clients.Wait()
	for _, result := range w.records(audit.KindResult, 12) {
		want.Equal(t, result.ResponseSHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(expected))))
	}
}

func TestTheStartOfALargeBodyIsNotHeldBack(t *testing.T) {
	w := newWorld(t)
	w.http1("a.example", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "9000000")
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	w.allow("a.example").client = w.newClient(false)
	want.Equal(t, fixture.Must(w.open("https://a.example/").ReadString('\n')), "first\n")
}
