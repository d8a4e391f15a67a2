//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"postern/audit"
	"postern/gateway"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	askBeforeWrites = "package postern.http\n\nallow if input.host == \"a.example\"\n\nask contains \"it writes\" if input.method != \"GET\"\n"
	approverKey     = "0123456789abcdef0123456789abcdef"
)

// awaitHeld returns the id of the waiting request whose URL holds part.
func (w *world) awaitHeld(part string) (id string) {
	w.t.Helper()
	fixture.Eventually(w.t, "a held request for "+part, func() bool {
		var waiting []gateway.AccessRequest
		want.NoError(w.t, json.Unmarshal([]byte(w.postern("sandbox", "requests", "--format", "json").stdout), &waiting))
		for _, r := range waiting {
			if r.Held != nil && strings.Contains(r.Held.URL, part) {
				id = r.ID
			}
		}
		return id != ""
	})
	return id
}

// answers returns "DECISION WHO" for each request that was held.
func (w *world) answers() (found []string) {
	for _, r := range w.records(audit.KindHTTP) {
		if r.Approval != "" {
			found = append(found, string(r.Decision)+" "+r.Who)
		}
	}
	return found
}

func TestTheRecipeThatAsksBeforeADelete(t *testing.T) {
	w := hostWorld(t)
	api := w.https("api.example.com", fixture.OK)
	scripts := w.recipe("ask-before-delete")
	run, list, approve, deny := scripts[0], scripts[1], scripts[2], scripts[3]
	task := make(chan result, 1)
	go func() { task <- w.typed(run) }()

	id := w.awaitHeld("/draft")
	w.expect(w.typed(list), 0, id, "DELETE https://api.example.com/items/draft", "a DELETE cannot be undone")
	want.Equal(t, api.Lines(), []string{"GET /items"})
	w.expect(w.typed("REQUEST="+id+"; "+approve), 0, "may send DELETE")
	w.expect(w.typed("REQUEST="+w.awaitHeld("/ledger")+"; "+deny), 0, "may not send DELETE")
	got := <-task
	w.expect(got, 0)
	want.Has(t, got.stdout, "ok\nok\n", "The ledger must stay.")
	want.Equal(t, api.Lines(), []string{"GET /items", "DELETE /items/draft"})
	w.expect(w.postern("audit", "verify"), 0, "intact")

	override := w.run("--policy delete.rego --ask-timeout 50ms", "curl -s -X POST -H 'X-HTTP-Method-Override: DELETE' https://api.example.com/items/ledger")
	w.expect(override, 0, "nobody answered")
	want.Equal(t, len(api.Seen()), 2)
}

func TestAHeldRequestIsShownAsTextAndApprovedAsItIs(t *testing.T) {
	w := hostWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.write("p.rego", askBeforeWrites+"\ndeny contains \"no\" if {\ninput.path == \"/short\"\ninput.json.force\n}\n")
	sh := w.shell("--policy p.rego --secret TOKEN@a.example")
	sh.do(`printf 'first\033[2J\nRequest forged\n%05000d' 0 >long; curl -so /dev/null --data-binary @long https://a.example/long &
		curl -so /dev/null -H "Authorization: Bearer $TOKEN" --json '{"force": false}' https://a.example/short &`)
	long, short := w.awaitHeld("/long"), w.awaitHeld("/short")
	shown := w.postern("sandbox", "requests").stdout
	want.Has(t, shown, `| first\x1b[2J`, "| Request forged", `"json":{"force":false}`, `"credentials":["TOKEN"]`, `| {"force"`)
	want.Lacks(t, shown, "\x1b", "\nRequest forged", secret)
	want.Equal(t, strings.Count(shown, "is not shown"), 1)

	w.expect(w.postern("sandbox", "approve", short, "--for", "5m"), 2, "approved once")
	w.expect(w.postern("sandbox", "approve", short, "--who", "sam"), 0)
	w.expect(w.postern("sandbox", "approve", short), 2, "already approved")
	w.expect(w.postern("sandbox", "deny", long), 0)
	sh.do("wait")
	want.Equal(t, origin.Lines(), []string{"POST /short"})
	w.expect(w.postern("sandbox", "requests", "--all"), 0, `(claims to answer for "sam")`, "was held, and denied by")
}

func TestAGrantIsNarrowedToAPathAndOneRequest(t *testing.T) {
	w := hostWorld(t)
	w.https("docs.example", fixture.OK)
	sh := w.shell("")
	id := field(sh.do("curl -s -H 'Accept: application/json' postern.internal/request-access -d host=docs.example -d reason=why"), "id")
	w.expect(w.postern("sandbox", "approve", id, "--path", ""), 2, "--path is empty")
	w.expect(w.postern("sandbox", "approve", id, "--path", "/docs", "--once"), 0, "for 10m0s, at or below /docs, once")
	want.Equal(t, sh.do("for path in docs-old docs/a docs/a; do code https://docs.example/$path; done"), "403 200 403")
	w.expect(w.postern("sandbox", "requests", "--all"), 0, "used, at or below /docs, once")
}

// judge does what the last part of a held request's path says.
func judge(w http.ResponseWriter, r *http.Request) {
	var call struct{ Data gateway.AccessRequest }
	_ = json.Unmarshal(fixture.Must(io.ReadAll(r.Body)), &call)
	switch order := path.Base(call.Data.Held.URL); order {
	case "later":
		w.WriteHeader(http.StatusAccepted)
	case "slow":
		<-r.Context().Done()
	case "another":
		fmt.Fprint(w, `{"id": "another", "decision": "approve"}`)
	default:
		fmt.Fprintf(w, `{"id": %q, "decision": %q, "who": "sam", "reason": "as ordered"}`, call.Data.ID, order)
	}
}

func TestAProgramAnswersAtOnceOrLeavesItToAPerson(t *testing.T) {
	w := hostWorld(t)
	origin, program := w.http("a.example", fixture.OK), w.https("judge.example", judge)
	w.write("p.rego", askBeforeWrites)
	w.write("key", approverKey)
	sh := w.shell("--policy p.rego --allow judge.example --approver https://judge.example/s3cret --approver-key key --workspace . --out .")
	want.Equal(t, sh.do("code -X DELETE a.example/approve"), "200")
	want.Has(t, sh.do("curl -s -X DELETE a.example/deny"), "as ordered")
	const claim = ` approver judge.example:443 (claims to answer for "sam")`
	want.Equal(t, w.answers(), []string{"allow" + claim, "deny" + claim})

	for i, order := range []string{"later", "slow", "another"} {
		sh.do("curl -so /dev/null -X DELETE a.example/" + order + " &")
		fixture.Eventually(t, "the call about "+order, func() bool { return len(program.Seen()) == 3+i })
		if order == "another" {
			sh.awaitStderr("must repeat the one in data.id")
		}
		want.Equal(t, len(origin.Seen()), 1+i)
		w.expect(w.postern("sandbox", "approve", w.awaitHeld(order)), 0)
		sh.do("wait")
	}
	want.Equal(t, len(origin.Seen()), 4)

	want.Has(t, sh.do("curl -s https://judge.example/"), "an internal name")
	want.Equal(t, len(program.Seen()), 5)
	want.Equal(t, sh.do("ls; echo mine >key"), "p.rego")
	sh.end()
	want.Equal(t, fixture.ReadTree(t, w.dir)["key"], approverKey)
	want.Equal(t, strings.Count(sh.stderr.String(), "the approver did not answer"), 1)
	want.Lacks(t, w.log()+sh.stderr.String(), "s3cret")
	w.expect(w.postern("audit", "verify"), 0, "intact")
}

func TestAnApproverWithoutTLSIsOnLoopbackAndClosedToGuests(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	program, proxy := fixture.NewOrigin(t, nil, judge), fixture.NewOrigin(t, nil, fixture.OK)
	w.write("p.rego", askBeforeWrites)
	w.write("key", approverKey)
	flags := "--policy p.rego --approver-key key --upstream-proxy " + proxy.Addr.String()
	local := " --approver http://" + program.Addr.String()
	w.expect(w.run(flags+local, "curl -sf -X DELETE a.example/approve"), 0, "ok\n")
	want.Equal(t, len(proxy.Seen()), 0)
	w.expect(w.run(flags+local+" --service bot.example:80="+program.Addr.String(), "true"), 125, "nothing can open")
	w.expect(w.run(flags+" --approver http://judge.example", "true"), 125, "use https://")
	w.expect(w.run(flags, "true"), 125, "go together")
}

func TestOnlyAKeyThatMayApprovesAHeldRequest(t *testing.T) {
	w := hostWorld(t)
	origin := fixture.NewOrigin(t, nil, fixture.OK)
	asked := make(chan string, 2)
	bot := fixture.NewOrigin(t, nil, func(w http.ResponseWriter, r *http.Request) {
		asked <- string(fixture.Must(io.ReadAll(r.Body)))
		w.WriteHeader(http.StatusAccepted)
	})
	fixture.Files{"p.rego": askBeforeWrites, "key": approverKey, "team.key": teamKey, "admin.key": adminKey}.Write(t, w.dir)
	w.write("serve.yaml", fmt.Sprintf(`
approver: http://%s
approver_key: key
profiles:
  careful: {policy: [p.rego], service: ["a.example:80=%s", "b.example:80=%[2]s"]}
keys:
  team: {from: "file:team.key", profiles: [careful]}
  admin: {from: "file:admin.key", profiles: [careful], approve: true}
`, bot.Addr, origin.Addr))
	s := w.serve("--config " + filepath.Join(w.dir, "serve.yaml"))
	team, admin := s.as(teamKey), s.as(adminKey)
	hold := func(caller *server) (sandbox, route string, printed chan string) {
		sandbox, printed = caller.create(`{"profile": "careful", "metadata": {"task": "7"}}`), make(chan string, 1)
		go func() { printed <- caller.in(sandbox, "curl -s -d hello a.example/notes") }()
		question := <-asked
		want.Has(t, question, `"type":"postern.ask"`, `"sandbox":"`+sandbox, `"metadata":{"task":"7"}`)
		caller.expect("GET "+own+"/"+sandbox+"/grants", 200, `"held":{"method":"POST","url":"http://a.example/notes"`, `"body":"hello"`)
		return sandbox, "PUT " + own + "/" + sandbox + "/grants/" + field(question, "id"), printed
	}

	_, put, printed := hold(team)
	team.expect(put+` {"approve": true}`, 403, "approve: true")
	admin.expect(put+` {"approve": true}`, 404)
	team.expect(put+` {"reason": "not today"}`, 204)
	want.Has(t, <-printed, "not today")

	sandbox, put, printed := hold(admin)
	admin.expect(put+` {"approve": true, "seconds": 60}`, 409, "approved once")
	admin.expect(put+` {"approve": true, "who": "sam"}`, 204)
	want.Equal(t, <-printed, "ok")
	admin.expect(put+` {"approve": true}`, 409, "already approved")
	admin.expect("GET "+own+"/"+sandbox+"/grants", 200, `"who":"key admin (claims to answer for \"sam\")"`)
	want.Equal(t, len(origin.Seen()), 1)

	wish := admin.in(sandbox, "curl -s -H 'Accept: application/json' -d host=b.example:80 -d reason=why postern.internal/request-access")
	put = "PUT " + own + "/" + sandbox + "/grants/" + field(wish, "id")
	admin.expect(put+` {"approve": true, "path": ""}`, 400, "starts with /")
	admin.expect(put+` {"approve": true, "path": "/docs", "once": true}`, 204)
	want.Equal(t, admin.in(sandbox, "code b.example/; code b.example/docs; code b.example/docs"), "403 200 403")
	admin.expect("GET "+own+"/"+sandbox+"/grants", 200, `"state":"used"`, `"path":"/docs","once":true`)
}
