package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"postern/gateway/registry"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const repo = "https://repo.example"

// withGate sets up registries, and a policy that allows only them.
func (w *world) withGate(spec string) {
	w.config.Registries = fixture.Must(registry.Open([]registry.Spec{fixture.Must(registry.ParseSpec(spec))}, nil))
	w.config.Policy = load(w.t, policy.Sources{Registries: w.config.Registries.Origins()})
}

// withRegistries also allows the registry's host outright, which must widen nothing.
func (w *world) withRegistries(locks []string, specs ...string) *world {
	var parsed []registry.Spec
	for _, spec := range specs {
		parsed = append(parsed, fixture.Must(registry.ParseSpec(spec)))
	}
	w.config.Registries = fixture.Must(registry.Open(parsed, locks))
	w.config.Policy = load(w.t, policy.Sources{Registries: w.config.Registries.Origins(), Allow: patterns("repo.example")})
	return w.start()
}

func TestARegistryTakesOnlyItsProtocolsOwnReads(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	for kind, paths := range map[string][2]string{
		"npm":   {"greet @acme%2ftool @acme/tool/-/tool-1.0.0.tgz greet/1.0.0", "-/v1/search -/whoami greet/-/other-1.0.0.tgz greet/note %67reet greet%2f1.0.0"},
		"pypi":  {"greet/ Greet_Ing", "greet/note ../admin"},
		"go":    {"a.example/!big/@v/list a.example/m/@v/v1.0.0.zip a.example/m/@latest", "a.example/m/@v/ a.example/m/@v/note.zip sumdb/evil.example/latest"},
		"cargo": {"config.json gr/ee/greet 3/l/log", "gr/ee/ gr/ee/other api/v1/crates"},
		"maven": {"org/a/b/1.0/b-1.0.jar org/a/b/1.0/b-1.0.pom.sha1 org/a/b/maven-metadata.xml " +
			"org/a/b/1.0/b-1.0.properties org/a/b/1.0/b-1.0-linux.tar.xz.asc.sha1 org/a/b/1.0/b-1.0.so .meta/prefixes.txt", "org/a/b/ org/a/b/1.0/b-1.0.1.jar .meta/note org/a/b/1.0/note.txt"},
		"apt": {"dists/stable/InRelease dists/stable/main/binary-amd64/Packages.xz pool/main/g/g++/g%2b%2b_1.0-1_amd64.deb", "pool/main/ dists/stable/note"},
		"oci": {"v2/ v2/a/b/manifests/latest v2/a/blobs/" + digest, "v2/_catalog v2/a/tags/list v2/a/blobs/uploads/"},
	} {
		t.Run(kind, func(t *testing.T) {
			const base = repo + "/artifactory/api/x/remote/"
			w := newWorld(t)
			origin := w.https("repo.example", fixture.OK)
			w.withRegistries(nil, kind+"="+base)
			reads := strings.Fields(paths[0])
			for _, path := range append(strings.Fields(paths[1]), "", "https://evil.example/"+reads[0], "http:%2f%2fevil.example", reads[0]+"?url=x") {
				w.expect(w.get(base+path), 403)
			}
			for _, method := range strings.Fields("PUT POST DELETE PATCH MKCOL PROPFIND MOVE OPTIONS") {
				w.expect(w.do(method, base+reads[0], ""), 403)
			}
			w.expect(w.do("GET", base+reads[0], "a body"), 403)
			w.expect(w.get(repo+"/artifactory/api/system/"+reads[0]), 403)
			w.expect(w.get("http"+base[len("https"):]+reads[0]), 403)
			want.Equal(t, origin.Lines(), nil)
			for _, path := range reads {
				w.expect(w.get(base+path, "X-Note", "psst", "User-Agent", "psst", "Accept", "psst/x, application/json", "Cookie", "psst", "If-None-Match", "psst"), 200)
				want.Lacks(t, fmt.Sprint(origin.Last().Header), "psst")
				want.Equal(t, origin.Last().Header.Get("Accept"), "application/json")
			}
		})
	}
}

func TestASecondHostServesOnlyWhatWasNamed(t *testing.T) {
	const wheel, index = "https://files.example/packages/ab/greet-1.0-py3-none-any.whl", repo + fixture.PyPIPath
	packages := fixture.NewRegistry(repo, "https://files.example")
	start := func(spec string) *world {
		w := newWorld(t)
		w.https("files.example", packages.ServeHTTP)
		w.https("repo.example", packages.ServeHTTP)
		return w.withRegistries(nil, spec)
	}
	w := start("pypi=" + index)
	w.expect(w.get(index+"/greet/"), 200)
	w.expect(w.get(wheel), 403, "--registry pypi="+index+",files.example")

	w = start("pypi=" + index + ",files.example")
	w.expect(w.get(wheel), 403, "has named")
	w.expect(w.get(index+"/greet/"), 200)
	w.expect(w.get(wheel), 200)
	w.expect(w.get(wheel+"?note"), 403)
	w.expect(w.get(strings.Replace(wheel, "/ab/", "/cd/", 1)), 403)
}

func TestAnOCIPullFollowsItsTokenServiceAndRedirect(t *testing.T) {
	w, blob := newWorld(t), repo+"/v2/app/blobs/sha256:"+strings.Repeat("a", 64)
	w.https("repo.example", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://second.example/token",service="repo"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, "https://second.example/blob?sig=a%2Fb", http.StatusTemporaryRedirect)
	})
	w.https("second.example", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"token": "issued"}`) })
	w.withRegistries(nil, "oci="+repo+",second.example")
	w.expect(w.get(blob, "Authorization", "Bearer their-own"), 401)
	w.expect(w.get("https://second.example/token?service=repo&scope=repository:app:pull,push"), 403)
	w.expect(w.get("https://second.example/token?service=repo&scope=repository:app:pull"), 200)
	w.expect(w.get(blob, "Authorization", "Bearer issued"), 307)
	w.expect(w.get("https://second.example/blob?sig=a%2Fb"), 200)
	w.expect(w.get("https://second.example/blob?sig=other"), 403)
}

func TestALockNarrowsNamesVersionsAndBytes(t *testing.T) {
	const base = repo + fixture.NPMPath
	w, packages := newWorld(t), fixture.NewRegistry(repo, repo)
	origin := w.https("repo.example", packages.ServeHTTP)
	w.withRegistries([]string{fixture.File(t, "package-lock.json", packages.Projects["package-lock.json"])}, "npm="+base)
	w.expect(w.get(base+"/unlisted"), 403, "does not list unlisted")
	w.expect(w.get(base+"/greet/-/greet-1.0.0-hello.tgz"), 403, "does not list")
	want.Equal(t, origin.Lines(), nil)
	w.expect(w.get(base+"/greet"), 200)
	w.expect(w.get(base+"/greet/-/greet-1.0.0.tgz"), 200)
	want.Equal(t, w.alerts(), nil)

	packages.Put(fixture.NPMPath+"/greet/-/greet-1.0.0.tgz", make([]byte, 1<<20))
	got := w.get(base+"/greet/-/greet-1.0.0.tgz", "Range", "bytes=0-9")
	want.Error(t, got.err)
	want.Equal(t, len(got.body) < 1<<20, true)
	want.Equal(t, w.alerts(), []string{"lock"})
}

func TestContainerdsNamespaceIsTakenAndDoesNotTravelOn(t *testing.T) {
	w := newWorld(t)
	origin := w.https("repo.example", fixture.OK)
	w.withRegistries(nil, "oci="+repo, "npm="+repo+"/npm")
	for _, refused := range []string{"/v2/a/manifests/1?ns=a.example&note", "/v2/a/manifests/1?ns=a.example/b", "/v2/_catalog?ns=a.example", "/npm/greet?ns=a.example"} {
		w.expect(w.get(repo+refused), 403)
	}
	w.expect(w.get(repo+"/v2/a/manifests/1?ns=a.example%3A5000"), 200)
	want.Equal(t, origin.Lines(), []string{"GET /v2/a/manifests/1"})
}
