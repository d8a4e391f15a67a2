//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestPinnedClientsTrustTheSandboxWithNoVariables(t *testing.T) {
	for name, c := range map[string]struct{ program, command string }{
		// pip is pinned to a release that trusts only its own roots.
		"pip":   {"clients-python", "clients-python -m pip download --disable-pip-version-check --retries 0 -i https://a.example/simple six"},
		"npm":   {"npm", "npm view --no-update-notifier --fetch-retries 0 --registry https://a.example/ left-pad"},
		"git":   {"git", "git ls-remote https://a.example/site"},
		"java":  {"javac", "java G.java"},
		"mvn":   {"mvn", "mvn -B -q -Dmaven.repo.local=m2 -s settings.xml clean"},
		"cargo": {"cargo", "RUSTUP_HOME=$RUSTUP_HOME cargo search --index sparse+https://a.example/ a"},
	} {
		t.Run(name, func(t *testing.T) {
			needProgram(t, c.program)
			w := hostWorld(t)
			w.registry() // It finds rustup's toolchains.
			origin := w.https("a.example", fixture.OK)
			w.write("G.java", `class G { public static void main(String[] a) throws Exception { new java.net.URL("https://a.example/").openStream(); } }`)
			w.write("settings.xml", "<settings><mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf><url>https://a.example/</url></mirror></mirrors></settings>")
			w.write("pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>")
			got := w.run("--allow a.example", `env -i PATH="$PATH" HOME="$HOME" `+c.command)
			t.Log(got.stderr)
			want.Has(t, fmt.Sprint(origin.Lines()), "GET /")
		})
	}
}

func TestPinnedSudoKeepsTheSandboxsCA(t *testing.T) {
	needProgram(t, "clients-sudo-package")
	w := guestWorld(t)
	w.write("work/sudo.deb", w.sh("clients-sudo-package").stdout)
	origin := w.https("a.example", fixture.OK)
	got := w.run("--allow a.example --workspace work", `dpkg -i sudo.deb >/dev/null; visudo -cf /etc/sudoers.d/postern
		SSL_CERT_FILE=/chosen sudo -u nobody printenv SSL_CERT_FILE JAVA_TOOL_OPTIONS
		sudo pip install --retries 0 -i https://a.example/simple greet || true`)
	w.expect(got, 0, "/etc/ssl/certs/ca-certificates.crt\n-Djavax.net.ssl.trustStore=")
	want.Lacks(t, got.stderr, "sudo:")
	want.Equal(t, origin.Lines(), []string{"GET /simple/greet/"})
}

func TestPinnedClientThatTrustsOnlyCertifiIsNamedToTheOperator(t *testing.T) {
	client := pythonClient(`
import ssl, urllib.request
from pip._vendor import certifi
urllib.request.urlopen("https://a.example/", context=ssl.create_default_context(cafile=certifi.where()))`)
	needProgram(t, client.program)
	w := hostWorld(t)
	w.https("a.example", fixture.OK)
	w.expect(w.run("--allow a.example", client.script), 1, "CERTIFICATE_VERIFY_FAILED", "does not trust the sandbox's CA", "$SSL_CERT_FILE")
}
