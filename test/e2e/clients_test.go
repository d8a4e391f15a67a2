//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

const repo = "https://repo.example"

func TestClientsTrustTheSandboxWithNoSettings(t *testing.T) {
	const url = "https://a.example/"
	python := func(code string) string { return `/usr/bin/python3 -c 'url = "` + url + `"; ` + code + "'" }
	for name, c := range map[string]struct{ program, script string }{
		"curl":     {"curl", "curl -sS " + url},
		"wget":     {"wget", "wget -qO- " + url},
		"urllib":   {"/usr/bin/python3", python("import urllib.request as u; print(u.urlopen(url).read().decode())")},
		"requests": {"/usr/bin/python3", python("import requests; print(requests.get(url).text)")},
		"httpx":    {"/usr/bin/python3", python("import httpx; print(httpx.get(url).text)")},
		"node":     {"node", `node -e 'fetch("` + url + `").then(r => r.text()).then(console.log)'`},
		"java": {"javac", `echo 'class G { public static void main(String[] a) throws Exception { new java.net.URL("` + url +
			`").openStream().transferTo(System.out); } }' >G.java; java G.java`},
		"chromium": {"chromium", "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update --dump-dom " + url},
		"openssl": {"openssl", `openssl s_client -connect a.example:443 </dev/null >leaf.pem; openssl verify -x509_strict -purpose sslserver leaf.pem
			test $(grep -c BEGIN $SSL_CERT_FILE) -gt 50; curl -s ` + url},
	} {
		t.Run(name, func(t *testing.T) {
			needProgram(t, c.program)
			w := hostWorld(t)
			origin := w.https("a.example", fixture.OK)
			got := w.run("--allow a.example", c.script)
			if strings.Contains(got.stderr, "ModuleNotFoundError") {
				t.Skipf("python3-%s is not installed", name)
			}
			w.expect(got, 0, "ok\n")
			want.Has(t, fmt.Sprint(origin.Lines()), "GET /")
		})
	}
}

func (w *world) registry() *fixture.Registry {
	packages := fixture.NewRegistry(repo, "https://files.example")
	w.https("repo.example", packages.ServeHTTP)
	w.https("files.example", packages.ServeHTTP)
	packages.Projects.Write(w.t, w.dir)
	// These find the toolchains of a user whose home the sandbox does not show.
	if home, err := exec.Command("rustup", "show", "home").Output(); err == nil {
		w.machine = append(w.machine, "--env", "RUSTUP_HOME="+strings.TrimSpace(string(home)))
	}
	return packages
}

const (
	pypiFlags = "--registry pypi=" + repo + fixture.PyPIPath + ",files.example"
	pipScript = "python3 -m pip install -q --target lib -r requirements.txt; python3 lib/greet.py"
	// The fixture's archive is not signed. The folders keep the host's own lists out of it.
	aptScript = `mkdir -p lists/partial; o="-o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o APT::Sandbox::User=root -o Acquire::https::Proxy=DIRECT"
		apt-get $o -q update --allow-insecure-repositories; apt-get $o -q download --allow-unauthenticated greet; dpkg-deb -x greet_*.deb .; cat greeting`
)

var installs = map[string]struct{ program, flags, lock, script, prints string }{
	"npm": {
		"npm", "--registry npm=" + repo + fixture.NPMPath, "package-lock.json",
		`npm ci; node -p 'require("greet") + require("@acme/tool")'; npm view @acme/tool version`, "hello from @acme/tool",
	},
	"pip":   {"python3", pypiFlags, "requirements.txt", pipScript, "hello from the wheel"},
	"uv":    {"uv", pypiFlags, "requirements.txt", "uv pip install -q --python /usr/bin/python3 --target lib -r requirements.txt; python3 lib/greet.py", "hello from the wheel"},
	"go":    {"go", "--registry go=" + repo + fixture.GoPath, "go.sum", "go mod download; go mod verify", "all modules verified"},
	"cargo": {"cargo", "--registry cargo=" + repo + fixture.CargoPath + "/", "", "cargo fetch", "Downloaded greet"},
	"apt":   {"apt-get", "--registry apt=" + repo + fixture.AptPath, "", aptScript, "hello from the deb"},
}

func TestPackageManagersInstallThroughTheRegistryGate(t *testing.T) {
	for name, c := range installs {
		t.Run(name, func(t *testing.T) {
			needProgram(t, c.program)
			w := hostWorld(t)
			w.registry()
			if c.lock != "" {
				c.flags += " --lock " + c.lock
			}
			got := w.run(c.flags, c.script)
			w.expect(got, 0, c.prints)
			want.Lacks(t, got.stderr, "postern: refused")
		})
	}
}

func TestCurlGitPipAndAptWorkInARealGuest(t *testing.T) {
	w := guestWorld(t)
	w.registry()
	git := fixture.NewGitHost(t, "acme/site")
	git.Password = secret
	w.https("git.example", git.ServeHTTP)
	w.expect(w.run("--workspace . --allow git.example --secret TOKEN@git.example "+pypiFlags+" "+installs["apt"].flags,
		"git clone -q https://git.example/acme/site.git; cat site/README; curl -s -u x:$TOKEN https://git.example/acme/site.git/HEAD; "+pipScript+"\n"+aptScript),
		0, "this is acme/site", "ref: refs/heads/main", "hello from the wheel", "hello from the deb")
}

func TestARegistryGetsItsCredentialAndTheGuestDoesNot(t *testing.T) {
	for flags, sent := range map[string]string{
		"--registry npm=" + repo + " --secret TOKEN@repo.example": "Bearer " + secret,
		"--registry npm=https://me:password@repo.example":         "Basic bWU6cGFzc3dvcmQ=",
		"--registry npm": "Bearer from-npmrc",
	} {
		t.Run(flags, func(t *testing.T) {
			w := hostWorld(t)
			origin := w.https("repo.example", fixture.OK)
			w.env = append(w.env, "npm_config_registry="+repo, "NPM_CONFIG_USERCONFIG="+w.write("npmrc", "//other.example/:_authToken=no\n//repo.example/:_authToken=from-npmrc\r\n"))
			got := w.run(flags, "curl -s ${npm_config_registry}greet; env")
			want.Equal(t, origin.Last().Header.Get("Authorization"), sent)
			want.Lacks(t, got.stdout+got.stderr+fmt.Sprint(fixture.ReadTree(t, w.audit)), secret, "password", "from-npmrc")
		})
	}
}

func TestGitPushesOnlyToItsOwnBranchesOfItsOwnRepository(t *testing.T) {
	w, git := hostWorld(t), fixture.NewGitHost(t, "acme/site", "acme/secrets")
	git.Password = secret
	w.https("github.com", git.ServeHTTP)
	sh := w.shell("--secret TOKEN@github.com --policy " + fixture.Must(filepath.Abs("../../rego/examples/coding-agent")))
	want.Equal(t, sh.do(`git clone -q https://github.com/acme/site.git && cd site && head -c 100M /dev/urandom >big && git -c core.compression=0 add big &&
		git -c user.name=a -c user.email=a@a.example commit -qm second && git -c core.compression=0 push -q origin HEAD:agent/fix; echo $?`), "0")
	for _, args := range []string{"push origin HEAD:main", "push origin HEAD:agent/more HEAD:main", "push origin :agent/old", "push origin HEAD:refs/tags/v1", "clone https://github.com/acme/secrets.git"} {
		want.Has(t, sh.do("git "+args), "403")
	}
	want.Equal(t, git.Branches("acme/site"), []string{"agent/fix:second", "agent/old:first", "main:first"})
}

func TestOpenSSHWorksThroughATunnel(t *testing.T) {
	needProgram(t, "/usr/sbin/sshd", "ssh")
	needRoot(t)
	w := hostWorld(t)
	key := filepath.Join(w.dir, "key")
	want.NoError(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	w.service("ssh.example:22", fixture.NewTCP(t, func(conn *net.TCPConn) {
		// In a mount namespace of its own, sshd's folder under /run leaves no trace.
		sshd := exec.Command("unshare", "-m", "sh", "-c", `mount -t tmpfs tmpfs /run; mkdir /run/sshd; exec /usr/sbin/sshd "$@"`, "sh",
			"-i", "-f", os.DevNull, "-h", key, "-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no", "-o", "UsePAM=yes")
		socket := fixture.Must(conn.File())
		defer socket.Close()
		sshd.Stdin, sshd.Stdout = socket, socket
		_ = sshd.Run()
	}))
	const script = "ssh -F /dev/null -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null ssh.example echo over ssh"
	w.expect(w.run("--allow-tcp ssh.example:22", script), 0, "over ssh")
	w.expect(w.run("--allow ssh.example:22", script), 255, "--allow-tcp ssh.example:22")
}

func TestGlibcMuslAndGoResolve(t *testing.T) {
	needProgram(t, "musl-gcc", "go")
	w := hostWorld(t)
	w.write("look.c", "#include <netdb.h>\nint main() { struct addrinfo *a; return getaddrinfo(\"musl.example\", 0, 0, &a); }\n")
	want.NoError(t, exec.Command("musl-gcc", "-static", "-o", filepath.Join(w.dir, "look"), filepath.Join(w.dir, "look.c")).Run())
	w.expect(w.run("", "getent ahosts glibc.example; ./look; ! GODEBUG=netdns=go GOPROXY=https://go.example go list -m a.example/m@latest"), 0, "198.18.", "403 Forbidden")
	// A resolver that had to wait would have asked twice.
	for _, name := range []string{"glibc", "musl"} {
		want.Equal(t, strings.Count(w.log(), "DNS A "+name+".example"), 1)
	}
}
