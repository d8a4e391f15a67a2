//go:build linux

package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func (w *world) storeURL() string { return "file://" + w.storeFolder() }

// newDisk gives what starts next an empty state folder, and so a signing key of its own.
func (w *world) newDisk() { w.env = append(w.env, "XDG_STATE_HOME="+w.t.TempDir()) }

// auditor has the fleet's public key in fleet.pub, and no secret.
func (w *world) auditor() *world {
	w.write("fleet.pub", w.postern("audit", "key", "--fleet").stdout)
	auditor := *w
	auditor.env = append(slices.Clip(w.env), "POSTERN_FLEET_KEY=", "XDG_STATE_HOME="+w.t.TempDir(), "XDG_CACHE_HOME="+w.t.TempDir())
	return &auditor
}

// hook returns flags for a webhook, and what it has been sent.
func (w *world) hook() (flags string, posts *syncBuffer) {
	posts = &syncBuffer{}
	receiver := w.http("hook.example", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(posts, r.Body) })
	return "--webhook http://" + receiver.Addr.String() + " --webhook-key " + w.write("hook.key", strings.Repeat("k", 32)), posts
}

func TestAMonitorAndAnAuditorReadAWholeFleet(t *testing.T) {
	w := hostWorld(t)
	w.https("board.example", fixture.NewRegistry("", "").ServeHTTP)
	const flags = "--allow board.example --capture board.example"
	a := w.member("a", flags)
	w.newDisk()
	b := w.member("b", flags)
	w.router("", a, b).expect("GET "+own+"/a-aaaaaaaaaaaa/result", 404)
	w.expect(w.postern("serve", "--vmm", "none", "--listen", "127.0.0.1:0", "--name", "c", "--audit", "audit-a", "--store", w.storeURL()), 125, "its own --audit")
	auditor, store := w.auditor(), w.storeURL()
	hook, posts := w.hook()
	monitor := auditor.start(append([]string{"audit", "watch", store, "--key", "fleet.pub", "--listen", "127.0.0.1:0"}, strings.Fields(hook)...)...)
	monitor.awaitStderr("watching")
	probes := "curl -s " + regexp.MustCompile(`listens at (\S+)`).FindStringSubmatch(monitor.stderr.String())[1]
	want.Equal(t, w.sh(probes+"/readyz").stdout, "ready\n")

	// What happens while the store is down is copied, and watched, when it is back.
	writer, reader := a.create("{}"), b.create("{}")
	want.NoError(t, os.Rename(w.storeFolder(), w.storeFolder()+".away"))
	monitor.awaitStderr("the store cannot be read")
	want.Equal(t, w.sh(probes+"/healthz; "+probes+"/readyz").stdout, "alive\nthe store cannot be read\n")
	want.Equal(t, a.in(writer, "code -X PUT -d hello https://board.example/note"), "201")
	want.Equal(t, b.in(reader, "code https://board.example/note; code https://board.example/note"), "200 200")
	want.NoError(t, os.Rename(w.storeFolder()+".away", w.storeFolder()))
	want.Has(t, fixture.Must(monitor.stdout.ReadString('\n')), reader+" ALERT", "shared_board", "what sandbox "+writer+" wrote")
	a.expect("DELETE /sandboxes/"+writer, 204)
	a.stop()

	// b comes back under its name with an empty disk, and answers for what a ran.
	want.NoError(t, b.Process.Kill())
	b.wait()
	want.NoError(t, os.RemoveAll(filepath.Join(w.dir, "audit-b")))
	w.newDisk()
	b = w.member("b", flags)
	signed := b.expect("GET "+own+"/"+writer+"/result", 200, `"outcome":"killed"`, `"sealed":true`)
	w.write("result.json", strings.TrimPrefix(signed, "status 200 "))
	b.expect("GET "+own+"/"+reader+"/result", 200, `"outcome":"unfinished"`, `"sealed":false`)
	b.expect("GET "+own+"/b-aaaaaaaaaaaa/result", 404)
	b.stop()
	want.NoError(t, monitor.Process.Signal(syscall.SIGTERM))
	want.Lacks(t, string(fixture.Must(io.ReadAll(monitor.stdout))), "shared_board", "trail_altered")
	want.Equal(t, monitor.wait(), 0)
	want.Equal(t, strings.Count(posts.String(), `"alert":"shared_board"`), 1)

	auditor.write("none.rego", "package postern.http\nallow := false\n")
	auditor.write("heads", auditor.postern("audit", "head", store).stdout)
	ask := func(line string) result {
		return auditor.postern(strings.Fields(strings.Replace(line, "STORE", store, 1))...)
	}
	w.expect(ask("audit show STORE --host board.example"), 0, writer, reader)
	w.expect(ask("audit show STORE --alerts"), 0, "shared_board")
	w.expect(ask("audit show STORE --sent-to board.example"), 0, "yes: 3 requests")
	w.expect(ask("policy replay --policy none.rego STORE"), 1, "3 would change")
	w.expect(ask("audit verify-result result.json STORE --key fleet.pub"), 0, "intact")
	w.expect(ask("audit prune --older-than 1s STORE"), 2, "does not apply to a store")
	w.expect(ask("audit verify STORE"), 4, "audit key --fleet")
	w.expect(ask("audit verify STORE --key fleet.pub --head heads"), 3, reader+".jsonl", "2 streams")
	console := auditor.start("audit", "ui", store, "--key", "fleet.pub")
	page := "curl -s " + fixture.Must(console.stdout.ReadString('\n'))
	fixture.Eventually(t, "the console shows the alert", func() bool { return strings.Contains(w.sh(page).stdout, "what sandbox "+writer) })
	w.expect(w.sh("rm -r store/servers/a store/audit/*/a"), 0)
	w.expect(ask("audit verify STORE --key fleet.pub"), 1, "of the server a is missing")
}

// checkMovedLog takes a running sandbox on holder whose first run was on a server that has crashed since.
func checkMovedLog(w *world, holder *server, id string) {
	w.t.Helper()
	logged := "GET " + own + "/" + id
	both := []string{`"stream":"` + id + `"`, `"stream":"` + id + `_2"`}
	holder.expect(logged+"/result", 200, both...)
	holder.as(otherKey).expect(logged+"/audit", 404)
	third := w.member("c", "--config serve.yaml")
	third.expect(logged+"/result", 421)
	router := w.router("", holder, third)
	router.expect(logged+"/result", 200, both...)
	router.as(otherKey).expect(logged+"/audit", 404)

	// Without the note that leads to the last run, the first alone would look whole.
	holder.expect("POST /sandboxes/"+id+`/pause {"memory": false}`, 204)
	third.expect(logged+"/result", 200, both...)
	w.expect(w.sh("mv store/audit/visits visits"), 0)
	third.expect(logged+"/result", 409, "lacks its last run")
	w.expect(w.sh("mv visits store/audit/visits"), 0)
	holder.expect("POST /sandboxes/"+id+"/connect", 200)

	holder.expect("DELETE /sandboxes/"+id, 204)
	router.expect(logged+"/result", 200, append(both, `"outcome":"killed"`)...)
	fixture.Eventually(w.t, "its holder lets go", func() bool { return !strings.HasPrefix(third.ask(logged+"/outcome"), "status 421") })
	third.expect(logged+"/outcome", 200, `"outcome":"killed"`)
	third.expect("POST "+own+"/"+id+`/report {"outcome": "passed"}`, 204)
	holder.expect(logged+"/result", 200, append(both, `"outcome":"killed"`, `"outcome":"passed"`)...)
	want.Equal(w.t, strings.Count(third.ask(logged+"/audit"), `"kind":"start"`), 3)
	home := id[:strings.IndexByte(id, '-')]
	w.expect(w.sh("rm -r store/audit/*/"+home), 0)
	holder.expect(logged+"/result", 409, "lacks an earlier run")
}

func TestOnlyTheOperatorHearsOfAMessageBetweenKeys(t *testing.T) {
	w := hostWorld(t)
	w.https("board.example", fixture.NewRegistry("", "").ServeHTTP)
	w.env = append(w.env, "OTHER="+otherKey)
	w.write("serve.yaml", "keys: {other: {from: 'env:OTHER', profiles: [base]}}")
	hook, posts := w.hook()
	s := w.serve("--config serve.yaml --allow board.example --on-alert kill " + hook)
	other := s.as(otherKey)
	writer, stranger := s.create("{}"), other.create("{}")
	want.Equal(t, s.in(writer, "code -X PUT -d hello https://board.example/note"), "201")
	want.Equal(t, other.in(stranger, "code https://board.example/note"), "200")
	s.awaitStderr("between two API keys: sandbox " + stranger)
	fixture.Eventually(t, "the webhook hears of it", func() bool { return strings.Contains(posts.String(), writer) })
	want.Equal(t, other.in(stranger, "code https://board.example/note"), "200")
	for _, route := range []string{"audit", "outcome", "result"} {
		want.Lacks(t, other.expect("GET "+own+"/"+stranger+"/"+route, 200), writer, "shared_board")
		want.Lacks(t, s.expect("GET "+own+"/"+writer+"/"+route, 200), stranger, "shared_board")
	}
	w.expect(w.postern("audit", "show", "--alerts"), 0, stranger, writer)

	// Within one key it still acts, also where another key's sandbox wrote last.
	want.Equal(t, other.in(stranger, "code -X PUT -d other https://board.example/note"), "201")
	reader := s.create("{}")
	s.in(reader, "(sleep 0.3; curl https://board.example/note) &>/dev/null &")
	fixture.Eventually(t, "the reader is ended", func() bool { return len(w.records(audit.KindEnd)) > 0 })
	want.Lacks(t, s.expect("GET "+own+"/"+reader+"/audit", 200, writer, `"outcome":"alert"`), stranger)
}
