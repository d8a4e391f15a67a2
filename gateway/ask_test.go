package gateway_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const askDelete = allowAll + `ask contains "it deletes" if input.method == "DELETE"
deny contains "never the root" if input.path == "/"
`

func repeatBody(w http.ResponseWriter, r *http.Request) {
	_, _ = w.Write(fixture.Must(io.ReadAll(r.Body)))
}

func (w *world) watchHolds() <-chan gateway.AccessRequest {
	holds := make(chan gateway.AccessRequest, 100)
	w.config.OnHold = func(_ context.Context, r gateway.AccessRequest) { holds <- r }
	return holds
}

func (w *world) begin(method, url, body string, headers ...string) <-chan answer {
	answered := make(chan answer, 1)
	go func() { answered <- w.do(method, url, body, headers...) }()
	return answered
}

func TestAnApprovalIsForThoseBytesOnce(t *testing.T) {
	w := newWorld(t)
	origin, holds := w.https("a.example", repeatBody), w.watchHolds()
	w.config.Redact = []string{"pin"}
	w.start(askDelete)
	body := string(fixture.Gzip([]byte(`{"id": 7, "pin": "1234"}`)))
	send := func() <-chan answer {
		return w.begin("DELETE", "https://a.example/a?x=1;pin=1234", body, "Content-Encoding", "gzip")
	}
	first := send()
	held := <-holds
	want.Has(t, string(held.Held.Facts[0]), `"content-encoding":["gzip"]`)
	want.Equal(t, *held.Held, gateway.HeldRequest{
		Facts:  held.Held.Facts[:1],
		Method: "DELETE", URL: "https://a.example/a?pin=[masked]&x=1", Body: `{"id":7,"pin":"[masked]"}`,
		BodySize: int64(len(body)), BodySHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(body))),
	})
	w.expect(w.get("https://a.example/a"), 200)
	want.Lacks(t, w.get("http://postern.internal/?format=json").body, held.ID)
	want.Equal(t, origin.Lines(), []string{"GET /a"})

	want.Error(t, w.Approve(held.ID, gateway.Grant{For: time.Hour}), "approved once")
	want.NoError(t, w.Approve(held.ID, gateway.Grant{Who: "root"}))
	w.expect(<-first, 200, body)
	want.Error(t, w.Approve(held.ID, gateway.Grant{}), "already approved")
	want.Error(t, w.Deny(held.ID, "root"), "already approved")
	allowed := w.records(audit.KindHTTP, 3)[2]
	want.Equal(t, fmt.Sprint(allowed.Asks, allowed.Approval, allowed.Who), fmt.Sprint([]string{"it deletes"}, held.ID, "root"))

	second := send()
	want.NoError(t, w.DenyFor((<-holds).ID, "root", "not twice"))
	w.expect(<-second, 403, "turned it down: not twice", "it deletes")
	want.Equal(t, len(origin.Seen()), 2)
	want.Equal(t, w.Requests()[0].Held.Body, "")
}

func TestSilenceRefusesAndNoApprovalBeatsADeny(t *testing.T) {
	w := newWorld(t)
	origin, holds := w.https("a.example", fixture.OK), w.watchHolds()
	w.config.AskTimeout = 50 * time.Millisecond
	w.start(askDelete)
	w.expect(w.do("DELETE", "https://a.example/", ""), 403, "never the root")
	want.Equal(t, len(holds), 0)
	w.expect(w.do("POST", "https://a.example/a", "", "X-HTTP-Method-Override", "DELETE"), 403, "nobody answered within 50ms")
	held := <-holds
	want.Equal(t, held.Held.Method, "POST or DELETE")
	want.Error(t, w.Approve(held.ID, gateway.Grant{}), "already expired")
	want.Equal(t, w.records(audit.KindHTTP, 2)[1].By, audit.ByApprover)
	want.Equal(t, w.records(audit.KindGrant, 2)[1].Action, audit.GrantExpire)
	want.Equal(t, len(origin.Seen()), 0)
	want.Equal(t, w.State().Usage, policy.Counters{Denied: 2})
}

func TestANewPolicyReachesAHeldRequestAndAnOpenStream(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", drip(nil))
	holds := w.watchHolds()
	stream := w.start(askDelete).open("https://a.example/stream")
	waiting := w.begin("DELETE", "https://a.example/a", "")
	held := <-holds
	next := allowAll + `deny contains "no more" if input.method == "DELETE"` + "\n" + `ask contains "it reads" if input.method == "GET"`
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{}, next)))
	w.expect(<-waiting, 403, "no more")
	want.Error(t, w.Approve(held.ID, gateway.Grant{}), "already expired")
	_, err := stream.ReadByte()
	want.Error(t, err)
	want.Has(t, w.records(audit.KindResult, 1)[0].Error, "needs someone's approval")
}

func TestObserveModeLiftsThePolicysAskButNotAGuardrails(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	holds := w.watchHolds()
	w.config.Observe = true
	w.config.Guardrails = append(w.config.Guardrails, load(t, policy.Sources{Guardrail: true}, allowAll+`ask contains "it puts" if input.method == "PUT"`))
	w.start(askDelete).expect(w.do("DELETE", "https://a.example/a", ""), 200)
	want.Equal(t, w.records(audit.KindHTTP, 1)[0].By, audit.ByObserve)
	put := w.begin("PUT", "https://a.example/a", "")
	want.NoError(t, w.Approve((<-holds).ID, gateway.Grant{}))
	w.expect(<-put, 200)
}

func TestHeldRequestsAreBounded(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	holds := w.watchHolds()
	w.config.Limits.BodyBytes = 10_000
	w.start(askDelete)
	w.expect(w.do("DELETE", "https://a.example/a", strings.Repeat("x", 10_001)), 403, "limits.body_size")
	for round := range 3 {
		var waiting []<-chan answer
		var ids []string
		for range 32 {
			waiting = append(waiting, w.begin("DELETE", "https://a.example/a", strings.Repeat("x", 10_000)))
			held := <-holds
			want.Equal(t, held.Held.Incomplete && len(held.Held.Body) == 4096, true)
			ids = append(ids, held.ID)
		}
		w.expect(w.do("DELETE", "https://a.example/a", ""), 403, "32 requests are waiting")
		for i, id := range ids {
			want.NoError(t, w.Approve(id, gateway.Grant{}))
			w.expect(<-waiting[i], 200)
		}
		want.Equal(t, len(w.Requests()), min(32*(round+1), 64))
	}
}

func TestAWebSocketMessageIsHeld(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	shown := make(chan string, 1)
	w.config.OnHold = func(_ context.Context, r gateway.AccessRequest) {
		shown <- fmt.Sprintf("%s %s %s %d", r.Held.Method, r.Held.Body, r.Held.Facts, len(origin.messages()))
		want.NoError(t, w.Approve(r.ID, gateway.Grant{}))
	}
	socket := w.start(allowAll + `ask contains "it drops" if input.json.action == "drop"`).socket("wss://a.example/")
	fixture.Must(w.say(socket, `{"action": "keep"}`))
	fixture.Must(w.say(socket, `{"action": "drop"}`))
	want.Equal(t, <-shown, `MESSAGE {"action": "drop"} [{"json":{"action":"drop"}}] 1`)
}

func TestAGrantCanBeForOnePathAndForOneRequest(t *testing.T) {
	w, lines := newWorld(t), make(chan string)
	w.https("a.example", func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			drip(lines)(rw, r)
		}
	})
	w.allow()
	grant := func(g gateway.Grant) (string, error) {
		w.expect(w.post("http://postern.internal/request-access", `{"host": "a.example", "reason": "docs"}`), 202)
		id := w.Requests()[len(w.Requests())-1].ID
		return id, w.Approve(id, g)
	}
	for _, path := range []string{"docs", "https://a.example/docs", "/docs/*", "/docs?a"} {
		_, err := grant(gateway.Grant{Path: path})
		want.Error(t, err, "starts with /")
	}
	fixture.Must(grant(gateway.Grant{Path: "/my%20docs/"}))
	for path, status := range map[string]int{"/my%20docs": 200, "/my%20docs/a": 200, "/my%20docs2": 403, "/": 403, "/my%20docs/%2e%2e/a": 403} {
		w.expect(w.get("https://a.example"+path), status)
	}

	id := fixture.Must(grant(gateway.Grant{Once: true}))
	stream := w.open("https://a.example/stream")
	w.expect(w.get("https://a.example/again"), 403)
	want.NoError(t, w.SetGuardrails(nil))
	lines <- "still open\n"
	want.Equal(t, fixture.Must(stream.ReadString('\n')), "still open\n")
	want.NoError(t, w.Deny(id, "root"))
	_, err := stream.ReadByte()
	want.Error(t, err)
}

func TestAnApprovedRequestIsJudgedAfresh(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	holds := w.watchHolds()
	w.start(askDelete + `deny contains "too many refusals" if input.usage.denied > 0`)
	waiting := w.begin("DELETE", "https://a.example/a", "")
	held := <-holds
	w.expect(w.get("https://a.example/"), 403)
	want.NoError(t, w.Approve(held.ID, gateway.Grant{}))
	w.expect(<-waiting, 403, "too many refusals")
	want.Equal(t, w.State().Usage.Requests, 0)
}

func TestAnUpgradeIsShownAsOneAndAGuestCannotFloodItsApprover(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	holds := w.watchHolds()
	w.start(allowAll + `ask contains "why" if input.host == "a.example"`)
	go fmt.Fprint(w.connect("a.example:80"), "GET / HTTP/1.1\r\nHost: a.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	upgrade := <-holds
	want.Equal(t, fmt.Sprint(upgrade.Held.Method, upgrade.Held.Incomplete), "WEBSOCKETtrue")
	for range 90 {
		ctx, withdraw := context.WithCancel(t.Context())
		answered := make(chan answer)
		go func() {
			answered <- w.send(fixture.Must(http.NewRequestWithContext(ctx, http.MethodGet, "https://a.example/", nil)))
		}()
		select {
		case <-holds:
			withdraw()
			<-answered
		case refused := <-answered:
			withdraw()
			w.expect(refused, 403, "withdrawn just now")
			return
		}
	}
	t.Error("every request reached the approver")
}

func TestABodyThatCannotBeMaskedIsNotShown(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	holds := w.watchHolds()
	w.config.Redact = []string{"pin"}
	w.start(askDelete)
	for body, shown := range map[string]string{
		`{"pin": "1234", "pin": "1234"}`:        "",
		`{"pin": "1234"}` + "\n" + `{"pin": 1}`: "",
		"{\"PIN\": \"1234\", \"a\": \"\xe9\"}":  "",
		"a=b&pin=1234":                          "a=b&pin=[masked]",
		"plain text":                            "plain text",
	} {
		waiting := w.begin("DELETE", "https://a.example/a", body)
		held := <-holds
		want.Equal(t, held.Held.Body, shown)
		want.Equal(t, held.Held.Incomplete, shown == "")
		want.NoError(t, w.Deny(held.ID, "root"))
		w.expect(<-waiting, 403)
	}
}
