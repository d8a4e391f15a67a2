package gateway_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAllButAClearAllowRefuses(t *testing.T) {
	const head = "package postern.http\n"
	for name, c := range map[string]struct {
		modules []string
		status  int
	}{
		"allowed":       {[]string{allowAll}, 200},
		"no policy":     {nil, 403},
		"empty":         {[]string{head}, 403},
		"undefined":     {[]string{head + "allow if input.port == 1"}, 403},
		"not a boolean": {[]string{head + "allow := input.host"}, 403},
		"error":         {[]string{allowAll + "deny contains `x` if to_number(input.host) > 1"}, 403},
		"timeout":       {[]string{allowAll + "deny contains `x` if { some a in numbers.range(0, input.port * 900); some b in numbers.range(0, 9000); a + b < 0 }"}, 403},
		"tcp only":      {[]string{"package postern.tcp\nallow if input.port == 22"}, 403},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			origin := w.http("a.example", fixture.OK)
			w.expect(w.start(c.modules...).get("http://a.example/"), c.status)
			want.Equal(t, len(origin.Seen()) == 1, c.status == 200)
		})
	}
}

func TestARefusalExplainsItselfToGuestAndOperator(t *testing.T) {
	w := newWorld(t).allow()
	got := w.get("https://a.example:8443/x?key=hidden")
	w.expect(got, 403, "no rule allows it", w.records(audit.KindHTTP, 1)[0].ID, "http://postern.internal/")
	want.Has(t, w.notices[0], "--allow a.example:8443")
	want.Lacks(t, got.body+w.notices[0], "hidden")
}

func TestEverySpellingIsOneName(t *testing.T) {
	w := newWorld(t)
	named, numeric := w.http("xn--bcher-kva.example", fixture.OK), w.http("11.1.2.3", fixture.OK)
	w.http("x.a.example", fixture.OK)
	w.allow("Bücher.example.", "*.a.example", "0xb010203")
	want.Has(t, w.raw("XN--BCHER-KVA.example.", "GET / HTTP/1.1\nHost: xn--BCHER-kva.Example.:80\n\n"), "200 OK")
	want.Has(t, w.raw("11.1.2.3", "GET / HTTP/1.1\nHost: 013.1.515\n\n"), "200 OK")
	want.Equal(t, []string{named.Last().Host, numeric.Last().Host}, []string{"xn--bcher-kva.example", "11.1.2.3"})
	want.Equal(t, w.records(audit.KindHTTP, 2)[0].Target().Host, "xn--bcher-kva.example")
	w.expect(w.get("http://x.a.example/"), 200)
	for _, url := range []string{"http://a.example/", "http://xa.example/", "http://x.a.example:8080/"} {
		w.expect(w.get(url), 403)
	}
}

func TestAddressSNIAndAuthorityMustAgree(t *testing.T) {
	eachHop(t, fixture.OK, func(t *testing.T, w *world, origin *fixture.Origin) {
		w.expect(w.get("https://a.example/first"), 200)
		w.expect(w.get("https://a.example/", "Host", "b.example"), 403, "disagree")
		w.expect(w.get("https://a.example/", "Host", "a.example:8443"), 403, "disagree")
		conn := tls.Client(w.connect("a.example:443"), w.trust("b.example"))
		fmt.Fprint(conn, "GET / HTTP/1.0\r\nHost: a.example\r\n\r\n")
		all, _ := io.ReadAll(conn)
		want.Has(t, string(all), "403", "SNI")
		w.expect(w.get("https://a.example/last", "X-Forwarded-Host", "b.example", "X_Original_URL", "/admin", "Forwarded", "host=b.example"), 200)
		want.Equal(t, origin.Lines(), []string{"GET /first", "GET /last"})
		want.Lacks(t, fmt.Sprint(origin.Last().Header), "b.example", "admin")
		want.Equal(t, w.alerts(), []string{"name_mismatch"})
	})
}

func TestATunnelsSNIMustMatchAndNoneGoesToACredentialsHost(t *testing.T) {
	w := newWorld(t)
	origin := w.https("cdn.example", fixture.OK)
	w.https("bound.example", fixture.OK)
	w.bind("bound.example", nil)
	w.start("package postern.tcp\nallow if input.port == 443")
	handshake := func(host, sni string) error {
		return tls.Client(w.connect(host+":443"), &tls.Config{RootCAs: w.ca.Pool(), ServerName: sni}).Handshake()
	}
	want.Error(t, handshake("cdn.example", "other.example"))
	want.Error(t, handshake("bound.example", "bound.example"), "unknown authority")
	want.Equal(t, w.dials(), nil)
	want.NoError(t, handshake("cdn.example", "cdn.example"))
	want.Equal(t, origin.Connections.Load(), 1)
}

func TestOtherProtocolsGetNowhereAndAreRecorded(t *testing.T) {
	w := newWorld(t)
	origin := w.http("a.example", fixture.OK)
	w.allow("a.example")
	for _, text := range []string{
		"CONNECT b.example:443 HTTP/1.1\nHost: b.example:443\n\n", "PRI * HTTP/2.0\n\nSM\n\n", "SSH-2.0-client\n",
		"GET / HTTP/1.1\nHost: a.example\nConnection: upgrade\nUpgrade: tunnel\n\n", "GET http://b.example/ HTTP/1.1\nHost: a.example\n\n",
	} {
		want.Lacks(t, w.raw("a.example", text), "200")
	}
	want.Equal(t, len(w.records(audit.KindHTTP, 4))+len(w.records(audit.KindTCP, 1)), 5)
	want.Equal(t, origin.Connections.Load(), 0)
	want.Has(t, w.raw("a.example", "GET / HTTP/1.1\nHost: a.example\nConnection: upgrade\nUpgrade: h2c\n\n"), "200 OK")
	want.Equal(t, origin.Last().Header.Get("Upgrade"), "")
}

func TestNoRequestIsSmuggled(t *testing.T) {
	w := newWorld(t)
	origin := w.http("a.example", fixture.OK)
	w.start(allowAll + "deny contains `no` if input.path == `/admin`")
	want.Has(t, w.raw("a.example", "POST / HTTP/1.1\nHost: a.example\nContent-Length: 1\nContent-Length: 2\n\nab"), "400")
	w.raw("a.example", "POST /both HTTP/1.1\nHost: a.example\nContent-Length: 3\nTransfer-Encoding: chunked\n\n1\na\n0\n\n")
	want.Equal(t, []string{origin.Last().URI, origin.Last().Header.Get("Content-Length")}, []string{"/both", ""})
	w.raw("a.example", "GET /1 HTTP/1.1\nHost: a.example\n\nGET /admin HTTP/1.1\nHost: a.example\n\nGET /2 HTTP/1.1\nHost: a.example\n\n")
	want.Equal(t, origin.Lines(), []string{"POST /both", "GET /1", "GET /2"})
	var recorded []string
	for _, r := range w.records(audit.KindHTTP, 5) {
		if r.Decision == audit.Allow {
			recorded = append(recorded, r.Target().Method+" "+r.Target().RawPath)
		}
	}
	want.Equal(t, recorded, origin.Lines())
}

func TestNoSpellingOfADeniedPathOrMethodArrives(t *testing.T) {
	w := newWorld(t)
	origin := w.http("a.example", fixture.OK)
	w.start(allowAll + "deny contains `no` if startswith(input.path, `/admin/x`)\ndeny contains `no` if input.method == `DELETE`")
	for _, path := range strings.Fields(`/admin/x /%61dmin/x /admin%2fx //admin/x /admin//x /admin;a=1/x /admin\x /admin%5cx /a/../admin/x /a/%2e%2e/admin/x
		/./admin/x /%2561dmin/x /a/..;/admin/x /admin%00/x http://a.example/admin/x /a?_method=DELETE`) {
		want.Has(t, w.raw("a.example", "GET "+path+" HTTP/1.1\nHost: a.example\n\n"), "403")
	}
	for _, start := range []string{"DELETE / HTTP/1.1", "delete / HTTP/1.1", "POST / HTTP/1.1\nX-HTTP-Method-Override: delete", "POST / HTTP/1.1\nX_Method_Override: DELETE"} {
		want.Has(t, w.raw("a.example", start+"\nHost: a.example\n\n"), "403")
	}
	w.expect(w.get("http://a.example/admin/y"), 200)
	want.Equal(t, origin.Lines(), []string{"GET /admin/y"})
}

func TestABodyThatPolicyReadsHidesNothing(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.https("other.example", fixture.OK)
	w.config.Limits.BodyBytes = 1000
	w.start(allowAll + `deny contains "no" if { input.host == "a.example"; input.json.action == "drop" }
		deny contains "no" if { input.host == "a.example"; input.mcp.tool == "rm" }
		deny contains "no" if { input.host == "a.example"; some f in input.graphql.fields; f.name == "merge" }`)
	const url, drop = "https://a.example/", `{"action": "drop"}`
	call := func(tool string) string {
		return `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "` + tool + `"}}`
	}
	for _, got := range []answer{
		w.post(url, drop), w.post(url, `{"action": "keep", "action": "drop"}`), w.post(url, `{"action": `),
		w.post(url, `{"pad": "`+strings.Repeat("x", 1000)+`"}`), w.do("POST", url, drop, "Content-Type", "image/png"),
		w.post(url, string(fixture.Gzip([]byte(drop))), "Content-Encoding", "gzip"), w.post(url, "["+call("ls")+","+call("rm")+"]"),
		w.post(url, `{"query": "mutation { ...F } fragment F on Mutation { harmless: merge }"}`),
	} {
		w.expect(got, 403)
	}
	want.Equal(t, len(origin.Seen()), 0)
	w.expect(w.post(url, string(fixture.Gzip([]byte(`{"action": "keep"}`))), "Content-Encoding", "gzip"), 200)
	w.expect(w.post(url, "["+call("ls")+"]"), 200)
	w.expect(w.post("https://other.example/", strings.Repeat("not JSON", 1000)), 200)
}

func TestNoRecordNoRequest(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", func(http.ResponseWriter, *http.Request) {
		want.Equal(t, len(w.records(audit.KindHTTP, 0)), 1)
	})
	w.expect(w.allow("a.example").get("https://a.example/"), 200)
	w.log.mu.Lock()
	w.log.broken = true
	w.log.mu.Unlock()
	w.expect(w.get("https://a.example/"), 403, "cannot be recorded")
	want.Equal(t, len(origin.Seen()), 1)
}

func TestForwardingWithoutARecordDoesNotCompile(t *testing.T) {
	build := func(tag string) string {
		output, _ := exec.Command("go", "build", "-tags", tag, "./testdata/forward").CombinedOutput()
		return string(output)
	}
	want.Equal(t, build("recorded"), "")
	want.Has(t, build("unrecorded"), "as *record.Permit value", "unexported field verdict", "unexported field allow")
}

func TestRecordsKeepOnlyWhatPolicyReads(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	w.config.Redact = []string{"X-Private", "pin"}
	w.start(allowAll + `deny contains "no" if input.headers["x-read"][0] == "bad"
		deny contains "no" if input.headers["x-private"][0] == "bad"
		deny contains "no" if input.headers.cookie[0] == "bad"
		deny contains "no" if input.json.user == {"bad": 1}`)
	w.expect(w.post("https://a.example/?q=planted1&sig=planted2", `{"user": {"name": "kept2", "pin": "planted3"}, "note": "planted4"}`,
		"Cookie", "planted5", "Authorization", "Bearer planted6", "X-Private", "planted7", "X-Other", "planted8", "X-Read", "kept1"), 200)
	w.records(audit.KindResult, 1)
	all := string(fixture.Must(json.Marshal(w.log.records)))
	want.Lacks(t, all, "planted")
	want.Has(t, all, "kept1", "kept2", "x-other")
}

func TestGuardrailAndObserve(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.bind("bound.example", nil)
	w.config.Observe = true
	w.config.Guardrails = []*policy.Policy{load(t, policy.Sources{Guardrail: true}, allowAll+"deny contains `company rule` if input.method == `PUT`")}
	w.start("package postern.http\nallow if input.method == `PUT`")
	w.expect(w.do("PUT", "https://a.example/", ""), 403, "company rule")
	w.expect(w.get("https://a.example/", "Authorization", "Bearer "+w.placeholder()), 200)
	want.Equal(t, origin.Lines(), []string{"GET /"})
	want.Lacks(t, origin.Last().Header.Get("Authorization"), secret)
	var got []string
	for _, r := range w.records(audit.KindHTTP, 2) {
		got = append(got, fmt.Sprint(r.Decision, " ", r.Verdict, " ", r.By))
	}
	want.Equal(t, got, []string{"deny allow guardrail", "allow deny observe"})
}
