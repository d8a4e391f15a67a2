package http1_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"postern/gateway/internal/http1"
	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

const maxHeader = 1000

func newServer() *http1.Server {
	return &http1.Server{MaxHeaderBytes: maxHeader, Budget: memory.NewBudget(8<<20, nil)}
}

// A tape is a client that has sent everything and closed its side.
type tape struct {
	net.Conn
	sent     io.Reader
	received bytes.Buffer
	closed   chan struct{}
	once     sync.Once
}

func newTape(sent string) *tape {
	return &tape{sent: strings.NewReader(sent), closed: make(chan struct{})}
}

func (t *tape) Read(p []byte) (int, error)       { return t.sent.Read(p) }
func (t *tape) Write(p []byte) (int, error)      { return t.received.Write(p) }
func (t *tape) LocalAddr() net.Addr              { return nil }
func (t *tape) RemoteAddr() net.Addr             { return nil }
func (t *tape) SetReadDeadline(time.Time) error  { return nil }
func (t *tape) SetWriteDeadline(time.Time) error { return nil }

func (t *tape) Close() error {
	t.once.Do(func() { close(t.closed) })
	return nil
}

// A oneClient is a listener that ends when its only connection does.
type oneClient struct {
	net.Listener
	client  *tape
	isTaken bool
}

func (l *oneClient) Accept() (net.Conn, error) {
	if l.isTaken {
		<-l.client.closed
		return nil, net.ErrClosed
	}
	l.isTaken = true
	return l.client, nil
}

func (l *oneClient) Close() error { return nil }

// A transcript lists the requests that a handler was given.
type transcript []string

func (s *transcript) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	*s = append(*s, fmt.Sprintf("%q %q %q %q %q %d %q %v", r.Method, r.RequestURI, r.Proto, r.Host, r.Header, r.ContentLength, body, err == nil))
	w.Header().Set("Content-Length", "0")
	if r.Method == "PRI" {
		w.Header().Set("Connection", "close")
	}
}

func bothServers(sent string) (ours, theirs transcript) {
	_ = newServer().Serve(context.Background(), newTape(sent), &ours)
	library := &http.Server{Handler: &theirs, MaxHeaderBytes: maxHeader, DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0)}
	_ = library.Serve(&oneClient{client: newTape(sent)})
	return ours, theirs
}

func checkNoMoreIsAccepted(t interface{ Fatalf(string, ...any) }, sent string) {
	ours, theirs := bothServers(sent)
	for i, request := range ours {
		if i >= len(theirs) || theirs[i] != request {
			t.Fatalf("of %q\nwe accept        %q\nnet/http accepts %q", sent, ours, theirs)
		}
	}
}

const get = "GET / HTTP/1.1\nHost: a\n\n"

// samples maps what a client sends, with \n for CRLF, to how many requests are served.
var samples = map[string]int{
	get + get: 2,
	"POST / HTTP/1.1\nHost: a\nContent-Length: 2\n\nab\n" + get:                       2,
	"POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\n1\na\n0\nA: b\n\n" + get: 2,
	"POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\n1\nab\n0\n\n" + get:      1,
	"PUT / HTTP/1.1\nHost: a\nExpect: 100-Continue\nContent-Length: 1\n\na" + get:     2,
	"GET / HTTP/1.0\n\n" + get:                                                              1,
	"GET / HTTP/1.0\nConnection: Keep-Alive\n\n" + get:                                      2,
	"GET / HTTP/1.1\nHost: a\nConnection: close\n\n" + get:                                  1,
	"GET http://a/ HTTP/1.1\nHost: a\n\n":                                                   1,
	"GET / HTTP/1.1\nHost:\n\n":                                                             1,
	"CONNECT a:1 HTTP/1.1\n\n":                                                              1,
	"PRI * HTTP/2.0\n\nSM\n\n":                                                              1,
	"PRI * HTTP/2.0\nA: b\n\n":                                                              0,
	"GET http://a/ HTTP/1.1\n\n":                                                            0,
	"GET http://a/ HTTP/1.1\nHost: a b\n\n":                                                 0,
	"GET / HTTP/1.1\n\n":                                                                    0,
	"GET / HTTP/1.1\nHost: a\nHost: a\n\n":                                                  0,
	"GET / HTTP/1.1\nHost: a/\n\n":                                                          0,
	"GET / HTTP/2.0\nHost: a\n\n":                                                           0,
	"GET / HTTP/0.9\nHost: a\n\n":                                                           0,
	"GET / HTTP/1.1\nHost: a\nContent-Length : 1\n\na":                                      0,
	"GET / HTTP/1.1\nHost: a\nA: \x7f\n\n":                                                  0,
	"GET / HTTP/1.1\nHost: a\nExpect: more\n\n":                                             0,
	"POST / HTTP/1.1\nHost: a\nTransfer-Encoding: gzip\n\n":                                 0,
	"GET / HTTP/1.1\nHost: a\nA: " + strings.Repeat("a", maxHeader+4096) + "\n\n":           0,
	get + "GET / HTTP/1.1\nHost: a\nA: " + strings.Repeat("a", 2*(maxHeader+4096)) + "\n\n": 1,
	"\n" + get: 0,
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestTheSamplesAreServedAsNetHTTPServesThem(t *testing.T) {
	for sent, count := range samples {
		ours, theirs := bothServers(crlf(sent))
		if len(ours) != count || fmt.Sprint(ours) != fmt.Sprint(theirs) {
			t.Errorf("of %.200q, want %d\nwe accept        %q\nnet/http accepts %q", sent, count, ours, theirs)
		}
	}
}

func TestNothingIsAcceptedThatNetHTTPRefuses(t *testing.T) {
	starts := []string{"GET / HTTP/1.1", "POST / HTTP/1.1", "POST / HTTP/1.0", "GET http://a/ HTTP/1.1", "CONNECT a:1 HTTP/1.1", "PRI * HTTP/2.0", "GET / HTTP/1.2", ""}
	fields := []string{
		"Host: a", "Host: a", "Host: ", "host: é", "Content-Length: 1", "Content-Length: 0", "Transfer-Encoding: chunked", " folded",
		"Connection: close", "Connection: keep-alive", "Connection: keep-alive, close", "Expect: 100-continue", "Expect: ", "Expect: x", "A b: c",
	}
	want.Always(t, 2000, func(t *rapid.T) {
		var sent strings.Builder
		for range 3 {
			head := append([]string{rapid.SampledFrom(starts).Draw(t, "start")}, rapid.SliceOfN(rapid.SampledFrom(fields), 0, 4).Draw(t, "fields")...)
			sent.WriteString(strings.Join(head, "\n") + "\n\n" + rapid.SampledFrom([]string{"", "", "a", "1\na\n0\n\n", "\n"}).Draw(t, "body"))
		}
		checkNoMoreIsAccepted(t, crlf(sent.String()))
	})
}

func FuzzAgainstNetHTTP(f *testing.F) {
	for sent := range samples {
		f.Add(crlf(sent))
	}
	f.Fuzz(func(t *testing.T, sent string) { checkNoMoreIsAccepted(t, sent) })
}

func TestEachResponseIsFramedForItsClient(t *testing.T) {
	for _, c := range []struct {
		name, request, length string
		status                int
		received              string
	}{
		{"declared", get, "2", 200, "HTTP/1.1 200 OK\nContent-Length: 2\n\nab"},
		{"unknown", get, "", 200, "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nab\n0\nSum: 1\n\n"},
		{"bad length", get, "+2", 200, "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nab\n0\nSum: 1\n\n"},
		{"old client", "GET / HTTP/1.0\nConnection: keep-alive\n\n" + get, "", 200, "HTTP/1.0 200 OK\nConnection: close\n\nab"},
		{"head", "HEAD / HTTP/1.1\nHost: a\n\n", "2", 200, "HTTP/1.1 200 OK\nContent-Length: 2\n\n"},
		{"no content", get, "2", 204, "HTTP/1.1 204 No Content\n\n"},
		{"too short", get + get, "3", 200, "HTTP/1.1 200 OK\nContent-Length: 3\n\nab"},
		{"too long", get + get, "1", 200, "HTTP/1.1 200 OK\nContent-Length: 1\n\n"},
		{"body never asked for", "PUT / HTTP/1.1\nHost: a\nExpect: 100-continue\nContent-Length: 27\n\n" + get + get, "2", 403,
			"HTTP/1.1 403 Forbidden\nConnection: close\nContent-Length: 2\n\nab"},
		{"body unread", "PUT / HTTP/1.1\nHost: a\nContent-Length: 27\n\n" + get + get, "2", 200, strings.Repeat("HTTP/1.1 200 OK\nContent-Length: 2\n\nab", 2)},
	} {
		t.Run(c.name, func(t *testing.T) {
			client := newTape(crlf(c.request))
			want.NoError(t, newServer().Serve(t.Context(), client, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Content-Length"] = strings.Fields(c.length)
				w.WriteHeader(c.status)
				fmt.Fprint(w, "ab")
				w.Header().Set(http.TrailerPrefix+"Sum", "1")
			})))
			want.Equal(t, client.received.String(), crlf(c.received))
		})
	}
}

// connect serves one end of a pipe, and returns the other.
func connect(t *testing.T, server *http1.Server, handler http.HandlerFunc) net.Conn {
	client, conn := net.Pipe()
	go func() {
		defer conn.Close()
		_ = server.Serve(t.Context(), conn, handler)
	}()
	t.Cleanup(func() {
		client.Close()
		time.Sleep(time.Minute)
	})
	return client
}

func TestASilentClientIsDroppedInTime(t *testing.T) {
	for sent, timeout := range map[string]time.Duration{"GET / HT": http1.HeaderTimeout, get: http1.IdleTimeout} {
		synctest.Test(t, func(t *testing.T) {
			client, started := connect(t, newServer(), fixture.OK), time.Now()
			fmt.Fprint(client, crlf(sent))
			_, _ = io.ReadAll(client)
			want.Equal(t, time.Since(started).Truncate(5*time.Second), timeout)
		})
	}
}

func TestASlowHandlerLearnsThatItsClientLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := make(chan struct{})
		client := connect(t, newServer(), func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-r.Context().Done():
				close(left)
			case <-time.After(time.Hour):
				fmt.Fprint(w, r.URL.Path)
			}
		})
		answers := bufio.NewReader(client)
		// The watcher must leave the connection fit for the next request.
		for _, path := range []string{"/first", "/second"} {
			fmt.Fprint(client, crlf("GET "+path+" HTTP/1.1\nHost: a\n\n"))
			response := fixture.Must(http.ReadResponse(answers, nil)) //nolint:bodyclose // It is read to its end.
			want.Equal(t, string(fixture.Must(io.ReadAll(response.Body))), path)
		}
		fmt.Fprint(client, crlf(get))
		client.Close()
		started := time.Now()
		<-left
		want.Equal(t, time.Since(started) < time.Second, true)
	})
}

func TestOnlyIdleConnectionsMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer()
		idle := connect(t, server, fixture.OK)
		busy := connect(t, server, func(http.ResponseWriter, *http.Request) { time.Sleep(5 * time.Second) })
		fmt.Fprint(idle, crlf(get))
		fmt.Fprint(busy, crlf("GET / HTTP/1.0\n\n"))
		time.AfterFunc(time.Second, server.CloseIdle)
		started := time.Now()
		want.Has(t, string(fixture.Must(io.ReadAll(idle))), "200 OK")
		want.Equal(t, time.Since(started), time.Second)
		want.Has(t, string(fixture.Must(io.ReadAll(busy))), "200 OK")
	})
}
