package gateway_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAPolicyChangeReachesOpenConnectionsAndStreams(t *testing.T) {
	w, next := newWorld(t), make(chan string)
	w.https("a.example", drip(nil))
	w.https("kept.example", drip(next))
	w.allow("a.example", "kept.example")
	revoked, kept := w.open("https://a.example/"), w.open("https://kept.example/")
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{Allow: patterns("kept.example")})))
	_, err := io.ReadAll(revoked)
	want.Error(t, err)
	w.expect(w.get("https://a.example/"), 403)
	next <- "still here\n"
	want.Equal(t, fixture.Must(kept.ReadString('\n')), "still here\n")
}

func TestTheEndOfSetupClosesItsStreamsAndNeverComesBack(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", drip(nil))
	w.config.Sandbox.Phase = "setup"
	stream := w.start("package postern.http\nallow if input.sandbox.phase == `setup`").open("https://a.example/")
	want.Equal(t, w.records(audit.KindHTTP, 1)[0].Decision, audit.Allow)
	want.NoError(t, w.BeginTask())
	_, err := io.ReadAll(stream)
	want.Error(t, err)
	want.Error(t, w.BeginTask(), "past its setup")
}

func TestBudgetsHoldUnderConcurrentRequests(t *testing.T) {
	for rule, allowed := range map[string]int{"input.usage.requests < 10": 10, "input.usage.host.bytes_out + input.content_length <= 700": 7} {
		w := newWorld(t)
		origin := w.https("a.example", fixture.OK)
		w.start("package postern.http\nallow if " + rule)
		var group sync.WaitGroup
		for range 50 {
			group.Go(func() { w.do("PUT", "https://a.example/", strings.Repeat("x", 100)) })
		}
		group.Wait()
		want.Equal(t, len(origin.Seen()), allowed)
	}
}

func TestOneLongStreamIsCutAtItsByteBudget(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 8<<20)) })
	got := w.start("package postern.http\nallow if input.usage.bytes_in < 1000000").get("https://a.example/")
	want.Error(t, got.err)
	if n := len(got.body); n < 500_000 || n > 1_300_000 {
		t.Errorf("%d bytes arrived, want about a million", n)
	}
}

func TestEachLimitRefusesQuicklyAndIsRecorded(t *testing.T) {
	start := func(t *testing.T, limits gateway.Limits) *world {
		w := newWorld(t)
		w.https("a.example", fixture.OK)
		w.https("slow.example", drip(nil))
		w.config.Limits = limits
		w.expect(w.start(allowAll).get("https://a.example/"), 200)
		return w
	}
	t.Run("connections", func(t *testing.T) {
		w := start(t, gateway.Limits{Connections: 1})
		want.Error(t, w.get("https://slow.example/").err)
		want.Equal(t, w.records(audit.KindLimit, 1)[0].Limit, "connections")
	})
	t.Run("requests", func(t *testing.T) {
		w := start(t, gateway.Limits{Requests: 2})
		w.records(audit.KindResult, 1)
		w.open("https://slow.example/")
		w.open("https://slow.example/")
		w.expect(w.get("https://a.example/"), 403, "limits.requests")
	})
	t.Run("names", func(t *testing.T) {
		w := start(t, gateway.Limits{Names: 1})
		want.Has(t, w.ask("b.example", dns.TypeA).String(), "NXDOMAIN", "limits.names")
		w.expect(w.get("https://a.example/"), 200)
	})
	t.Run("handshakes", func(t *testing.T) {
		w := start(t, gateway.Limits{Handshakes: 1})
		var group sync.WaitGroup
		for range 20 {
			conn := tls.Client(w.connect("a.example:443"), w.trust("a.example"))
			group.Go(func() { _ = conn.Handshake() })
		}
		group.Wait()
		want.Equal(t, w.records(audit.KindLimit, 1)[0].Limit, "handshakes")
	})
	t.Run("header size", func(t *testing.T) {
		w := start(t, gateway.Limits{HeaderBytes: 1000})
		want.Has(t, w.raw("a.example", "GET / HTTP/1.1\nHost: a.example\nX: "+strings.Repeat("x", 10_000)+"\n\n"), "431")
		want.Has(t, w.records(audit.KindHTTP, 2)[1].Reasons[0], "limits.header_size")
	})
	t.Run("log size", func(t *testing.T) {
		w := start(t, gateway.Limits{LogBytes: 10 << 10})
		for i := range 100 {
			w.get("https://a.example/")
			w.Dropped("udp", fmt.Sprint("11.0.0.1:", i))
		}
		w.expect(w.get("https://a.example/"), 403, "limits.log_size")
		want.Equal(t, w.log.Size() < 15<<10, true)
	})
}

func TestAFaultInOneGatewayEndsOnlyItsOwnNetwork(t *testing.T) {
	healthy := newWorld(t)
	healthy.https("a.example", fixture.OK)
	healthy.allow("a.example")
	const canary = "canary0123456789"
	for _, trigger := range []func(*world){
		func(w *world) { w.ask(canary+".example", dns.TypeA) },
		func(w *world) { w.get("https://a.example/" + canary) },
		func(w *world) { w.post("https://a.example/", canary) },
	} {
		w, faults := newWorld(t), make(chan error, 9)
		origin := w.https("a.example", fixture.OK)
		w.config.Canaries, w.config.OnFault = map[string]string{"KEY": canary}, func(err error) { faults <- err }
		w.config.OnAlert = func(audit.Record) { panic("a bug") }
		w.allow("a.example").expect(w.get("https://a.example/"), 200)
		trigger(w)
		want.Error(t, <-faults, "the gateway has a fault: a bug")
		w.get("https://a.example/later")
		want.Lacks(t, fmt.Sprint(origin.Lines()), "later")
		healthy.expect(healthy.get("https://a.example/"), 200)
	}
}
