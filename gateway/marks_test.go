package gateway_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const noWriteAfterRead = allowAll + `mark contains "private" if input.host == "private.example"
deny contains "no" if input.path == "/forbidden"
deny contains "it has read private data" if { "private" in input.sandbox.marks; input.host == "public.example" }
`

func TestAMarkIsInForceBeforeItsResponseAndLivesOn(t *testing.T) {
	w := newWorld(t)
	w.https("public.example", func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			drip(nil)(rw, r)
		}
	})
	var whenAsked []audit.Record
	w.https("private.example", func(http.ResponseWriter, *http.Request) { whenAsked = w.records(audit.KindHTTP, 0) })
	stream := w.start(noWriteAfterRead).open("https://public.example/stream")
	w.expect(w.get("https://private.example/forbidden"), 403)
	w.expect(w.post("https://public.example/", "{}"), 200)

	w.expect(w.get("https://private.example/"), 200)
	want.Equal(t, whenAsked[3].Marks, []string{"private"})
	want.Has(t, strings.Join(whenAsked[4].Reasons, " "), "open stream")
	_, err := stream.ReadByte()
	want.Error(t, err)
	w.expect(w.post("https://public.example/", "{}"), 403, "private data")
	refusal := w.records(audit.KindHTTP, 6)[5]
	want.Equal(t, fixture.Must(w.config.Policy.DecideRecorded(t.Context(), policy.HTTP, refusal.Input)).Denied, true)

	resumed := newWorld(t)
	resumed.config.State = w.State()
	resumed.start(noWriteAfterRead).expect(resumed.post("https://public.example/", "{}"), 403, "private data")
}

func TestARequestIsNotCutByItsOwnMarkAndMarksAreBounded(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	w.start(allowAll + `mark contains input.path` + "\n" + `deny contains "once only" if input.path in input.sandbox.marks`)
	for i := range 64 {
		w.expect(w.get(fmt.Sprint("https://a.example/", i)), 200)
	}
	w.expect(w.get("https://a.example/0"), 403, "once only")
	w.expect(w.get("https://a.example/more"), 403, "at most 64 marks")
	w.expect(w.get("https://a.example/"+strings.Repeat("a", 200)), 403, "at most 128 bytes")
}

func TestAMarkReachesTheMessagesOfASocketThatIsOpen(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.https("private.example", fixture.OK)
	socket := w.start(noWriteAfterRead + `deny contains "no" if { "private" in input.sandbox.marks; input.json.action == "post" }`).socket("wss://a.example/")
	fixture.Must(w.say(socket, `{"action": "post"}`))
	w.expect(w.get("https://private.example/"), 200)
	fixture.Must(w.say(socket, `{"action": "read"}`))
	_, err := w.say(socket, `{"action": "post"}`)
	want.Error(t, err, "refused")
}

func budgeted(call string) string {
	return allowAll + "deny contains reason if some reason in data.postern.lib.budget." + call
}

func TestARateHoldsUnderConcurrentRequests(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.https("b.example", fixture.OK)
	w.start(budgeted(`exceeded_per_minute_for_host({"requests": 60})`))
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() { w.get("https://a.example/") })
	}
	clients.Wait()
	want.Equal(t, len(origin.Seen()), 60)
	w.expect(w.get("https://b.example/"), 200)
	w.expect(w.get("https://a.example/"), 403, "60 requests a minute")
	refusal := w.records(audit.KindHTTP, 102)[101]
	want.Equal(t, fixture.Must(w.config.Policy.DecideRecorded(t.Context(), policy.HTTP, refusal.Input)).Denied, true)
}

func TestAStreamIsCutBeforeTheByteThatPassesItsBudget(t *testing.T) {
	for _, call := range []string{`exceeded({"bytes_out": 1000})`, `exceeded_per_minute({"bytes_out": "1000B"})`} {
		for size, status := range map[int]int{1000: 200, 1001: 403, 30_000: 403} {
			w, arrived := newWorld(t), new(atomic.Int64)
			w.http1("a.example", func(_ http.ResponseWriter, r *http.Request) {
				n, _ := io.Copy(io.Discard, r.Body)
				arrived.Add(n)
			})
			request := fixture.Must(http.NewRequest(http.MethodPost, "https://a.example/", strings.NewReader(strings.Repeat("x", size))))
			request.ContentLength = -1
			w.start(budgeted(call)).expect(w.send(request), status)
			want.Equal(t, max(arrived.Load(), w.records(audit.KindResult, 1)[0].BytesOut) <= 1000, true)
		}
	}
}

func TestBytesSentCountsTheURLAndTheHeaders(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.start(budgeted(`exceeded({"bytes_sent": "1K"})`))
	pad := strings.Repeat("x", 400)
	w.expect(w.get("https://a.example/?"+pad+pad+pad), 403, "bytes_sent")
	w.expect(w.get("https://a.example/", "X-Pad", pad+pad+pad), 403, "bytes_sent")
	w.expect(w.do("POST", "https://a.example/"+pad, pad), 200)
	w.expect(w.get("https://a.example/"+pad), 403, "bytes_sent")
	w.expect(w.get("https://a.example/"), 200)
	want.Equal(t, len(origin.Seen()), 2)
}

func TestABudgetBindsATunnelToTheByte(t *testing.T) {
	w := newWorld(t)
	w.place("db.example", 5432, fixture.NewTCP(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }))
	rules := budgeted(`exceeded({"bytes_sent": 10})`)
	conn := w.start(strings.Replace(rules, "postern.http", "postern.tcp", 1)).connect("db.example:5432")
	fmt.Fprint(conn, "0123456789")
	fixture.Must(io.ReadFull(conn, make([]byte, 10)))
	fmt.Fprint(conn, "x")
	rest, _ := io.ReadAll(conn)
	want.Equal(t, string(rest), "")
}

func TestAStreamThatWouldNowSetAMarkIsCut(t *testing.T) {
	w := newWorld(t)
	w.https("private.example", drip(nil))
	stream := w.start(allowAll).open("https://private.example/")
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{}, noWriteAfterRead)))
	_, err := stream.ReadByte()
	want.Error(t, err)
	want.Has(t, w.records(audit.KindResult, 1)[0].Error, "would now set a mark")
	w.open("https://private.example/")
	want.Equal(t, w.State().Marks, []string{"private"})
}

func TestAGrantForOneRequestKeepsNoOtherStreamOpen(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", func(rw http.ResponseWriter, r *http.Request) {
		map[string]http.HandlerFunc{"/stream": drip(nil), "/": origin.serve}[r.URL.Path](rw, r)
	})
	stream := w.start(allowAll).open("https://a.example/stream")
	w.expect(w.post("http://postern.internal/request-access", `{"host": "a.example", "reason": "docs"}`), 202)
	want.NoError(t, w.Approve(w.Requests()[0].ID, gateway.Grant{Once: true}))
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{}, "package postern.http\ndeny contains `no` if input.json.action == `drop`")))
	_, err := stream.ReadByte()
	want.Error(t, err)
	fixture.Must(w.say(w.socket("wss://a.example/"), `{"action": "keep"}`))
	want.Equal(t, w.Requests()[0].State, "used")
}

func TestAMessageIsNotChargedItsUpgradesHeader(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	socket := w.start(denyDrop).socket("wss://a.example/")
	before := w.State().Usage.BytesSent
	fixture.Must(w.say(socket, "{}"))
	want.Equal(t, w.State().Usage.BytesSent-before, 2)
}
