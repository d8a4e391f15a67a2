//go:build linux

package sandbox

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"postern/audit"
	"postern/gateway"
	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

const allowAll = "package postern.http\n\nallow := true\n"

// A world is a profile that follows one policy file, and can reach one origin, a.example.
type world struct {
	t          *testing.T
	profile    *Profile
	policyFile string

	mu    sync.Mutex // guards lines
	lines []string
}

func newWorld(t *testing.T, logBytes int64) *world {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	w := &world{t: t, policyFile: fixture.File(t, "p.rego", allowAll)}
	origin := fixture.NewOrigin(t, nil, fixture.OK)
	w.profile = fixture.Must(Load(t.Context(), config.Options{
		Policy:  config.Policy{Paths: []string{w.policyFile}},
		Network: config.Network{Services: []gateway.Service{fixture.Must(gateway.ParseService("a.example:80=" + origin.Addr.String()))}},
		Machine: config.Machine{VMM: "none"},
		Limits:  gateway.Limits{LogBytes: logBytes},
	}, Host{Notifier: w}))
	ctx, stop := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() { w.profile.Follow(ctx) })
	t.Cleanup(following.Wait)
	t.Cleanup(stop)
	return w
}

func (w *world) Print(line string) { w.Always(line) }

func (w *world) Always(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, line)
}

func (w *world) timesPrinted(part string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(strings.Join(w.lines, "\n"), part)
}

func (w *world) reload(rego string) {
	want.NoError(w.t, os.WriteFile(w.policyFile, []byte(rego), 0o600))
	w.profile.Reload()
}

func (w *world) open(order Order) (*Sandbox, error) {
	return fixture.Must(w.profile.NewGuest(w.t.Context(), NewID(), nil)).Open(w.t.Context(), order)
}

func (w *world) records(kind audit.Kind) (found []audit.Record) {
	for record, err := range audit.Read(w.profile.options.Audit.Dir) {
		want.NoError(w.t, err)
		if record.Kind == kind {
			found = append(found, record)
		}
	}
	return found
}

// A proxied is a running sandbox, with a proxy's client in place of a machine.
type proxied struct {
	*Sandbox
	client *http.Client
	end    func() error
}

func (w *world) start(order Order) proxied {
	s := fixture.Must(w.open(order))
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	want.NoError(w.t, s.Proxy(listener))
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: listener.Addr().String()}), DisableKeepAlives: true}
	end := sync.OnceValue(func() error { return s.End(Ending{Outcome: audit.Killed}) })
	w.t.Cleanup(func() { want.NoError(w.t, end()) })
	return proxied{s, &http.Client{Transport: transport}, end}
}

// status is that of one request to the origin, or 0 if it got no answer.
func (p proxied) status() int {
	response, err := p.client.Get("http://a.example/")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}
