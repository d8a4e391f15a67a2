package router

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

func TestACreateGoesElsewhereOnlyIfItCannotHaveHappened(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		first  http.HandlerFunc
		answer string
	}{
		"full":                 {refuses(429, fleet.ElsewhereHeader, "1"), "200 b read 2"},
		"gone before the body": {hangUp, "200 b read 2"},
		"failed by itself":     {refuses(500, "X-Other", "1"), "500"},
		"gone after the body": {func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			hangUp(w, r)
		}, "502 " + `{"code":502,"message":"the server a did not answer, and may or may not`},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newStandIn(t, "a", 0, c.first), newStandIn(t, "b", 50, says("b"))
			want.Has(t, newFront(t, a, b).create("{}"), c.answer)
			want.Equal(t, a.called(), 1)
			want.Equal(t, b.called() == 1, strings.HasPrefix(c.answer, "200"))
		})
	}
}

func TestAWarmServerIsPreferredUntilItIsMuchFuller(t *testing.T) {
	t.Parallel()
	warm := func(names ...string) func(*fleet.Status) { return func(s *fleet.Status) { s.Warm = names } }
	f := newFront(t, newStandIn(t, "empty", 0, says("empty")),
		newStandIn(t, "busy", 30, says("busy")).change(warm("tools")), newStandIn(t, "crowded", 80, says("crowded")).change(warm("rare")))
	want.Has(t, f.create(`{"templateID": "Tools:v2"}`), "busy")
	want.Has(t, f.create(`{"profile": "tools"}`), "busy")
	want.Has(t, f.create(`{"templateID": "rare"}`), "empty")
	want.Has(t, f.create(`{}`), "empty")
}

func TestAStreamOfAnySizeFollowsItsSandbox(t *testing.T) {
	t.Parallel()
	moved := refuses(421, fleet.OwnerHeader, "b")
	a, b := newStandIn(t, "a", 0, moved), newStandIn(t, "b", 0, says("b"))
	late := newStandIn(t, "late", 0, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		moved(w, r)
	})
	f := newFront(t, a, b, late)
	const size = maxRequest + 1
	for range 2 {
		want.Equal(t, f.ask("POST /files", io.MultiReader(bytes.NewReader(make([]byte, size))), "E2b-Sandbox-Id: a-1"), fmt.Sprint("200 b read ", size))
	}
	want.Equal(t, a.called(), 1)
	want.Has(t, f.ask("POST /files", strings.NewReader("spent"), "E2b-Sandbox-Id: late-1"), "503", "send it again")
	want.Equal(t, f.ask("POST /sandboxes/late-1/timeout", strings.NewReader("held")), "200 b read 4")
}

func TestWhatAPortMayHaveSeenIsNotSentAgain(t *testing.T) {
	t.Parallel()
	a := newStandIn(t, "a", 0, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			hangUp(w, r)
			return
		}
		refuses(421, "X-Guest", "1")(w, r)
	})
	f := newFront(t, a, newStandIn(t, "b", 0, says("b")))
	want.Has(t, f.ask("GET /", nil, "E2b-Sandbox-Id: a-1", "E2b-Sandbox-Port: 80"), "421")
	want.Has(t, f.ask("POST /", strings.NewReader("x"), "E2b-Sandbox-Id: a-1", "E2b-Sandbox-Port: 80"), "502")
	want.Equal(t, f.ask("POST /files", strings.NewReader("x"), "E2b-Sandbox-Id: a-1"), "200 b read 1")
}

func TestACallWaitsForASandboxThatMovesButNotForEver(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int64
	f := newFront(t, newStandIn(t, "a", 0, func(w http.ResponseWriter, r *http.Request) {
		if refusals.Add(-1) >= 0 {
			refuses(503, fleet.ElsewhereHeader, "1")(w, r)
		}
	}))
	refusals.Store(1)
	want.Has(t, f.ask("GET /health", nil, "E2b-Sandbox-Id: a-1"), "200")
	refusals.Store(1000)
	want.Has(t, f.ask("GET /health", nil, "E2b-Sandbox-Id: a-1"), "503", "refused")
}

func TestAClaimSavesAskingAnotherServer(t *testing.T) {
	t.Parallel()
	bystander := newStandIn(t, "a", 0, refuses(421, fleet.OwnerHeader, "b"))
	f := newFront(t, bystander, newStandIn(t, "b", 50, says("b")))
	f.config.Store = fixture.Must(store.Open("file://" + t.TempDir()))
	fixture.Must(store.SwapClaim(t.Context(), f.config.Store, "gone-1", store.Claim{State: store.Running, Server: "b"}, ""))
	want.Has(t, f.ask("GET /sandboxes/gone-1", nil), "200 b")
	want.Equal(t, bystander.called(), 0)
	want.Has(t, f.ask("GET /sandboxes/gone-2", nil), "200 b")
	want.Equal(t, bystander.called(), 1)
}

func TestACallForALogFollowsTheServerThatIsNamed(t *testing.T) {
	t.Parallel()
	// The sandboxes have ended, so only the routes of their logs know of them.
	b := newStandIn(t, "b", 50, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/a-1/") {
			says("b")(w, r)
		} else {
			refuses(404, fleet.MissingHeader, "1")(w, r)
		}
	})
	f := newFront(t, newStandIn(t, "a", 0, refuses(421, fleet.OwnerHeader, "b")), b)
	want.Equal(t, f.ask("POST /postern/v1/sandboxes/a-1/report", strings.NewReader("held")), "200 b read 4")
	want.Equal(t, f.ask("GET /postern/v1/sandboxes/b-1/result", nil)[:3], "404")
}

func TestANameStandsForServersThatComeAndGo(t *testing.T) {
	t.Parallel()
	a := newStandInAt(t, "127.0.0.1:0", "a", 0, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "b-1") {
			refuses(404, fleet.MissingHeader, "1")(w, r)
			return
		}
		says("a")(w, r)
	})
	_, port, _ := net.SplitHostPort(a.Listener.Addr().String())
	newStandInAt(t, "127.0.0.2:"+port, "b", 50, says("b"))
	newStandInAt(t, "127.0.0.3:"+port, "b", 0, says("twin"))
	f := newFrontOf(t, "servers.example:"+port)
	want.Has(t, f.ask("GET /readyz", nil), "503")
	f.resolveTo("127.0.0.1")
	f.awaitLine("server a at")
	want.Has(t, f.ask("GET /readyz", nil), "200")

	a.change(func(s *fleet.Status) { s.Draining = true })
	f.resolveTo("127.0.0.2")
	want.Has(t, f.ask("GET /sandboxes/b-1", nil), "200 b")
	f.resolveTo("127.0.0.2", "127.0.0.3")
	f.awaitLine("is named b too")
	f.awaitLine("is draining")
	want.Has(t, f.create("{}"), "200 b")
	want.Has(t, f.ask("GET /sandboxes/a-1", nil), "200 a")
}

func TestAPeerThatTakesOverAnAddressIsSentNothing(t *testing.T) {
	t.Parallel()
	a := newStandIn(t, "a", 0, says("a"))
	f := newFront(t, a)
	want.Has(t, f.create("{}"), "200 a")
	a.Close()
	var greetings, requests atomic.Int64
	impostor := &http.Server{
		Handler:   http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }),
		ConnState: func(net.Conn, http.ConnState) { greetings.Add(1) },
		TLSConfig: fixture.NewCA().TLS(fleet.ServerName), ErrorLog: noLog,
	}
	defer impostor.Close()
	go impostor.ServeTLS(fixture.Must(net.Listen("tcp", a.Listener.Addr().String())), "", "") //nolint:errcheck // It ends when it is closed.
	want.Has(t, f.create("{}"), "503")
	f.awaitLine("has not proved")
	want.Equal(t, fmt.Sprint(greetings.Load() > 0, requests.Load()), "true 0")
}

func TestACreateThatASilentServerNeverAskedForGoesElsewhere(t *testing.T) {
	t.Parallel()
	thaw := make(chan struct{})
	defer close(thaw)
	a := newStandIn(t, "a", 0, func(http.ResponseWriter, *http.Request) { <-thaw })
	f := newFront(t, a, newStandIn(t, "b", 50, says("b")))
	answer := make(chan string)
	go func() { answer <- f.create("{}") }()
	fixture.Eventually(t, "the call arrives", func() bool { return a.called() == 1 })
	f.servers.named("a").link.abandonCalls()
	want.Equal(t, <-answer, "200 b read 2")
}

func TestCallersWithNoKeyAreBounded(t *testing.T) {
	t.Parallel()
	a := newStandIn(t, "a", 0, says("a"))
	f := newFront(t, a)
	want.Has(t, f.ask("GET /sandboxes", nil, "X-API-Key: wrong"), "401")
	want.Has(t, f.ask("POST /sandboxes", nil, "X-API-Key: "), "401")
	want.Equal(t, a.called(), 0)
	for _, c := range []struct {
		limit         *slots
		line, sandbox string
	}{{&f.keyless, "GET /health", "a-1"}, {&f.detours, "GET /health", "gone-1"}, {&f.signedSearches, "GET /files?signature=x", ""}} {
		c.limit.used.Add(c.limit.limit)
		want.Has(t, f.ask(c.line, nil, "E2b-Sandbox-Id: "+c.sandbox), "429", c.limit.what)
		want.Has(t, f.ask("GET /sandboxes/gone-2", nil), "200")
		c.limit.release()
		want.Has(t, f.ask(c.line, nil, "E2b-Sandbox-Id: "+c.sandbox), "200")
		c.limit.used.Add(1 - c.limit.limit)
		fixture.Eventually(t, "its place is free", func() bool { return c.limit.used.Load() == 0 })
	}
}

func TestListsWithNoStoreAreMergedAndKeepAnInstantOnOnePage(t *testing.T) {
	t.Parallel()
	lists := func(name string, times ...int64) *standIn {
		return newStandIn(t, name, 0, func(w http.ResponseWriter, _ *http.Request) {
			var all []map[string]string
			for _, at := range times {
				all = append(all, map[string]string{"snapshotID": fmt.Sprint(name, at), "createdAt": time.Unix(0, at).Format(time.RFC3339Nano)})
			}
			reply(w, http.StatusOK, all)
		}).change(func(s *fleet.Status) { s.HasStore = false })
	}
	f := newFront(t, lists("a", 9, 7), lists("b", 7, 5))
	first := f.ask("GET /snapshots?limit=2", nil)
	want.Has(t, first, "200 7[", "a9", "a7", "b7")
	want.Lacks(t, first, "b5")
	want.Has(t, f.ask("GET /postern/v1/snapshots?limit=1", nil), "200 [", "a9", "b5")
}

func TestAKeysBuildsStayOnTheServerThatHasOne(t *testing.T) {
	t.Parallel()
	for _, builder := range []string{"a", "b"} {
		start := func(name string) *standIn {
			return newStandIn(t, name, 0, func(w http.ResponseWriter, r *http.Request) {
				if strings.Contains(r.URL.Path, "/builds/") && !strings.Contains(r.URL.Path, "/builds/"+name) {
					w.WriteHeader(http.StatusNotFound)
				}
				says(name)(w, r)
			}).change(func(s *fleet.Status) {
				s.Keys[fleet.KeyDigest(apiKey)] = fleet.KeyStatus{Name: "default", Builds: name == builder}
			})
		}
		f := newFront(t, start("a"), start("b"))
		want.Has(t, f.ask("GET /templates/t/files/h", nil), "200 "+builder)
		want.Has(t, f.ask("GET /templates/t/builds/a/status", nil), "200 a")
		want.Has(t, f.ask("GET /templates/t/builds/c/status", nil), "404")
		want.Has(t, f.ask("PUT /templates/t/files/h?server=b", strings.NewReader("tar")), "200 b read 3")
		want.Has(t, f.ask("PUT /templates/t/files/h?server=c", nil), "403")
	}
}

func TestOneServerSpeaksForTheStoreAboutAMissingTemplate(t *testing.T) {
	t.Parallel()
	for hasStore, calls := range map[bool]int{true: 1, false: 2} {
		edit := func(s *fleet.Status) { s.HasStore = hasStore }
		a, b := newStandIn(t, "a", 0, http.NotFound).change(edit), newStandIn(t, "b", 0, http.NotFound).change(edit)
		want.Has(t, newFront(t, a, b).ask("GET /templates/aliases/tool", nil), "404")
		want.Equal(t, a.called()+b.called(), calls)
	}
}

func TestACreateThatNobodyHeardTheEndOfIsAskedOfTheSameServer(t *testing.T) {
	t.Parallel()
	var note atomic.Value
	note.Store("")
	keeper := func(next http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path != fleet.TurnPath:
				next(w, r)
			case r.Method == http.MethodPost:
				reply(w, http.StatusOK, fleet.Note{Server: note.Load().(string)})
			}
		}
	}
	f := newFront(t, newStandIn(t, "roomy", 0, keeper(says("roomy"))), newStandIn(t, "earlier", 90, keeper(says("earlier"))))
	want.Has(t, f.ask("POST /sandboxes", nil, "Idempotency-Key: k"), "200 roomy")
	note.Store("earlier")
	want.Has(t, f.ask("POST /sandboxes", nil, "Idempotency-Key: k"), "200 earlier")
}
