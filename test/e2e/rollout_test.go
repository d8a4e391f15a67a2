//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

var sandboxAndID = regexp.MustCompile(`\[\w+ \w+\]`)

// TestAPolicyIsRolledOutAndBackAsThePageSays runs the scripts of docs/rollout.md in their order.
func TestAPolicyIsRolledOutAndBackAsThePageSays(t *testing.T) {
	w := hostWorld(t)
	api := w.https("api.example", fixture.OK)
	const old = "package postern.http\n\nallow if input.origin == \"https://api.example\"\n"
	w.write("egress.rego", old)
	want.NoError(t, os.Chmod(w.write("task.sh", "#!/bin/sh\ncurl -s https://api.example/export\ncurl -s -X DELETE https://api.example/items/7\n"), 0o755))
	scripts, shown := map[string]string{}, map[string]string{}
	for _, block := range fixture.Blocks("../../docs/rollout.md") {
		switch block.Language {
		case "rego":
			w.write(block.File, block.Text)
		case "sh":
			scripts[block.Heading] = block.Text
		case "text":
			shown[block.Heading] = block.Text
		}
	}
	deletes := func() int {
		return len(slices.DeleteFunc(api.Lines(), func(line string) bool { return !strings.HasPrefix(line, "DELETE") }))
	}
	follow := func(heading string, status int) result {
		got := w.typed(scripts[heading])
		w.expect(got, status)
		want.Has(t, sandboxAndID.ReplaceAllString(got.stdout, "[SANDBOX ID]"), shown[heading])
		return got
	}

	want.Has(t, follow("Replay", 1).stdout, "2 would change, 0 unknown")
	w.write("next.yaml", "policy: next.rego\n")
	w.expect(w.postern("policy", "replay", "--config", "next.yaml", "--host", "api.example", "log"), 1, "2 would change")
	w.expect(w.postern("policy", "replay", "--config", "next.yaml", "--label", "team=other", "log"), 0, "0 decisions")
	w.expect(w.postern("policy", "replay", "--guardrail", "next.rego", "log"), 1, "allow -> deny  DELETE", "a guardrail does not allow it")

	want.Has(t, follow("Shadow", 0).stdout, "2 different, 0 not judged")
	want.Equal(t, deletes(), 2)
	w.expect(w.postern("audit", "show", "log"), 0, "(shadow: deny: nothing is deleted)")
	var report struct {
		Shadows []string
		Groups  []struct{ Kind, Host, Reason string }
	}
	want.NoError(t, json.Unmarshal([]byte(w.postern("audit", "show", "--shadow", "--format", "json", "log").stdout), &report))
	want.Equal(t, fmt.Sprint(report.Groups), "[{refused api.example nothing is deleted} {alert_added api.example an export was read}]")
	archive := "log/policies/" + strings.TrimPrefix(report.Shadows[0], "sha256:")
	w.expect(w.postern("policy", "check", archive), 0, report.Shadows[0])
	w.expect(w.postern("policy", "eval", "--policy", archive, "DELETE", "https://api.example/"), 1, "nothing is deleted")

	w.write("egress.rego", "lost")
	want.Has(t, follow("Roll-back", 0).stderr, "nothing is deleted")
	want.Equal(t, deletes(), 3)
	digests := regexp.MustCompile(`policy sha256:\w+`).FindAllString(w.postern("audit", "show", "log").stdout, -1)
	want.Equal(t, []bool{digests[2] == digests[0], digests[3] == digests[0]}, []bool{false, true})
	w.expect(w.postern("audit", "verify", "log"), 0)

	needProgram(t, "opa", "openssl")
	w.expect(w.sh("mkdir rules; cp next.rego rules; openssl genrsa -out private.pem 2048; openssl pkey -in private.pem -pubout -out public.pem"), 0)
	follow("Only newer bundles", 0)
	w.expect(w.typed(strings.Replace(scripts["Only newer bundles"], "42", "41", 1)), 125, "41 is older than 42")
}

func TestEvalTriesMarksAndShowsAsksAndWhatFailed(t *testing.T) {
	w := hostWorld(t)
	w.write("p.rego", `package postern.http
import data.postern.lib.model
allow if input.origin == "https://a.test"
allow if model.anthropic("https://llm.test")
mark contains "private" if input.method == "GET"
ask contains "it deletes" if input.method == "DELETE"
deny contains "after a private read" if { input.method == "PUT"; "private" in input.sandbox.marks }`)
	eval := func(args ...string) result {
		return w.postern(append([]string{"policy", "eval", "--policy", "p.rego"}, args...)...)
	}
	w.expect(eval("GET", "a.test"), 0, "allow\nmark: private\n")
	w.expect(eval("DELETE", "a.test"), 0, "ask: it deletes\n")
	w.expect(eval("PUT", "a.test"), 0)
	w.expect(eval("--mark", "private", "PUT", "a.test"), 1, "deny: after a private read")
	want.Lacks(t, eval("GET", "b.test").stdout, "mark: private")
	w.expect(eval("POST", "llm.test/v1/messages", "-d", `{"model":"m","tools":[{"type":"web_search_20250305"}]}`), 1, "p.rego:4 (closest)", "tool:web_search")
	w.expect(eval("--config", w.write("c.yaml", "allow: b.test\nfindings: {own: 'x+'}"), "GET", "b.test"), 0, "does not apply the config's findings")
	w.write("p.rego", "package postern.http\nallow := input.origin == `https://a.test`")
	w.expect(eval("GET", "b.test"), 1, "allow is false")
}

func TestRealClientsThatRejectTheCAGetAdviceThatWorks(t *testing.T) {
	needProgram(t, "node", "python3")
	for name, client := range map[string]string{
		"curl":   `curl -s --capath /nowhere --cacert "$CA" https://a.example`,
		"python": `python3 -c 'import os, ssl, urllib.request as r; print(r.urlopen("https://a.example", context=ssl.create_default_context(cafile=os.environ["CA"])).read().decode())'`,
		"node":   `node -e 'require("https").get("https://a.example", {ca: require("fs").readFileSync(process.env.CA)}, r => r.pipe(process.stdout))'`,
	} {
		t.Run(name, func(t *testing.T) {
			w := hostWorld(t)
			w.https("a.example", fixture.OK)
			w.write("other.pem", string(fixture.NewCA().PEM()))
			got := w.run("--allow a.example", fmt.Sprintf("export CA=other.pem; %s || echo refused; CA=$SSL_CERT_FILE; %[1]s", client))
			w.expect(got, 0, "refused\nok\n", "does not trust the sandbox's CA", "$SSL_CERT_FILE")
			want.Lacks(t, got.stderr, "--allow")
		})
	}
}
