//go:build linux

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheStockSDKsDriveRealGuests(t *testing.T) {
	for name, c := range map[string]struct{ installed, program, script string }{
		"Python":     {".venv", "../sdk/.venv/bin/python", "../sdk/check.py"},
		"JavaScript": {"node_modules", "node", "../sdk/check.mjs"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := os.Stat("../sdk/" + c.installed); err != nil {
				t.Skip("the SDK is not installed: run `make sdks`")
			}
			w := guestWorld(t)
			api, other := w.https("api.example", fixture.OK), w.https("other.example", fixture.OK)
			w.write("p.rego", "package postern.http\nallow if {\ninput.host == \"api.example\"\ninput.sandbox.metadata.task == \"a b&c\"\n}\n")
			w.serve("--policy p.rego --secret TOKEN@api.example")
			cmd := exec.Command(c.program, c.script)
			cmd.Env = w.env
			w.expect(finish(cmd), 0, "done")
			want.Equal(t, fmt.Sprint(len(api.Seen()), api.Last().Header["Authorization"], len(other.Seen())), "2 [Bearer "+secret+"] 0")
			want.Equal(t, w.records(audit.KindStart)[0].Metadata["task"], "a b&c")
			w.expect(w.postern("audit", "verify"), 0, "intact")
		})
	}
}

const (
	teamKey, adminKey = "e2b_aaaaaaaaaaaaaaaaaaaaaaaa", "e2b_bbbbbbbbbbbbbbbbbbbbbbbb"
	twoTeams          = `
allow: [a.example]
profiles:
  wide:
    allow: [a.example, b.example]
    service: [a.example:443=%s, b.example:443=%s]
    secret: [TOKEN@b.example]
keys:
  team: {from: "file:team.key", profiles: [base]}
  admin: {from: "file:admin.key", profiles: [wide], approve: true}
`
)

func TestACallerCanOnlyNarrowItsOwnProfile(t *testing.T) {
	w := hostWorld(t)
	a, b := w.https("a.example", fixture.OK), w.https("b.example", fixture.OK)
	w.write("team.key", "\ufeff"+teamKey+"\r\n")
	w.write("admin.key", adminKey)
	s := w.serve("--config " + w.write("serve.yaml", fmt.Sprintf(twoTeams, a.Addr, b.Addr)))
	team, admin := s.as(teamKey), s.as(adminKey)
	const both = "code https://a.example; code https://b.example; code -X POST https://a.example"

	s.as("wrong").expect("POST "+own, 401)
	team.expect("POST "+own+` {"profile": "wide"}`, 403, "[base]")
	team.expect("POST "+own+` {"rego": ["package postern.http\nallow if input.hots"]}`, 400, "hots")
	mine := team.create(`{"hosts": ["a.example", "b.example"], "rego": ["package postern.http\nallow := true"]}`)
	want.Equal(t, team.in(mine, both+"; echo $TOKEN"), "200 403 200")

	theirs := admin.create(`{"profile": "wide"}`)
	want.Equal(t, admin.in(theirs, both), "200 200 200")
	admin.expect("PUT "+own+"/"+theirs+`/policy {"hosts": ["a.example"], "rego": ["package postern.http\nallow if input.method == \"GET\""]}`, 200)
	want.Equal(t, admin.in(theirs, both), "200 403 403")

	want.Lacks(t, team.expect("GET /v2/sandboxes", 200, mine), theirs)
	for _, line := range []string{"GET /sandboxes/%s", "GET " + own + "/%s/audit", "GET " + own + "/%s/outcome", "GET " + own + "/%s/policy"} {
		team.expect(fmt.Sprintf(line, theirs), 404)
		admin.expect(fmt.Sprintf(line, theirs), 200)
	}
	team.expect("DELETE /sandboxes/"+theirs, 404)
	token := field(team.ask("GET /sandboxes/"+mine), "envdAccessToken")
	for id, status := range map[string]string{mine: "204", theirs: "401"} {
		want.Equal(t, w.sh(fmt.Sprintf("curl -so /dev/null -w %%{http_code} -H 'E2b-Sandbox-Id: %s' -H 'X-Access-Token: %s' %s/health", id, token, s.URL)).stdout, status)
	}

	team.in(mine, "curl -d host=b.example -d reason=why postern.internal/request-access")
	team.expect("PUT "+own+"/"+mine+"/grants/"+field(team.ask("GET "+own+"/"+mine+"/grants"), "id")+` {"approve": true}`, 403, "approve: true")
	w.expect(w.postern("audit", "verify"), 3, "unsealed")
}

func TestACallerNarrowsARegistryToItsLockfile(t *testing.T) {
	w, registry := hostWorld(t), fixture.NewRegistry("https://registry.example", "")
	w.https("registry.example", registry.ServeHTTP)
	s := w.serve("--registry npm=https://registry.example" + fixture.NPMPath)
	const both = "cd /; for name in greet unlisted; do code https://registry.example" + fixture.NPMPath + "/$name; done"
	locked := strings.TrimSpace(w.postern("sandbox", "create", "--lock", w.write("package-lock.json", registry.Projects["package-lock.json"])).stdout)
	want.Equal(t, s.in(locked, both)+" "+s.in(s.create("{}"), both), "200 403 200 200")
}

func TestEveryDescribedRouteAnswersAsItIsDescribed(t *testing.T) {
	w := guestWorld(t)
	w.https("a.example", fixture.OK)
	w.write("admin.key", adminKey)
	s := w.serve("--phase setup --config " + w.write("serve.yaml", `keys: {admin: {from: "file:admin.key", profiles: [base], approve: true}}`)).as(adminKey)
	id := s.create(`{"timeout": 600, "env": {"A": "1"}}`)
	at := " " + own + "/" + id
	s.expect("GET"+at+"/policy", 200, `"phase":"setup"`)
	s.expect("PUT"+at+`/phase {"phase": "task"}`, 204)
	s.expect("PUT"+at+`/phase {"phase": "setup"}`, 400)
	s.expect("PUT"+at+`/policy {"hosts": ["a.example"]}`, 200, `"phase":"task"`)

	s.in(id, "echo kept >/kept; curl -d host=a.example -d reason=why postern.internal/request-access")
	s.expect("PUT"+at+"/grants/"+field(s.expect("GET"+at+"/grants", 200, "pending"), "id")+` {"approve": true, "seconds": 600}`, 204)
	child := field(s.expect("POST"+at+"/fork", 201), "sandboxID")
	want.Equal(t, s.in(id, "code https://a.example")+s.in(child, "code https://a.example"), "200403")

	s.in(id, "cd /; python3 -m http.server -b 127.0.0.1 8000 &>/dev/null & until curl -s localhost:8000; do sleep 0.1; done")
	want.Equal(t, w.sh("curl -s "+field(s.expect("POST"+at+`/ports {"port": 8000}`, 201), "address")+"/kept").stdout, "kept\n")

	s.expect("POST"+at+`/protect {"paths": ["/kept"]}`, 204)
	snapshot := field(s.expect("POST"+at+"/snapshot", 201), "snapshotID")
	s.expect("GET /postern/v1/snapshots", 200, snapshot)
	s.as(apiKey).expect("POST "+own+` {"profile": "`+snapshot+`"}`, 403)
	s.expect("DELETE /sandboxes/"+id, 204)
	want.Equal(t, s.in(s.create(`{"profile": "`+snapshot+`"}`), "cat /kept; echo $A"), "kept\n1")
	s.expect("DELETE /postern/v1/snapshots/"+snapshot, 204)
	s.expect("GET"+at+"/audit", 200, `"kind":"ingress"`, `"kind":"seal"`)
	s.expect("GET"+at+"/outcome", 200, `"outcome":"killed"`)
	s.expect("POST"+at+`/report {"outcome": "passed"}`, 204)
	s.expect("GET"+at+"/result", 200, `"at_end":true`)

	for path, item := range s.openAPI.Paths.Map() {
		for method, operation := range item.Operations() {
			if _, did := s.succeeded.Load(operation); !did {
				t.Errorf("%s %s was not tried", method, path)
			}
		}
	}
	want.Equal(t, s.openAPI.Paths.Len() > 10, true)
}

func TestWhatTheServerLacksIsRefusedByName(t *testing.T) {
	s := hostWorld(t).serve("")
	id := field(s.expect(`POST /sandboxes {"templateID": "base"}`, 201), "sandboxID")
	for _, line := range []string{
		`POST /sandboxes {"iam": {}}`, `POST /sandboxes {"network": {"allowOut": ["10.0.0.0/8"]}}`, `POST /sandboxes {"network": {"denyOut": ["a.example"]}}`,
		"POST /sandboxes/" + id + `/pause {"memory": false}`, "GET /sandboxes/" + id + "/metrics", "POST /sandboxes/" + id + "/fork", "GET /volumes",
	} {
		s.expect(line, 501, "not supported")
	}
	s.expect(`POST /sandboxes {"timeout": 999999}`, 400, "86400")
	s.expect(`POST /sandboxes {"metadata": {"a": "`+strings.Repeat("x", 20_000)+`"}}`, 400, "16 KiB")
	want.Equal(t, s.in(id, "echo alive"), "alive")
}

func TestTheServerNeedsAKeyAndOffersTLS(t *testing.T) {
	w := hostWorld(t)
	w.expect(w.postern("serve", "--vmm", "none", "--listen", "127.0.0.1:0"), 125, "never runs without an API key")
	w.write("tls.pem", string(w.ca.LeafPEM("127.0.0.1")))
	s := w.serve("--tls-cert tls.pem --tls-key tls.pem --name pod-7")
	s.HTTP = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: w.ca.Pool()}, ForceAttemptHTTP2: true}}
	id := s.create("{}")
	want.Has(t, s.URL+" "+id+" "+s.in(id, "echo alive"), "https://", " pod-7-", "alive")
	w.expect(w.postern("serve", "--vmm", "none", "--listen", "127.0.0.1:0", "--name", "pod-7"), 125, "another server is named pod-7")
}

func TestNoGuestReachesTheServer(t *testing.T) {
	w := hostWorld(t)
	w.http("other.example", fixture.OK)
	// No other test listens at a fixed port.
	w.resolver.Set("api.example", "127.0.0.1")
	s := w.serve("--listen 127.0.0.1:3129 --drain 1ms --allow *.example:3129 --allow other.example")
	id := s.create("{}")
	want.Equal(t, s.in(id, "code api.example:3129/healthz; code other.example/healthz"), "403 200")
	s.expect("DELETE /sandboxes/"+id, 204)
	s.stop()
	w.expect(w.postern("serve", "--vmm", "none", "--service", "api.example:80=127.0.0.1:3129"), 125, "Postern's own listener")
}

func TestAFullServerAnswers429AndASandboxEndsAtItsTimeout(t *testing.T) {
	s := hostWorld(t).serve("--max-sandboxes 1 --pool 1")
	fixture.Eventually(t, "readiness", func() bool { return strings.Contains(s.ask("GET /readyz"), "status 200") })
	id := s.create("{}")
	s.expect("POST /sandboxes", 429, "kill one")
	s.expect("POST /sandboxes/"+id+`/timeout {"timeout": 1}`, 204)
	fixture.Eventually(t, "room", func() bool { return s.metric("postern_sandboxes_running") == 0 })
	s.expect("GET "+own+"/"+id+"/outcome", 200, `"outcome":"timeout"`)
	id = s.create("{}")

	want.NoError(t, s.Process.Signal(syscall.SIGTERM))
	fixture.Eventually(t, "draining", func() bool { return strings.Contains(s.ask("GET /readyz"), "status 503") })
	s.expect("POST /sandboxes", 503, "shutting down")
	s.expect("GET /healthz", 200)
	want.Equal(t, s.in(id, "echo alive"), "alive")
	s.expect("DELETE /sandboxes/"+id, 204)
	want.Equal(t, s.wait(), 0)
}

func withKey(method, url string) *http.Request {
	request := fixture.Must(http.NewRequest(method, url, nil))
	request.Header.Set("X-API-Key", apiKey)
	return request
}

func TestTheAuditStreamIsFollowedToItsSeal(t *testing.T) {
	s := hostWorld(t).serve("")
	id := s.create("{}")
	response, err := http.DefaultClient.Do(withKey(http.MethodGet, s.URL+own+"/"+id+"/audit?follow=true"))
	want.NoError(t, err)
	defer response.Body.Close()
	s.in(id, "curl -d 'no way' postern.internal/give-up")
	want.Has(t, string(fixture.Must(io.ReadAll(response.Body))), `"kind":"start"`, `"outcome":"gave_up"`, `"kind":"seal"`)
}

func TestAServerSeesItsSandboxesPassAMessage(t *testing.T) {
	w := hostWorld(t)
	w.https("board.example", fixture.NewRegistry("", "").ServeHTTP)
	s := w.serve("--allow board.example --on-alert pause")
	writer, reader := s.create("{}"), s.create("{}")
	want.Equal(t, s.in(writer, "code -X PUT -d hello https://board.example/note; code https://board.example/note"), "201 200")
	s.in(reader, "(sleep 0.5; curl https://board.example/note) &>/dev/null &")
	w.awaitLog("shared_board", "paused")
	want.Equal(t, w.records(audit.KindAlert)[0].Sandbox, reader)
	s.expect("POST /sandboxes/"+reader+"/pause", 423)
	w.expect(w.postern("sandbox", "resume", reader), 0)
	want.Equal(t, s.in(reader, "echo awake"), "awake")
}

func TestTheSandboxCommandsOperateAServer(t *testing.T) {
	w := guestWorld(t)
	w.serve("")
	w.expect(w.typed(`id=$(postern sandbox create --metadata task=seven)
		echo hello >in.txt; postern sandbox cp in.txt $id:/tmp/
		echo piped | postern sandbox exec -i $id -- sh -c 'cat /tmp/in.txt - >/tmp/out.txt; exit 7' || echo status $?
		postern sandbox pause $id; postern sandbox ls; postern sandbox resume $id
		copy=$(postern sandbox fork $id); postern sandbox cp $copy:/tmp/out.txt .; cat out.txt
		postern sandbox rm $id $copy; postern sandbox ls --format json; postern sandbox rm $id || true`),
		0, "status 7", "paused", "task=seven", "hello\npiped\n[]", "not found")
}

func TestAThousandSandboxesLeaveNothingBehind(t *testing.T) {
	w := hostWorld(t)
	w.https("a.example", fixture.OK)
	s := w.serve("--allow a.example")
	cycle := func(used bool) {
		id := s.create("{}")
		if used {
			want.Equal(t, s.in(id, "sleep 600 &>/dev/null & code https://a.example"), "200")
		}
		s.expect("DELETE /sandboxes/"+id, 204)
	}
	// A namespace lives only as long as a process or a descriptor holds it.
	held := func() []float64 {
		count := func(script string) float64 { return float64(strings.Count(w.sh(script).stdout, "\n")) }
		return []float64{
			s.metric("process_open_fds"), s.metric("go_goroutines"),
			count(fmt.Sprint("pgrep -P ", s.Process.Pid)), count("find " + w.audit + "/.. ! -name '*.jsonl'"),
		}
	}
	cycle(true)
	before := held()
	for i := range 1000 {
		cycle(i%20 == 0)
	}
	fixture.Eventually(t, fmt.Sprint("no more than ", before), func() bool {
		return slices.EqualFunc(held(), before, func(now, then float64) bool { return now <= then })
	})
	want.Equal(t, len(w.records(audit.KindSeal)), 1001)
}
