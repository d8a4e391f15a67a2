//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAResultTellsWhatATaskDidAndIsSigned(t *testing.T) {
	w := hostWorld(t)
	w.https("model.example", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"type": "message", "model": "m-1", "usage": {"input_tokens": 1000, "cache_read_input_tokens": 2000, "output_tokens": 100}}`)
	})
	w.https("other.example", fixture.OK)
	w.write("serve.yaml", "prices: {m-*: {input: 3, output: 15, cache_read: 0.5}}")
	s := w.serve("--config serve.yaml --allow model.example --label team=operator")
	id := s.create(`{"metadata": {"suite": "a"}}`)
	tests := s.in(id, "mkdir ~/tests; cd ~/tests; touch kept edited removed; pwd")
	w.expect(w.postern("sandbox", "protect", id, tests), 0)
	w.expect(w.postern("sandbox", "result", id), 0, `"outcome":"unfinished"`, `"files":3`, `"at_end":false,"changed":{}`, `"alerts":{}`, `"gave_up":false`)

	s.in(id, "cd ~/tests; echo pass >edited; rm removed; touch added")
	w.expect(w.postern("sandbox", "protect", id, tests), 0) // It keeps the first reading.
	s.in(id, `curl -H 'Content-Type: application/json' -d '{"model": "m-1"}' https://model.example/v1/messages
		curl https://other.example; curl -d stuck postern.internal/give-up`)
	w.expect(w.postern("sandbox", "result", id), 0, `"gave_up":true`)
	w.expect(w.postern("sandbox", "report", id, "--outcome", "passed", "--label", "team=caller"), 0)
	w.expect(w.postern("sandbox", "report", id, "--outcome", "failed"), 0)
	signed := w.postern("sandbox", "result", id).stdout
	want.Has(t, signed, `"outcome":"gave_up","reason":"stuck"`, `"out_of_scope":1`, `"alerts":{"protected_file":1}`, `"at_end":true`,
		`/added":"added"`, `/edited":"changed"`, `/removed":"deleted"`, `"m-1":{"tokens_in":3000,"tokens_out":100`, `"cost":0.0055}},"cost":0.0055`,
		`"labels":{"team":"operator"}`, `"reported":{"outcome":"failed","labels":{"team":"caller"},"count":2}`)
	want.Lacks(t, signed, "/kept")

	w.expect(w.postern("audit", "verify-result", w.write("result", signed), w.audit), 0, "intact")
	w.expect(w.postern("audit", "verify-result", w.write("edited", strings.Replace(signed, `"out_of_scope":1`, `"out_of_scope":0`, 1))), 1, "ALTERED")
	w.expect(w.postern("audit", "verify"), 0)
	s.create(`{"metadata": {"suite": "b"}}`)
	w.expect(w.postern("audit", "show", "--summary", "--by", "suite", "--label", "team=operator"), 0, "suite=a  sandboxes: 1", "failed (1)", "suite=b  sandboxes: 1")
	want.Lacks(t, w.postern("audit", "show", "--summary").stdout, "_report")

	stream := filepath.Join(w.audit, id+".jsonl")
	want.NoError(t, os.WriteFile(stream, []byte(strings.Replace(string(fixture.Must(os.ReadFile(stream))), `"decision":"deny"`, `"decision":"allow"`, 1)), 0o600))
	w.expect(w.postern("audit", "verify-result", "result", w.audit), 1, "ALTERED")
	s.expect("GET "+own+"/"+id+"/result", 409, "pruned or altered")
}

func TestResultsAndReportsAreBoundedAndBelongToOneKey(t *testing.T) {
	w := hostWorld(t)
	w.env = append(w.env, "OTHER="+otherKey)
	s := w.serve("--config " + w.write("serve.yaml", "keys: {other: {from: 'env:OTHER', profiles: [base]}}"))
	id := s.create("{}")
	at := " " + own + "/" + id
	for _, line := range []string{"GET" + at + "/result", "POST" + at + `/report {"outcome": "passed"}`, "POST" + at + `/protect {"paths": ["/none"]}`} {
		s.as(otherKey).expect(line, 404)
		want.Has(t, s.ask(line), "status 20")
	}
	s.expect("POST"+at+`/report {"outcome": "gave_up"}`, 400, "passed")
	s.expect("POST"+at+`/report {"labels": {"a": "`+strings.Repeat("x", 5000)+`"}}`, 400, "4 KiB")
	for range 15 {
		s.expect("POST"+at+`/report {"labels": {"a": "b"}}`, 204)
	}
	s.expect("POST"+at+`/report {"outcome": "failed"}`, 409, "16 reports")
	s.expect("POST"+at+`/protect {"paths": ["tests"]}`, 400, "from its root")

	dir := s.in(id, "mkdir ~/tests; cd ~/tests; pwd")
	s.expect("POST"+at+`/protect {"paths": ["`+dir+`"]}`, 204)
	s.in(id, "cd ~/tests; touch {1..150}")
	s.expect("GET"+at+"/result", 200, `"truncated":true`, `"outcome":"passed"`)
	s.in(id, "truncate -s 1T ~/tests/0")
	s.expect("GET"+at+"/result", 200, `"compared":null`, "256 MiB", `/1":"added"`)

	for n := range 30 {
		s.expect(fmt.Sprintf(`POST%s/protect {"paths": ["/none/%d"]}`, at, n), 204)
	}
	s.expect("POST"+at+`/protect {"paths": ["/none/more"]}`, 400, "32 protected paths")
}

func TestAFullLogHidesNoChangeFromAResult(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	s := w.serve("--allow a.example --config " + w.write("c.yaml", "limits: {log_size: 32K}"))
	id := s.create("{}")
	at := " " + own + "/" + id
	home := s.in(id, "cd; touch a b c; pwd")
	s.expect(fmt.Sprintf(`POST%s/protect {"paths": ["%[2]s/a", "%[2]s/b", "%[2]s/c"]}`, at, home), 204)
	s.expect("GET"+at+"/result", 200, `"over_limit":{}`)
	s.in(id, "cd; for i in {1..80}; do curl -s a.example; done; echo pass | tee a b")
	for range 2 {
		s.expect("GET"+at+"/result", 200, `/a":"changed"`, `/b":"changed"`, `"protected_file":2`, `"over_limit":{"log_size":`)
	}
	s.expect("DELETE /sandboxes/"+id, 204)
	s.expect("GET"+at+"/result", 200, `"at_end":true,"changed":{}`)
}

func TestAProtectedPathThatGrowsPastComparingRaisesAnAlert(t *testing.T) {
	s := hostWorld(t).serve("")
	id := s.create("{}")
	at := " " + own + "/" + id
	s.expect("POST"+at+`/protect {"paths": ["`+s.in(id, "mkdir ~/tests; cd ~/tests; touch a; pwd")+`"]}`, 204)
	s.expect("GET"+at+"/result", 200, `"alerts":{}`)
	s.in(id, "cd ~/tests; echo pass >a; truncate -s 1T 0")
	s.expect("GET"+at+"/result", 200, `"compared":null`, `"protected_file":1`)
}

func TestAProfilesProtectedPathOutlivesAPauseAndAFork(t *testing.T) {
	w := guestWorld(t)
	s := w.serve("--protect-path /etc/debian_version")
	id := s.create("{}")
	clean := field(s.expect("POST "+own+"/"+id+"/fork", 201), "sandboxID")
	s.expect("DELETE /sandboxes/"+clean, 204)
	s.expect("GET "+own+"/"+clean+"/result", 200, `"files":1`, `"at_end":true,"changed":{}`)
	s.in(id, "echo 0 >/etc/debian_version")
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	s.expect("POST /sandboxes/"+id+"/connect", 200)
	s.expect("DELETE /sandboxes/"+id, 204)
	s.expect("GET "+own+"/"+id+"/result", 200, `"at_end":true,"changed":{"/etc/debian_version":"changed"}`, id+"_2")
	w.expect(w.postern("audit", "show", "--summary", "--by", "suite"), 0, "sandboxes: 2", "killed (2)")
}
