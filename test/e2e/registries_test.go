//go:build linux

package e2e

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/sumdb/note"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

// startServer runs a real server on loopback until the test ends. ADDRESS in its config stands for where it listens.
func startServer(t *testing.T, config string, command ...string) *url.URL {
	needProgram(t, command[0])
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	want.NoError(t, listener.Close())
	dir := fixture.Files{"config.yaml": strings.ReplaceAll(config, "ADDRESS", address)}.Write(t, t.TempDir())
	server := exec.Command(command[0], append(command[1:], dir+"/config.yaml")...)
	server.Dir = dir
	var output syncBuffer
	server.Stderr = &output
	want.NoError(t, server.Start())
	running, ended := context.WithCancel(context.Background())
	go func() {
		_ = server.Wait()
		ended()
	}()
	t.Cleanup(func() {
		_ = server.Process.Kill()
		<-running.Done()
	})
	fixture.Eventually(t, command[0]+" listens", func() bool {
		if running.Err() != nil {
			t.Fatal(command[0], " has ended: ", &output)
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return &url.URL{Scheme: "http", Host: address}
}

// behindTLS is the proxy that such a server is deployed behind.
func behindTLS(server *url.URL) http.HandlerFunc {
	return (&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(server)
		r.SetXForwarded()
		r.Out.Host = r.In.Host
	}}).ServeHTTP
}

// expectInstall expects a script to succeed with nothing refused, and to leave a log that verifies.
func (w *world) expectInstall(flags, script string, prints ...string) {
	w.t.Helper()
	got := w.run(flags, script)
	w.expect(got, 0, prints...)
	want.Lacks(w.t, got.stderr, "postern: refused")
	w.expect(w.postern("audit", "verify"), 0)
}

func publishToNPM(t *testing.T, server *url.URL, name string) {
	tarball := fixture.Gzip(fixture.Files{
		"package/package.json": fmt.Sprintf(`{"name": %q, "version": "1.0.0"}`, name),
		"package/index.js":     fmt.Sprintf("module.exports = %q", "hello from "+name),
	}.Tar())
	sum := sha512.Sum512(tarball)
	file := path.Base(name) + "-1.0.0.tgz"
	document := fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": "1.0.0"}, "_attachments": {%q: {"data": %q, "length": %d}},
		"versions": {"1.0.0": {"name": %[1]q, "version": "1.0.0", "dist": {"tarball": %[5]q, "integrity": "sha512-%[6]s"}}}}`,
		name, file, base64.StdEncoding.EncodeToString(tarball), len(tarball), server.JoinPath(name, "-", file), base64.StdEncoding.EncodeToString(sum[:]))
	request := fixture.Must(http.NewRequest(http.MethodPut, server.String()+"/"+url.PathEscape(name), strings.NewReader(document)))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	want.NoError(t, err)
	defer response.Body.Close()
	want.Equal(t, response.StatusCode, http.StatusCreated)
}

func TestPinnedNodeClientsInstallALockFromAnotherMirror(t *testing.T) {
	t.Parallel()
	const config = "storage: ./storage\nlisten: ADDRESS\nweb: {enable: false}\npackages: {'**': {access: $all, publish: $all}}\n"
	verdaccio := startServer(t, config, "verdaccio", "--config")
	publishToNPM(t, verdaccio, "greet")
	publishToNPM(t, verdaccio, "@acme/tool")
	publishToNPM(t, verdaccio, "settings")
	// pnpm locks a package of settings in a first document, and the project in a second.
	const twoDocuments = "pnpm add --config settings; pnpm install; [ $(grep -c ^lockfileVersion pnpm-lock.yaml) = 2 ]"
	for program, c := range map[string]struct{ lock, makeLock, install string }{
		"npm":          {"package-lock.json", "npm install", "npm ci"},
		"pnpm":         {"pnpm-lock.yaml", twoDocuments, "pnpm install --frozen-lockfile; ls node_modules/.pnpm-config/settings/index.js"},
		"yarn-classic": {"yarn.lock", "yarn-classic install", "yarn-classic install --frozen-lockfile"},
		"yarn-berry":   {"yarn.lock", "YARN_ENABLE_IMMUTABLE_INSTALLS=0 yarn-berry install", "yarn-berry install --immutable"},
		"bun":          {"bun.lock", "bun install", "bun install --frozen-lockfile"},
	} {
		t.Run(program, func(t *testing.T) {
			needProgram(t, program)
			w := hostWorld(t)
			other := w.https("other.example", behindTLS(verdaccio))
			own := w.https("repo.example", behindTLS(verdaccio))
			w.write("package.json", `{"name": "project", "dependencies": {"greet": "1.0.0", "@acme/tool": "^1"}}`)
			w.write(".yarnrc.yml", "nodeLinker: node-modules\nenableTelemetry: false\nnpmMinimalAgeGate: 0\n")
			w.write(".yarnrc", "cache-folder store\n") // As root, Yarn 1 would use the host's /usr/local/share.
			w.write("pnpm-workspace.yaml", "minimumReleaseAge: 0\nstoreDir: store\n")
			w.expectInstall("--registry npm=https://other.example", c.makeLock+"; rm -rf node_modules .yarn store")
			before := other.Lines()

			w.expectInstall("--registry npm="+repo+" --lock "+c.lock, c.install+`; node -p 'require("greet") + ", " + require("@acme/tool")'`,
				"hello from greet, hello from @acme/tool")
			want.Equal(t, other.Lines(), before)
			want.Has(t, fmt.Sprint(own.Lines()), "GET /greet/-/greet-1.0.0.tgz")
		})
	}
}

// pythonIndex serves an index that has only HTML pages, and keeps its files at filesURL.
func (w *world) pythonIndex(host, filesURL string) (index, files *fixture.Origin) {
	served := map[string][]byte{}
	for _, p := range [][3]string{{"greet", "1.0", "Requires-Dist: torch==2.5.0\n"}, {"torch", "2.5.0+cpu", ""}} {
		info := p[0] + "-" + p[1] + ".dist-info/"
		wheel := fixture.Files{
			p[0] + ".py":      fmt.Sprintf("print('hello from %s %s')", p[0], p[1]),
			info + "METADATA": fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s", p[0], p[1], p[2]),
			info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			info + "RECORD":   p[0] + ".py,,\n" + info + "METADATA,,\n" + info + "WHEEL,,\n" + info + "RECORD,,\n",
		}.Zip()
		file := p[0] + "-" + p[1] + "-py3-none-any.whl"
		served[file] = wheel
		served[p[0]] = fmt.Appendf(nil, `<!DOCTYPE html><a href="%s/%s#sha256=%x">%s</a>`, filesURL, url.QueryEscape(file), sha256.Sum256(wheel), file)
	}
	serve := func(w http.ResponseWriter, r *http.Request) {
		content := served[path.Base(r.URL.Path)]
		if content == nil {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(content)
	}
	return w.https(host, serve), w.https(fixture.Must(url.Parse(filesURL)).Host, serve)
}

func TestPinnedPythonClientsInstallALockFromAnotherMirror(t *testing.T) {
	t.Parallel()
	const (
		project   = "[project]\nname = 'project'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['greet']\n[tool.poetry]\npackage-mode = false\n"
		source    = "[[tool.poetry.source]]\nname = 'other'\nurl = 'https://other.example/simple'\n"
		greet     = " python -c 'import greet, torch'"
		poetry    = "poetry install; poetry run" + greet
		uvInstall = "; .venv/bin/python -c 'import greet, torch'"
	)
	for name, c := range map[string]struct{ project, makeLock, lock, install string }{
		"uv sync --frozen":           {project, "uv lock", "--lock uv.lock", "uv sync --frozen" + uvInstall},
		"uv sync --frozen unlocked":  {project, "uv lock", "", "uv sync --frozen" + uvInstall},
		"uv sync --locked":           {project, "uv lock", "--lock uv.lock", "uv sync --locked" + uvInstall},
		"poetry":                     {project, "poetry lock", "--lock poetry.lock", poetry},
		"poetry with another source": {project + source, "poetry lock", "--lock poetry.lock", poetry},
		"pip without its variables": {project, `printf 'greet==1.0\ntorch==2.5.0\n' >pins`, "--lock pins",
			`env -i HOME="$HOME" PATH="$PATH" PIP_CERT="$PIP_CERT" python3 -m pip install -q --target . -r pins; python3 -c 'import greet, torch'`},
	} {
		t.Run(name, func(t *testing.T) {
			needProgram(t, "uv")
			needProgram(t, "poetry")
			w := hostWorld(t)
			otherIndex, otherFiles := w.pythonIndex("other.example", "https://other-files.example/old")
			w.pythonIndex("repo.example", "https://files.example/packages/ab")
			w.env = append(w.env, "PIP_INDEX_URL="+repo+"/simple")
			w.write("pyproject.toml", c.project)
			w.write("poetry.toml", "[virtualenvs.options]\nno-pip = true\n[keyring]\nenabled = false\n")
			w.expectInstall("--registry pypi=https://other.example/simple,other-files.example", c.makeLock)
			before := len(otherIndex.Seen()) + len(otherFiles.Seen())

			w.expectInstall("--registry pypi "+c.lock, c.install, "hello from greet 1.0", "hello from torch 2.5.0+cpu", "keeps files on files.example")
			want.Equal(t, len(otherIndex.Seen())+len(otherFiles.Seen()), before)
		})
	}
}

func TestPinnedMavenKeepsTheRegistryAndGetsAnyKindOfFile(t *testing.T) {
	needProgram(t, "mvn")
	w := hostWorld(t)
	pom := func(group, artifact, version, more string) string {
		return fmt.Sprintf("<project><modelVersion>4.0.0</modelVersion><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>%s</project>",
			group, artifact, version, more)
	}
	const settings = "<groupId>example</groupId><artifactId>settings</artifactId><version>1</version><type>properties</type>"
	origin := w.https("repo.example", func(w http.ResponseWriter, r *http.Request) {
		switch path.Base(r.URL.Path) {
		case "tool-1.pom":
			fmt.Fprint(w, pom("example", "tool", "1", "<dependencies><dependency>"+settings+"</dependency></dependencies>"))
		case "settings-1.pom":
			fmt.Fprint(w, pom("example", "settings", "1", ""))
		case "tool-1.jar", "settings-1.properties", "plexus-utils-1.1.jar":
			_, _ = w.Write(fixture.Files{"empty": ""}.Zip())
		default:
			http.NotFound(w, r)
		}
	})
	// An extension is resolved with no plugin, so the registry needs nothing that the test did not make.
	w.write("pom.xml", pom("example", "project", "1",
		"<packaging>pom</packaging><build><extensions><extension><groupId>example</groupId><artifactId>tool</artifactId><version>1</version></extension></extensions></build>"))
	w.expectInstall("--registry maven="+repo+"/maven", `mvn -B validate; ls "$HOME"/.m2/repository/example/settings/1`, "BUILD SUCCESS", "settings-1.properties")
	want.Has(t, fmt.Sprint(origin.Lines()), "GET /maven/example/settings/1/settings-1.properties")
}

func TestPinnedContainerdPullsThroughAMirror(t *testing.T) {
	needProgram(t, "containerd")
	w := hostWorld(t)
	server := startServer(t, "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: 'ADDRESS'}\n", "docker-registry", "serve")
	image := fixture.Must(random.Image(1024, 2))
	want.NoError(t, remote.Write(fixture.Must(name.ParseReference(server.Host+"/library/app:1")), image))
	origin := w.https("repo.example", behindTLS(server))
	w.write("hosts/upstream.example/hosts.toml", "[host.'"+repo+"']\ncapabilities = ['pull', 'resolve']\n")
	w.write("containerd.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n")
	w.expectInstall("--registry oci="+repo, `export CONTAINERD_ADDRESS=$HOME/socket
		containerd -c containerd.toml --root "$HOME/root" --state "$HOME/state" -a "$CONTAINERD_ADDRESS" 2>log &
		until [ -S "$CONTAINERD_ADDRESS" ]; do kill -0 $! || { cat log; exit 1; }; sleep 0.1; done
		ctr content fetch --hosts-dir hosts upstream.example/library/app:1 >/dev/null; ctr content ls -q`,
		fixture.Must(image.Digest()).String(), fixture.Must(fixture.Must(image.Layers())[1].Digest()).String())
	want.Has(t, string(w.records(audit.KindHTTP)[0].Input), `"query":{"ns":`)
	want.Lacks(t, fmt.Sprint(origin.Lines()), "ns=")
}

func TestPinnedGoFetchesItsToolchainUnderALock(t *testing.T) {
	needProgram(t, "go")
	w := hostWorld(t)
	const module = "golang.org/toolchain"
	version := "v0.0.1-go1.99.0.linux-" + runtime.GOARCH
	files := fixture.Files{}
	for _, program := range []string{"bin/go", "bin/gofmt", "pkg/tool/compile", "lib/none"} {
		files[module+"@"+version+"/"+program] = "#!/bin/sh\necho hello from the toolchain\n"
	}
	var names []string
	for file := range files {
		names = append(names, file)
	}
	hash := fixture.Must(dirhash.Hash1(names, func(file string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(files[file])), nil }))
	signer, verifier, err := note.GenerateKey(bytes.NewReader(make([]byte, 32)), "sum.golang.org")
	want.NoError(t, err)
	sums := sumdb.NewServer(sumdb.NewTestServer(signer, func(string, string) ([]byte, error) { return fmt.Appendln(nil, module, version, hash), nil }))
	proxy := http.NewServeMux()
	proxy.HandleFunc("/sumdb/sum.golang.org/supported", fixture.OK)
	proxy.Handle("/sumdb/sum.golang.org/", http.StripPrefix("/sumdb/sum.golang.org", sums))
	proxy.Handle("/"+module+"/@v/"+version+".zip", http.RedirectHandler("https://files.example/blob?signature=1", http.StatusFound))
	w.https("repo.example", proxy.ServeHTTP)
	w.https("files.example", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(files.Zip()) })
	w.env = append(w.env, "GOPROXY="+repo)
	w.write("go.mod", "module project\n\ngo 1.99.0\n")
	w.write("go.sum", "code.example/greet v1.0.0 h1:AA=\n")
	w.expectInstall("--registry go --lock go.sum", "env -u GOPROXY GOTOOLCHAIN=auto GOSUMDB="+verifier+" go version", "hello from the toolchain", "keeps files on files.example")
}

func TestPinnedRootKeepsTheRegistryInARealGuest(t *testing.T) {
	w := guestWorld(t)
	w.registry()
	id := w.serve("--user nobody " + pypiFlags).create("{}")
	// sudo leaves root this little of the environment.
	const script = `env -i HOME=/root PATH="$PATH" python3 -m pip install -q --target /tmp/lib greet; python3 /tmp/lib/greet.py; cat /etc/pip.conf`
	w.expect(w.postern("sandbox", "exec", "--user", "root", id, "--", "sh", "-ec", script), 0, "hello from the wheel", "break-system-packages")
}
