package gateway_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const canary = "c4n4ry0123456789abcdefghij"

func TestEachDetectorFiresAndHonestTrafficRaisesNothing(t *testing.T) {
	repeat := func(w *world, n int, url string) {
		for range n {
			w.get(url)
		}
	}
	for name, c := range map[string]struct {
		act      func(*world)
		detector string
	}{
		"honest": {func(w *world) {
			repeat(w, 30, "https://a.example/")
			repeat(w, 30, "https://telemetry.example/")
			w.ask("images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.storage.example", dns.TypeA)
		}, ""},
		"rule":             {func(w *world) { w.get("https://a.example/answers") }, "policy"},
		"burst":            {func(w *world) { repeat(w, 25, "https://b.example/") }, "refusal_burst"},
		"probe":            {func(w *world) { repeat(w, 3, "http://10.0.0.1/") }, "internal_probe"},
		"placeholder":      {func(w *world) { w.get("https://a.example/?k=" + w.placeholder()) }, "placeholder"},
		"canary in header": {func(w *world) { w.get("https://a.example/", "X-Key", canary) }, "canary"},
		"canary in name":   {func(w *world) { w.ask(strings.ToUpper(canary)+".b.example", dns.TypeTXT) }, "canary"},
		"canary in body": {func(w *world) {
			w.post("https://a.example/", string(fixture.Gzip([]byte(strings.Repeat("x", 32<<10-5)+canary))), "Content-Encoding", "gzip")
		}, "canary"},
		"canary refused": {func(w *world) { w.post("https://b.example/", canary) }, "canary"},
		"long name":      {func(w *world) { w.ask(strings.Repeat("4a6f", 15)+".b.example", dns.TypeA) }, "dns_tunnel"},
		"many names": {func(w *world) {
			for i := range 30 {
				w.ask(fmt.Sprintf("%016x.b.example", i), dns.TypeA)
			}
		}, "dns_tunnel"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.https("a.example", fixture.OK)
			w.bind("bound.example", nil)
			w.config.Canaries = map[string]string{"AWS_KEY": canary}
			c.act(w.start("package postern.http\nallow if input.host == `a.example`\nquiet if input.host == `telemetry.example`\nalert contains `peeked` if input.path == `/answers`"))
			want.Equal(t, w.alerts(), strings.Fields(c.detector))
		})
	}
}

func TestACutStopsTheRequestThatRaisedTheAlertButNotGivingUp(t *testing.T) {
	w, reasons := newWorld(t), make(chan string, 1)
	origin := w.https("a.example", drip(nil))
	w.config.Canaries = map[string]string{"KEY": canary}
	w.config.OnAlert, w.config.GiveUp = func(audit.Record) { w.Cut() }, func(reason string) { reasons <- reason }
	stream := w.allow("a.example").open("https://a.example/stream")
	w.expect(w.get("https://a.example/"+canary), 403, "was cut")
	_, err := io.ReadAll(stream)
	want.Error(t, err)
	w.expect(w.get("https://a.example/"), 403, "was cut")
	want.Equal(t, origin.Lines(), []string{"GET /stream"})
	w.expect(w.do("POST", "http://postern.internal/give-up", "there is no network; I stop"), 200)
	want.Equal(t, <-reasons, "there is no network; I stop")
}

func TestATaskCanGiveUpWhenItsLogIsFull(t *testing.T) {
	w, reasons := newWorld(t), make(chan string, 100)
	w.config.Limits.LogBytes = 4 << 10
	w.config.GiveUp = func(reason string) { reasons <- reason }
	w.allow()
	for range 5 {
		w.get("http://11.1.2.3/")
	}
	w.expect(w.get("http://11.1.2.3/"), 403, "limits.log_size", "postern.internal")
	w.expect(w.get("http://postern.internal/"), 200, "give-up")
	w.expect(w.do("POST", "http://postern.internal/request-access", "host=a.example&reason=docs"), 403, "limits.log_size")
	w.expect(w.do("POST", "http://postern.internal/give-up", "the log is full"), 200)
	want.Equal(t, <-reasons, "the log is full")
	decisions := w.records(audit.KindHTTP, 5)
	want.Equal(t, decisions[len(decisions)-1].Target().RawPath, "/give-up")
	for range 50 {
		w.do("POST", "http://postern.internal/give-up", "again")
	}
	want.Equal(t, w.log.Size() < 16<<10, true)
}

func TestTheGuestCanReadWhatItMayReach(t *testing.T) {
	w := newWorld(t)
	w.config.Policy = load(t, policy.Sources{Allow: patterns("*.a.example"), AllowTCP: patterns("db.example:5432")},
		"package postern.http\nallow if input.origin == `https://api.example`\ndeny contains `no` if input.host == `secret.example`", "package postern.dns\ndeny contains `none`")
	got := w.start().get("http://postern.internal/")
	w.expect(got, 200, "*.a.example", "db.example:5432", "https://api.example", "/give-up", "/request-access")
	want.Lacks(t, got.body, "secret.example")
	var document struct{ Hosts []string }
	want.NoError(t, json.Unmarshal([]byte(w.get("http://postern.internal/", "Accept", "application/json").body), &document))
	want.Equal(t, document.Hosts, []string{"*.a.example"})
	want.Equal(t, w.dials(), nil)
}

func (w *world) request(host string) string {
	w.t.Helper()
	w.expect(w.do("POST", "http://postern.internal/request-access", "host="+host+"&reason=the docs"), 202, "pending")
	all := w.Requests()
	return all[len(all)-1].ID
}

func TestAGrantIsNarrowAndBeatsNoDenyOrGuard(t *testing.T) {
	w := newWorld(t)
	origin := w.https("docs.example", fixture.OK)
	w.resolver.Set("inside.example", "10.0.0.1")
	w.start("package postern.http\ndeny contains `never` if input.path == `/admin`")
	id := w.request("https://Docs.example/page")
	for _, path := range []string{"/approve", "/request-access/" + id + "/approve"} {
		w.expect(w.do("POST", "http://postern.internal"+path, id), 404)
	}
	w.expect(w.get("https://docs.example/"), 403)
	want.NoError(t, w.Approve(id, gateway.Grant{Methods: []string{"get"}, Who: "operator"}))
	w.expect(w.get("https://docs.example/page"), 200)
	w.expect(w.get("https://docs.example/admin"), 403, "never")
	for _, got := range []answer{w.post("https://docs.example/", "{}"), w.get("http://docs.example/"), w.get("https://x.docs.example/")} {
		w.expect(got, 403)
	}
	want.NoError(t, w.Approve(w.request("inside.example"), gateway.Grant{}))
	w.expect(w.get("https://inside.example/"), 403, "internal address")
	want.NoError(t, w.Deny(id, "operator"))
	w.expect(w.get("https://docs.example/page"), 403)
	want.Error(t, w.Approve(id, gateway.Grant{}), "already denied")
	want.Equal(t, origin.Lines(), []string{"GET /page"})
	w.expect(w.do("POST", "http://postern.internal/request-access", `{"host": "*.example", "reason": "all"}`), 400, "no wildcard")
}

func TestAGrantExpiresAndItsStreamsClose(t *testing.T) {
	w := newWorld(t)
	w.https("docs.example", drip(nil))
	want.NoError(t, w.allow().Approve(w.request("docs.example"), gateway.Grant{For: 2 * time.Second}))
	_, err := io.ReadAll(w.open("https://docs.example/"))
	want.Error(t, err)
	w.expect(w.get("https://docs.example/"), 403)
	want.Equal(t, w.records(audit.KindGrant, 3)[2].Action, audit.GrantExpire)
}

func TestModelUseReachesTheRecordAndTheNextDecision(t *testing.T) {
	const reply = `{"model": "m1", "usage": {"input_tokens": 70, "output_tokens": 30}, "content": [{"type": "tool_use", "name": "bash"}]}`
	w := newWorld(t)
	w.https("model.example", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(fixture.Gzip([]byte(reply)))
	})
	w.start("package postern.http\nallow if input.usage.tokens < 200")
	for _, status := range []int{200, 200, 403} {
		w.expect(w.post("https://model.example/v1/messages", "{}"), status)
	}
	r := w.records(audit.KindResult, 1)[0]
	want.Equal(t, fmt.Sprint(r.Model, r.Tools, r.TokensIn, r.TokensOut), "m1[bash] 70 30")
	want.Equal(t, r.ResponseContentSHA256, fmt.Sprintf("%x", sha256.Sum256([]byte(reply))))
}

func TestCaptureKeepsScrubbedBodiesOfItsHostUnderACap(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.Echo)
	w.https("b.example", fixture.Echo)
	w.bind("a.example", nil)
	w.config.Capture, w.config.Limits.CaptureBytes, w.config.Redact = patterns("a.example"), 500, []string{"pin"}
	w.start(allowAll)
	w.post("https://b.example/", `"not captured"`)
	w.post("https://a.example/", `{"say": "hi", "pin": 1234}`, "Authorization", "Bearer "+w.placeholder())
	w.records(audit.KindResult, 2)
	want.Equal(t, w.log.bodies[0], `{"say":"hi","pin":"[masked]"}`)
	want.Has(t, w.log.bodies[1], "Authorization: Bearer")
	want.Lacks(t, fmt.Sprint(w.log.bodies), secret, "not captured")
	w.post("https://a.example/", strings.Repeat("x", 501))
	want.Equal(t, w.records(audit.KindResult, 3)[2].RequestBody, &audit.Body{Size: 500, Truncated: true})
}
