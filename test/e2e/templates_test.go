//go:build linux

package e2e

import (
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const otherKey = "e2b_ffffffffffffffffffffffffffffffffffffffff"

// withSDK runs a script of testdata with the stock E2B SDK.
func (w *world) withSDK(script string, args ...string) result {
	python := fixture.Must(filepath.Abs("../sdk/.venv/bin/python"))
	if _, err := os.Stat(python); err != nil {
		w.t.Skip("the SDK is not installed: run `make sdks`")
	}
	cmd := exec.Command(python, append([]string{fixture.Must(filepath.Abs("testdata/" + script))}, args...)...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return finish(cmd)
}

// startBuild returns the answer to a build's steps, and the call that asks for its status.
func (s *server) startBuild(name, recipe string) (answer, status string) {
	s.t.Helper()
	registered := s.expect(`POST /v3/templates {"name": "`+name+`"}`, 202)
	path := "/templates/" + field(registered, "templateID") + "/builds/" + field(registered, "buildID")
	return s.ask("POST /v2" + path + " " + recipe), "GET " + path + "/status"
}

// build returns the last status of a build.
func (s *server) build(name, recipe string) (status string) {
	s.t.Helper()
	answer, ask := s.startBuild(name, recipe)
	want.Has(s.t, answer, "status 202")
	fixture.Eventually(s.t, "the end of the build", func() bool {
		status = s.ask(ask)
		return field(status, "status") != "building"
	})
	return status
}

func TestATemplateIsBuiltUnderOneProfileAndRunsUnderAnother(t *testing.T) {
	w := guestWorld(t)
	mirror, task := w.https("mirror.example", fixture.OK), w.https("task.example", fixture.OK)
	w.write("tool.sh", "echo $GREETING $(id -un)")
	w.write("site/page", "served")
	w.write("build.rego", "package postern.http\nallow if { input.host == `mirror.example`; input.sandbox.phase == `setup` }")
	w.write("serve.yaml", "allow: [task.example]\nbuild_profile: builder\nprofiles:\n  builder: {policy: build.rego, service: 'mirror.example:443="+mirror.Addr.String()+"'}")
	s := w.serve("--config serve.yaml")
	got := w.withSDK("templates.py", "dockerfile")
	w.expect(got, 0, "tester /srv/site hello root ok served", "another CA\n", "\nroot\n", "after a pause: tester served", "  served\n",
		"failed: step 1: RUN cat page; curl -sf other.example: exit status 22, after the gateway refused it")
	roots := append(regexp.MustCompile(`roots: (\d+) (\d+)`).FindStringSubmatch(got.stdout), "", "none", "")
	want.Equal(t, roots[1], roots[2])
	want.Equal(t, len(mirror.Seen()), 2)
	want.Equal(t, len(task.Seen()), 1)
	failed := append(regexp.MustCompile(`--sandbox ([\w-]+)`).FindStringSubmatch(got.stdout), "", "none")[1]
	w.expect(w.postern("audit", "show", "--sandbox", failed), 0, "deny", "other.example")
	started := 0
	for _, r := range w.records(audit.KindStart) {
		if strings.HasPrefix(r.Template, "site:") {
			started++
		}
	}
	want.Equal(t, started, 1)

	s.stop()
	s = w.serve("--config serve.yaml")
	w.expect(w.withSDK("templates.py", "restart"), 0, "changed")
	s.stop()
	w.expect(w.postern("audit", "verify"), 0)
}

// smallRegistry serves a busybox image as REGISTRY/team/small:1, and counts the manifests that are pulled.
func (w *world) smallRegistry() (origin *fixture.Origin, pulls *atomic.Int64) {
	pulls = new(atomic.Int64)
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	origin = fixture.NewOrigin(w.t, nil, handler.ServeHTTP)
	w.https("registry.example", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/manifests/") {
			pulls.Add(1)
		}
		handler.ServeHTTP(w, r)
	})
	files := []string{"bin/busybox", busybox(w.t), "etc/passwd", "root:x:0:0::/root:/bin/sh\n"}
	for applet := range strings.FieldsSeq("sh id sleep cat ls stat wget mktemp chmod rm") {
		files = append(files, "bin/"+applet, "-> /bin/busybox")
	}
	small := container(v1.Config{Env: []string{"PATH=/bin", "GREETING=hello"}}, layer(files...))
	foreign := fixture.Must(mutate.Append(empty.Image, mutate.Addendum{Layer: layer("a", ""), URLs: []string{"https://other.example/layer"}}))
	for path, image := range map[string]v1.Image{"/team/small:1": small, "/teammate/small:1": small, "/team/foreign:1": foreign} {
		want.NoError(w.t, remote.Write(fixture.Must(name.ParseReference(origin.Addr.String()+path)), image))
	}
	return origin, pulls
}

func TestATemplateComesFromAListedRegistryAndBelongsToOneKey(t *testing.T) {
	w := guestWorld(t)
	internal, pulls := w.smallRegistry()
	w.env = append(w.env, "OTHER="+otherKey)
	w.write("serve.yaml", "keys: {other: {from: 'env:OTHER', profiles: [base]}}")
	s := w.serve("--config serve.yaml --max-templates 3 --image-registry registry.example/team --image-registry " + internal.Addr.String())
	other := s.as(otherKey)
	const recipe = `{"fromImage": "registry.example/team/small:1", "steps": [{"type": "RUN", "args": ["echo $GREETING from $(id -un) in $PWD; printf '\\033[2J'"]}]}`
	first := s.build("small", recipe)
	want.Has(t, first, `"status":"ready"`, "hello from user in /home/user", "goes on without: bash sudo")
	want.Lacks(t, first, `\u001b`)
	want.Has(t, s.build("small", recipe), `"status":"ready"`, "cached: the image", "cached: step 1")
	want.Equal(t, pulls.Load(), 1)

	id := field(first, "templateID")
	fromFirst, changes := `POST /sandboxes {"templateID": "small:`+field(first, "buildID")+`"}`, w.audit+"/../serve/local/built/*/builds/"+field(first, "buildID")+"/changes.ext4"
	flip(t, changes)
	s.expect(fromFirst, 409, "changes.ext4 has another digest", "build it again")
	want.Lacks(t, s.build("small", recipe), "cached: step 1", `"status":"error"`)
	for _, call := range []string{"GET /templates/aliases/small", "GET /v2/templates/" + id, "GET /templates/" + id + "/tags", "GET /templates/" + id + "/files/0123abcd",
		"GET /templates/" + id + "/builds/" + field(first, "buildID") + "/status", "DELETE /templates/" + id, `POST /templates/tags {"target": "small", "tags": ["mine"]}`} {
		other.expect(call, 404)
	}
	other.expect("GET /v2/templates", 200, "[]")
	other.expect(`POST /sandboxes {"templateID": "`+id+`"}`, 403)
	answer, _ := other.startBuild("child", `{"fromTemplate": "`+id+`"}`)
	want.Has(t, answer, "status 404")
	want.Lacks(t, other.build("small", recipe), "cached")
	want.Equal(t, pulls.Load(), 2)

	link := field(s.expect("GET /templates/"+id+"/files/0123abcd", 201, `"present":false`), "url")
	upload := "PUT " + strings.ReplaceAll(strings.TrimPrefix(link, s.URL), `\u0026`, "&")
	s.expect(strings.Replace(upload, "key=default", "key=other", 1), 403)
	s.expect(strings.Replace(upload, "0123abcd", "0123abce", 1), 403)
	s.as("").expect(upload, 200)
	s.expect("GET /templates/"+id+"/files/0123abcd", 201, `"present":true`)
	other.expect("GET /templates/small/files/0123abcd", 201, `"present":false`)

	seen := len(internal.Seen())
	answer, _ = s.startBuild("bad", `{"fromImage": "registry.example/teammate/small:1"}`)
	want.Has(t, answer, "status 403", "--image-registry registry.example/teammate/small")
	want.Has(t, s.build("bad", `{"fromImage": "registry.example/team/foreign:1"}`), `"step":"base"`, "outside the registry")
	want.Has(t, s.build("bad", `{"fromImage": "`+internal.Addr.String()+`/team/small:1"}`), `"status":"error"`, "is an internal address")
	want.Equal(t, len(internal.Seen()), seen)
	want.Has(t, s.build("bad", `{"fromTemplate": "small", "startCmd": "exit 3", "readyCmd": "false"}`), `"step":"finalize"`, "exit status 3")
	dotted := `{"fromTemplate": "small", "steps": [{"type": "USER", "args": ["j.doe"]}, {"type": "RUN", "args": ["echo as $(id -un)"]}, {"type": "USER", "args": ["../x"]}]}`
	want.Has(t, s.build("bad", dotted), "as j.doe", `"step":"3"`, "cannot name a user")
	s.expect(`POST /sandboxes {"templateID": "bad"}`, 404, "does not exist")
	s.expect(`POST /v3/templates {"name": "base"}`, 400)
	s.expect(`POST /v3/templates {"name": "third"}`, 202)
	s.expect(`POST /v3/templates {"name": "fourth"}`, 507, "--max-templates")
	s.expect("DELETE /sandboxes/"+s.create(`{"profile": "small"}`), 204)
}

func TestABuildStopsAtItsLimits(t *testing.T) {
	w := guestWorld(t)
	w.smallRegistry()
	const from = `{"fromImage": "registry.example/team/small:1", "steps": [{"type": "RUN", "args": ["sleep 1000"]}]}`
	s := w.serve("--image-registry registry.example --template-disk 1M")
	want.Has(t, s.build("large", from), `"status":"error"`, "--template-disk")
	s.stop()
	s = w.serve("--image-registry registry.example --build-timeout 2s")
	want.Has(t, s.build("slow", from), `"status":"error"`, "--build-timeout is 2s")
	s.stop()
	s = w.serve("--image-registry registry.example")
	_, status := s.startBuild("stopped", from)
	s.stop()
	w.serve("").expect(status, 200, `"status":"error"`)
}

func TestAnImageIsBuiltFromADockerfile(t *testing.T) {
	w, _ := imageWorld(t)
	w.smallRegistry()
	origin := w.http("mirror.example", fixture.OK)
	w.write("app/Dockerfile", "\ufeffARG TAG=2\r\nFROM registry.example/team/small:$TAG\r\n"+`ARG WHO=nobody
ENV GREETING="$GREETING, $WHO"
USER app
WORKDIR /srv
COPY --chown=app src/ *.txt ./
COPY <<END /etc/note
for $WHO
END
RUN <<END
wget -qO fetched mirror.example
END
CMD ["sh"]`)
	w.write("app/.dockerignore", "**/*.key\n")
	w.write("app/src/deep/main", "code")
	w.write("app/src/token.key", secret)
	w.write("app/a.txt", "text")
	build := func(flags string) result {
		args := strings.Fields("image build --name app --build-arg TAG=1 --build-arg WHO=you --secret TOKEN@api.example app " + flags)
		return w.postern(append(append(args, w.machine...), w.network...)...)
	}
	w.expect(build(""), 125, "line 11: RUN", "exit status 1, after the gateway refused it", "--allow mirror.example")
	want.Equal(t, len(origin.Seen()), 0)
	w.expect(build("--allow mirror.example"), 0, "cached: line 7", "CMD is ignored", "the image is ready")
	w.expect(w.run("--image app", `echo $GREETING/$WHO $(id -un) $PWD * $(stat -c %U deep/main /etc/note) $(cat fetched /etc/note)`), 0,
		"hello, you/ app /srv a.txt deep fetched app root ok for you")
	again := build("")
	w.expect(again, 0, "cached: line 11")
	want.Lacks(t, again.stderr, "the steps run in")
	leaked := build("--build-arg WHO=" + secret)
	w.expect(leaked, 125, "a --build-arg holds the secret")
	want.Lacks(t, leaked.stderr, secret)
	w.write("app/.dockerignore", "")
	w.expect(build(""), 125, "src/token.key", "holds the secret")
}
