package gateway_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"postern/gateway/registry"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// notice waits for the operator's line that holds part.
func (w *world) notice(part string) (found string) {
	w.t.Helper()
	fixture.Eventually(w.t, "a line with "+part, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, line := range w.notices {
			if strings.Contains(line, part) {
				found = line
			}
		}
		return found != ""
	})
	return found
}

// advised returns the first group of pattern in the operator's line.
func advised(t *testing.T, line, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(line)
	if match == nil {
		t.Fatalf("no advice like %s in: %s", pattern, line)
	}
	return match[1]
}

func TestARefusedPushNamesItsConditionAndNoFlag(t *testing.T) {
	push := func(w *world, branch string) answer {
		command := strings.Repeat("0", 40) + " " + strings.Repeat("1", 40) + " refs/heads/" + branch + "\x00report-status"
		return w.do("POST", "https://github.com/acme/site.git/git-receive-pack", fmt.Sprintf("%04x%s0000", len(command)+4, command),
			"Content-Type", "application/x-git-receive-pack-request")
	}
	w := newWorld(t)
	w.https("github.com", fixture.OK)
	w.start("package postern.http\nimport data.postern.lib.github\nallow if github.fetch(`acme/site`)\nallow if github.push(`acme/site`, `agent/`)")
	want.Lacks(t, push(w, "main").body, "closest", ".rego")
	line := w.notice("git-receive-pack")
	want.Has(t, line, "m0.rego:4, github.push(`acme/site`, `agent/`)", "needs startswith(ref.name")
	w.expect(push(w, "agent/main"), 200, "ok")

	w.expect(w.get("https://github.com/acme/other.git/info/refs?service=git-upload-pack"), 403)
	w.expect(w.get("http://github.com/plain"), 403)
	fmt.Fprint(w.connect("github.com:22"), "SSH-2.0-client\r\n")
	want.Has(t, w.notice("other.git"), "needs input.git.repo ==")
	want.Has(t, w.notice("TCP github.com:22"), "would get around them")
	want.Lacks(t, line+w.notice("other.git")+w.notice("/plain")+w.notice("TCP github.com:22"), "--allow")
}

func TestFollowingTheAdviceAllowsTheRequest(t *testing.T) {
	const forOneHost, forAny = "package postern.http\nallow if input.host == `b.example`\n", "package postern.http\nallow if input.method == `GET`\n"
	start := func(sources policy.Sources, module string) *world {
		w := newWorld(t)
		w.https("a.example", fixture.OK)
		w.place("db.example", 5432, fixture.NewTCP(t, func(conn *net.TCPConn) { fmt.Fprint(conn, "ready") }))
		w.config.Policy = load(t, sources, module)
		return w.start()
	}
	w := start(policy.Sources{}, forOneHost)
	w.expect(w.get("https://a.example/"), 403)
	fmt.Fprint(w.connect("db.example:5432"), "\x00\x00\x00\x08 hello")
	w = start(policy.Sources{
		Allow:    patterns(advised(t, w.notice("a.example"), `--allow ([\w.:]+)`)),
		AllowTCP: patterns(advised(t, w.notice("db.example"), `--allow-tcp ([\w.:]+)`)),
	}, forOneHost)
	w.expect(w.get("https://a.example/"), 200)
	want.Equal(t, string(fixture.Must(io.ReadAll(w.connect("db.example:5432")))), "ready")

	const url = `https://a.example/x%22y`
	w = start(policy.Sources{}, forAny)
	w.expect(w.do("PUT", url, ""), 403)
	want.Lacks(t, w.notice("PUT"), "--allow")
	w = start(policy.Sources{}, forAny+advised(t, w.notice("PUT"), `add the rule: (.*\})`))
	w.expect(w.do("PUT", url, ""), 200)
	w.expect(w.do("DELETE", url, ""), 403)
}

func TestARegistrysFileOnAnotherHostGetsTheNarrowFlag(t *testing.T) {
	const (
		wheel   = "https://files.example/packages/ab/greet-1.0-py3-none-any.whl"
		tarball = "https://files.example" + fixture.NPMPath + "/greet/-/greet-1.0.0.tgz"
	)
	files := fixture.NewRegistry("https://files.example", "https://files.example")
	start := func(spec string) *world {
		w := newWorld(t)
		w.https("repo.example", files.ServeHTTP)
		w.https("files.example", files.ServeHTTP)
		w.config.Registries = fixture.Must(registry.Open([]registry.Spec{fixture.Must(registry.ParseSpec(spec))}, nil))
		return w.start()
	}
	for _, c := range []struct {
		spec, index, file string
		isNamedFirst      bool
	}{
		{"pypi=" + repo + fixture.PyPIPath, repo + fixture.PyPIPath + "/greet/", wheel, true},
		{"npm=" + repo + fixture.NPMPath, repo + fixture.NPMPath + "/greet", tarball, false},
	} {
		w := start(c.spec)
		if c.isNamedFirst {
			w.expect(w.get(c.index), 200)
		}
		w.expect(w.get(c.file), 403)
		want.Lacks(t, w.notice("files.example"), "--allow")
		w = start(advised(t, w.notice("files.example"), `--registry (\S+)`))
		w.expect(w.get(c.index), 200)
		w.expect(w.get(c.file), 200)
		w.expect(w.do("PUT", c.file, "x"), 403)
	}
}

func TestAClientThatRejectsTheCAIsToldToTrustIt(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	w.allow("a.example")
	want.Error(t, tls.Client(w.connect("a.example:443"), &tls.Config{ServerName: "a.example", RootCAs: w.ca.Pool()}).Handshake())
	line := w.notice("TCP a.example:443")
	want.Has(t, line, "does not trust the sandbox's CA", "$SSL_CERT_FILE")
	want.Lacks(t, line, "--allow")
	w.expect(w.get("https://a.example/"), 200)

	// One that speaks another protocol over TLS does need a tunnel.
	want.Error(t, tls.Client(w.connect("db.example:5432"), &tls.Config{ServerName: "db.example", NextProtos: []string{"postgresql"}}).Handshake())
	want.Has(t, w.notice("TCP db.example"), "--allow-tcp db.example:5432")
}

func TestNoTunnelIsAdvisedWhereItWouldNotWork(t *testing.T) {
	w := newWorld(t)
	w.bind("bound.example", nil)
	w.start("package postern.tcp\ndeny contains `no` if input.host == `denied.example`")
	for _, host := range []string{"bound.example", "denied.example"} {
		want.Error(t, tls.Client(w.connect(host+":443"), &tls.Config{ServerName: host, NextProtos: []string{"other"}}).Handshake())
		want.Lacks(t, w.notice(host), "--allow")
	}
}
