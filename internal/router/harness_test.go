package router

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"postern/internal/fleet"
	"postern/test/fixture"
)

const apiKey = "an-api-key-0123456789"

var fleetKey = fixture.Must(fleet.ParseKey(strings.Repeat("k", 32)))

// A standIn is a server that fails in the ways which a real one cannot be made to.
type standIn struct {
	*httptest.Server

	mu     sync.Mutex // guards what follows
	status fleet.Status
	calls  int
}

// newStandIn takes running as its share of 100 places.
func newStandIn(t *testing.T, name string, running int64, handle http.HandlerFunc) *standIn {
	return newStandInAt(t, "127.0.0.1:0", name, running, handle)
}

func newStandInAt(t *testing.T, address, name string, running int64, handle http.HandlerFunc) *standIn {
	s := &standIn{status: fleet.Status{
		Format: fleet.StatusFormat, Name: name, Instance: address, Domain: fleet.DefaultDomain, HasStore: true, Running: running, Limit: 100,
		Keys: map[string]fleet.KeyStatus{fleet.KeyDigest(apiKey): {Name: "default"}},
	}}
	s.Server = &httptest.Server{Listener: fixture.Must(net.Listen("tcp", address)), TLS: fixture.Must(fleetKey.ServerTLS()), Config: &http.Server{ErrorLog: noLog}}
	s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		if r.URL.Path == fleet.StatusPath {
			defer s.mu.Unlock()
			reply(w, http.StatusOK, s.status)
			return
		}
		s.calls++
		s.mu.Unlock()
		handle(w, r)
	})
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func (s *standIn) change(edit func(*fleet.Status)) *standIn {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.status)
	return s
}

func (s *standIn) called() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

// says answers with a name, and the size of the body.
func says(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, name, " read ", size)
	}
}

func hangUp(w http.ResponseWriter, _ *http.Request) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	conn.Close()
}

func refuses(status int, header, value string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(header, value)
		reply(w, status, problem{status, "refused"})
	}
}

// A front is a router as its callers see it.
type front struct {
	*Router
	t   *testing.T
	url string

	mu      sync.Mutex // guards what follows
	records []netip.Addr
	said    string
}

func newFront(t *testing.T, servers ...*standIn) *front {
	var addresses []string
	for _, s := range servers {
		addresses = append(addresses, s.URL)
	}
	f := newFrontOf(t, addresses...)
	for _, s := range servers {
		f.awaitLine(s.Listener.Addr().String() + " is up")
	}
	return f
}

func newFrontOf(t *testing.T, addresses ...string) *front {
	f := &front{t: t}
	f.Router = fixture.Must(New(t.Context(), Config{
		Servers: addresses, Key: fleetKey, Wait: 200 * time.Millisecond,
		Resolve: func(context.Context, string, string) ([]netip.Addr, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			return f.records, nil
		},
		Notice: func(line string) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.said += line + "\n"
		},
	}))
	web := httptest.NewServer(f.Router)
	t.Cleanup(web.Close)
	f.url = web.URL
	return f
}

func (f *front) resolveTo(addresses ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.records = nil
	for _, address := range addresses {
		f.records = append(f.records, netip.MustParseAddr(address))
	}
}

func (f *front) awaitLine(part string) {
	fixture.Eventually(f.t, "a line with "+part, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return strings.Contains(f.said, part)
	})
}

// ask takes a line such as `POST /path`, and headers such as "A: b". It returns the status, the next token and the body.
func (f *front) ask(line string, body io.Reader, headers ...string) string {
	method, path, _ := strings.Cut(line, " ")
	request := fixture.Must(http.NewRequest(method, f.url+path, body))
	request.Header.Set("X-API-Key", apiKey)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", response.Header.Get(nextTokenHeader), strings.TrimSpace(string(fixture.Must(io.ReadAll(response.Body)))))
}

func (f *front) create(order string) string {
	return f.ask("POST /sandboxes", strings.NewReader(order))
}
