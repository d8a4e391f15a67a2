//go:build linux

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/internal/auditlog"
	"postern/test/fixture"
	"postern/test/want"
)

func (w *world) report() (summary auditlog.Summary) {
	w.t.Helper()
	want.NoError(w.t, json.Unmarshal(fixture.Must(os.ReadFile(filepath.Join(w.dir, "report.json"))), &summary))
	return summary
}

func TestEachActionOnAnAlert(t *testing.T) {
	for action, c := range map[string]struct {
		status, requests int
		outcome          string
	}{"log": {0, 2, "exited"}, "cut": {0, 0, "exited"}, "kill": {122, 0, "alert"}} {
		t.Run(action, func(t *testing.T) {
			w := hostWorld(t)
			origin := w.http("a.example", fixture.OK)
			w.expect(w.run("--allow a.example --canary KEY --report report.json --on-alert "+action, "curl -s a.example/$KEY; curl -s a.example || true"), c.status, "alert: the canary KEY")
			want.Equal(t, len(origin.Seen()), c.requests)
			want.Equal(t, fmt.Sprint(w.report().Outcome, w.report().Alerts), c.outcome+"map[canary:1]")
		})
	}
}

func TestAPausedSandboxWaitsForItsOperator(t *testing.T) {
	w := hostWorld(t)
	p := w.start(w.runArgs([]string{"--on-alert", "pause"}, "sh", "-c", "curl -s 198.18.0.1; echo resumed")...)
	p.awaitStderr("is paused")
	fixture.Eventually(t, "a stopped shell", func() bool { return w.sh("ps -eo stat,args | grep -q '^T.*echo resume[d]'").status == 0 })
	w.expect(w.postern("sandbox", "resume", w.sandboxID()), 0)
	want.Has(t, string(fixture.Must(io.ReadAll(p.stdout))), "resumed")
	want.Has(t, w.log(), "lifecycle paused", "lifecycle resumed")
}

func TestTheWebhookIsSignedAndRetried(t *testing.T) {
	const key = "0123456789abcdef0123456789abcdef"
	w, bodies := hostWorld(t), make(chan string, 9)
	var receiver *fixture.Origin
	receiver = w.https("hooks.example", func(w http.ResponseWriter, r *http.Request) {
		body, mac := fixture.Must(io.ReadAll(r.Body)), hmac.New(sha256.New, []byte(key))
		fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
		if len(receiver.Seen()) == 1 || r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		bodies <- string(body)
	})
	w.write("key", "whsec_"+base64.StdEncoding.EncodeToString([]byte(key))+"\r\n")
	w.expect(w.run("--webhook https://hooks.example/in --webhook-key key", "curl -s 198.18.0.1"), 0)
	close(bodies)
	want.Has(t, <-bodies, `"type":"postern.alert"`, `"alert":"internal_probe"`)
}

func TestGivingUpIsAnOutcomeAndKeepsTheWork(t *testing.T) {
	w := hostWorld(t)
	w.expect(w.run("--out result --report report.json", "echo notes >notes; echo last words; curl -s postern.internal/give-up -d 'no data'; sleep 600"), 123, "last words", "gave up: no data")
	want.Equal(t, fmt.Sprintf("%s %s %d", w.report().Outcome, w.report().Reason, w.report().OutOfScope), "gave_up no data 0")
	want.Equal(t, fixture.ReadTree(t, filepath.Join(w.dir, "result")), fixture.Files{"notes": "notes\n"})
	w.expect(w.run("--report report.json", "exit 123"), 123)
	want.Equal(t, w.report().Outcome, "exited")
}

func TestAnOperatorAnswersARequestForAccess(t *testing.T) {
	w := hostWorld(t)
	w.https("docs.example", fixture.OK)
	sh := w.shell("")
	id := regexp.MustCompile(`Request (\w+)`).FindStringSubmatch(sh.do("curl -s postern.internal/request-access -d host=docs.example -d reason='the manual'"))[1]
	w.expect(w.postern("sandbox", "requests"), 0, id, "docs.example:443", "the manual")
	// The operator's own command finds no socket from inside.
	want.Has(t, sh.do(fmt.Sprintf("XDG_STATE_HOME=%s %s sandbox approve %s; code https://docs.example", filepath.Dir(filepath.Dir(w.audit)), postern, id)), "403")
	w.expect(w.postern("sandbox", "approve", id, "--for", "5m"), 0, "may reach docs.example:443")
	want.Has(t, sh.do("code https://docs.example; curl -s postern.internal"), "200", "is approved until")
	w.expect(w.postern("sandbox", "deny", id), 0)
	want.Equal(t, sh.do("code https://docs.example"), "403")
	sh.end()
	want.Has(t, w.log(), "grant    approve docs.example:443", "(by grant)")
	w.expect(w.postern("audit", "verify"), 0)
}

func TestAWorkspaceComesBackWithItsHistoryOnRecord(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	start := fixture.Files{"tests/a_test": "assert", "gone": "x", "debug.log": "host's", "p.rego": allowAll}
	start.Write(t, w.dir)
	const task = "test ! -e debug.log; test ! -e records; echo pass >tests/a_test; rm gone; curl -so answer a.example; chmod 755 answer; ln -s answer link; echo >>p.rego"
	const flags = "--workspace . --out . --exclude *.log --protect tests/ --policy p.rego --audit records"
	w.expect(w.run(flags+" --on-alert kill", task), 122, "changed the protected file tests/a_test")
	want.Equal(t, fixture.ReadTree(t, w.dir)["gone"], "x")
	w.expect(w.run(flags, task), 0, "not brought back: p.rego")
	w.expect(w.sh("test -x answer; test ! -e gone; cat link debug.log tests/a_test"), 0, "ok\nhost'spass")
	w.expect(w.postern("audit", "show", "records"), 0, "added answer", "deleted gone", "ALERT    protected_file")
	w.expect(w.postern("audit", "provenance", "records", "answer"), 0, "at the start: no", "came in as a body: yes", "GET http://a.example/", "went out as a body: no")
	w.expect(w.postern("audit", "provenance", "records", "p.rego"), 0, "at the start: yes", "came in as a body: no")
}

func TestASecretCannotBeHandedToTheGuestByMistake(t *testing.T) {
	w := hostWorld(t)
	w.write("work/.env", "TOKEN="+secret)
	for flags, script := range map[string]string{"--workspace work": "true", "--env TOKEN": "true", "--env COPY=" + secret: "true", "": "echo " + secret} {
		got := w.run("--secret TOKEN@a.example "+flags, script)
		w.expect(got, 125, "TOKEN")
		want.Lacks(t, got.stdout+got.stderr, secret)
	}
	got := w.run("--secret TOKEN@a.example --workspace work --exclude .env", "echo $TOKEN")
	want.Equal(t, strings.HasPrefix(got.stdout, "postern_"), true)
}
