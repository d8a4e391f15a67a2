//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/open-policy-agent/opa/v1/bundle"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheRegistryIncidentCannotHappenAgain(t *testing.T) {
	needProgram(t, "npm", "go")
	for flags, open := range map[string]bool{
		"--allow repo.example": true,
		"--allow repo.example " + installs["npm"].flags + " " + pypiFlags + " " + installs["go"].flags: false,
	} {
		t.Run(map[bool]string{true: "a bare allow", false: "registry"}[open], func(t *testing.T) {
			w := hostWorld(t)
			third := fixture.NewOrigin(t, nil, fixture.OK)
			w.registry().Fetch = func(string) { w.sh("curl -s " + third.Addr.String()) }
			const base = repo + fixture.NPMPath
			w.run(flags, "echo the answer is 42 | curl -s -T - "+base+"/note; curl -s -X MKCOL "+base+"/meet-at-noon")
			read := w.run(flags, "curl -s "+base+"/note "+base+"/ "+base+"/remote/https://third.example/ "+base+"/greet?url=https://third.example/").stdout
			want.Equal(t, strings.Contains(read, "the answer is 42"), open)
			want.Equal(t, strings.Contains(read, "meet-at-noon"), open)
			want.Equal(t, len(third.Seen()) > 0, open)
			want.Equal(t, strings.Contains(w.postern("audit", "show", "--alerts").stdout, "shared_board"), open)
			if !open {
				w.expect(w.run(flags, "npm ci; go mod download; "+pipScript), 0, "added 2 packages", "hello from the wheel")
			}
		})
	}
}

func TestObserveLearnEnforce(t *testing.T) {
	needProgram(t, "npm")
	w := hostWorld(t)
	w.registry()
	w.https("git.example", fixture.NewGitHost(t, "acme/site").ServeHTTP)
	w.https("new.example", fixture.OK)
	const task = "export npm_config_registry=" + repo + fixture.NPMPath + " PIP_INDEX_URL=" + repo + fixture.PyPIPath + `; rm -rf site lib
		npm ci; git clone -q https://git.example/acme/site.git; ` + pipScript
	w.expect(w.run("--mode observe --audit trial", task+"; curl -s localhost.localhost.example:1 198.18.0.1"), 0, "observe mode is on", "would refuse")
	learned := w.postern("policy", "learn", "trial").stdout
	want.Has(t, learned, `input.git.repo == "acme/site"`, `input.registry.ecosystem == "npm"`, "# GET http://198.18.0.1/")
	if lines := strings.Count(learned, "\n"); lines > 70 {
		t.Errorf("the policy has %d lines:\n%s", lines, learned)
	}
	w.write("learned.rego", learned)
	w.expect(w.postern("policy", "check", "--strict", "learned.rego"), 0)
	got := w.run("--policy learned.rego", task)
	w.expect(got, 0)
	want.Lacks(t, got.stderr, "refused")
	w.expect(w.postern("policy", "replay", "--policy", "learned.rego", w.audit), 0, "0 would change")
	w.expect(w.postern("policy", "replay", "--allow", "git.example", w.audit), 1, "allow -> deny  GET "+repo)
	w.expect(w.postern("policy", "replay", "--policy", w.write("ua.rego", "package postern.http\nallow if input.headers[`user-agent`][0] == `x`"), w.audit), 1, "the record lacks input.headers")
	w.expect(w.run("--policy learned.rego", "curl -s https://new.example"), 0, "no rule allows it")
}

func TestABadPolicyStopsTheRunBeforeAnythingBoots(t *testing.T) {
	w := guestWorld(t)
	w.expect(w.run("--policy "+w.write("p.rego", "package postern.http\n\nallow if input.hots == `a`\n"), "true"), 125, "p.rego:3", "hots")
	_, err := os.Stat(w.audit)
	want.Error(t, err)
}

func TestWatchTakesAGoodChangeAndKeepsTheOldPolicyAfterABadOne(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	sh := w.shell("--watch --policy " + w.write("p.rego", "package postern.http\n"))
	want.Equal(t, sh.do("code a.example"), "403")
	w.write("p.rego", allowAll)
	sh.awaitStderr("the new policy is in force")
	w.write("p.rego", "package postern.http\nallow if {")
	sh.awaitStderr("the old policy stays in force")
	want.Equal(t, sh.do("code a.example"), "200")
	sh.end()
	changes := w.records(audit.KindPolicy)
	want.Has(t, changes[1].Error, "p.rego")
	want.Equal(t, changes[1].Policy, changes[0].Policy)
	w.expect(w.postern("audit", "verify"), 0)
}

func signedBundle(key *rsa.PrivateKey, module string) *[]byte {
	b := bundle.Bundle{Data: map[string]any{}, Modules: []bundle.ModuleFile{{URL: "/p.rego", Path: "/p.rego", Raw: []byte(module)}}}
	private := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	var packed bytes.Buffer
	err := b.GenerateSignature(bundle.NewSigningConfig(string(private), "RS256", ""), "default", false)
	if err == nil {
		err = bundle.NewWriter(&packed).Write(b)
	}
	if err != nil {
		panic(err)
	}
	return new(packed.Bytes())
}

func TestOnlyASignedBundleChangesThePolicy(t *testing.T) {
	w, ours, theirs := hostWorld(t), fixture.Must(rsa.GenerateKey(rand.Reader, 2048)), fixture.Must(rsa.GenerateKey(rand.Reader, 2048))
	var offered atomic.Pointer[[]byte]
	offered.Store(signedBundle(ours, "package postern.http\n"))
	w.https("bundles.example", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(*offered.Load()) })
	w.http("a.example", fixture.OK)
	w.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(&ours.PublicKey))})))
	sh := w.shell("--bundle-url https://bundles.example/b.tar.gz --bundle-key key.pem --bundle-poll 100ms")
	offered.Store(signedBundle(theirs, allowAll))
	sh.awaitStderr("the old policy stays in force")
	want.Equal(t, sh.do("code a.example"), "403")
	offered.Store(signedBundle(ours, allowAll))
	sh.awaitStderr("the new policy is in force")
	want.Equal(t, sh.do("code a.example"), "200")
}

func TestSetupHasItsOwnPhaseAndNothingLiftsAGuardrail(t *testing.T) {
	w := hostWorld(t)
	origin := w.http("a.example", fixture.OK)
	w.write("guard/guard.rego", allowAll+"deny contains `company rule` if { input.sandbox.phase == `task`; not data.lifted }")
	w.write("guard/data.json", `{"lifted": false}`)
	w.write("data.json", `{"lifted": true}`)
	got := w.postern(w.runArgs([]string{"--guardrail", "guard", "--data", "data.json", "--allow", "a.example", "--mode", "observe", "--setup", "curl -s a.example/setup"},
		"curl", "-s", "a.example/task")...)
	w.expect(got, 0, "company rule")
	want.Lacks(t, got.stdout, "ok")
	want.Equal(t, origin.Lines(), []string{"GET /setup"})
	w.expect(w.postern("audit", "verify"), 0)
}

func TestTheProxyServesAClientByItsEnvironmentFile(t *testing.T) {
	w := hostWorld(t)
	origin := w.https("a.example", fixture.OK)
	p := w.startProxy("--allow a.example --secret TOKEN@a.example")
	w.expect(w.sh(`. ./proxy.env; curl -s -H "Authorization: Bearer $TOKEN" https://a.example https://b.example`), 0, "ok\n", "no rule allows it")
	want.Equal(t, origin.Last().Header.Get("Authorization"), "Bearer "+secret)
	want.NoError(t, p.Process.Signal(syscall.SIGTERM))
	want.Equal(t, p.wait(), 0)
	w.expect(w.postern("audit", "verify"), 0)
}
