package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAnotherMirrorsClientIsPointedToTheRegistry(t *testing.T) {
	const (
		other = "https://other.example"
		wheel = "/greet-1.0-py3-none-any.whl"
	)
	w, packages := newWorld(t), fixture.NewRegistry(repo, "https://files.example")
	origin := w.https("repo.example", packages.ServeHTTP)
	mirror := w.https("other.example", fixture.OK)
	locks := []string{fixture.File(t, "a", packages.Projects["package-lock.json"]), fixture.File(t, "b", packages.Projects["requirements.txt"])}
	w.withRegistries(locks, "npm="+repo+fixture.NPMPath, "pypi="+repo+fixture.PyPIPath+",files.example")

	for _, c := range [][3]string{
		{"yarn/1", other + "/any/@acme/tool/-/tool-1.0.0.tgz", repo + fixture.NPMPath + "/@acme/tool/-/tool-1.0.0.tgz"},
		{"uv/1", other + wheel, "https://files.example/packages/ab" + wheel},
		{"uv/1", "https://files.example/old" + wheel, "https://files.example/packages/ab" + wheel},
		{"poetry/2", other + "/any/simple/Greet/", repo + fixture.PyPIPath + "/greet/"},
	} {
		got := w.get(c[1], "User-Agent", c[0])
		w.expect(got, 307)
		want.Equal(t, got.header.Get("Location"), c[2])
	}
	w.expect(w.get(other+"/pypi/greet/1.0/json", "User-Agent", "poetry/2"), 200, `"url":"https://files.example/packages/ab`+wheel)

	before := origin.Lines()
	w.expect(w.get(other+"/unlisted/-/unlisted-1.0.0.tgz", "User-Agent", "yarn/1"), 403, "does not list")
	w.expect(w.get(other+"/unlisted-1.0.tar.gz", "User-Agent", "uv/1"), 403, "does not list")
	w.expect(w.get(other+"/pypi/unlisted/1.0/json", "User-Agent", "poetry/2"), 403, "does not list")
	w.expect(w.get(other+wheel+"?note", "User-Agent", "uv/1"), 403)
	w.expect(w.get(other+"/simple/greet/", "User-Agent", "pip/25"), 403)
	w.expect(w.get(other+wheel, "User-Agent", "curl/8"), 403)
	w.expect(w.do("PUT", other+wheel, "", "User-Agent", "uv/1"), 403)
	want.Equal(t, origin.Lines(), before)
	want.Equal(t, mirror.Lines(), nil)
}

func TestARuleAboutAnotherMirrorHolds(t *testing.T) {
	w := newWorld(t)
	w.https("allowed.example", fixture.OK)
	w.withGate("npm=" + repo)
	const rules = "package postern.http\nallow if input.host == \"allowed.example\"\ndeny contains \"no\" if input.host == \"denied.example\"\n"
	w.config.Policy = load(t, policy.Sources{Paths: []string{fixture.File(t, "rules.rego", rules)}, Registries: w.config.Registries.Origins()})
	w.start()
	for host, status := range map[string]int{"allowed.example": 200, "denied.example": 403, "other.example": 307} {
		w.expect(w.get("https://"+host+"/a/-/a-1.0.0.tgz", "User-Agent", "yarn/1"), status)
	}
}

func TestPoetrySeesOnlyWhatIsOldEnough(t *testing.T) {
	w := newWorld(t)
	w.https("repo.example", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"files": [{"url": "/a-1.0.zip", "upload-time": "2020-01-01T00:00:00Z"}, {"url": "/a-2.0.zip", "upload-time": "2024-01-01T00:00:00Z"}]}`)
	})
	w.withGate("pypi=" + repo)
	want.NoError(t, w.config.Registries.LimitAge(0, time.Date(2022, 1, 1, 0, 0, 0, 0, time.UTC), nil))
	w.start()
	page := w.get("https://other.example/simple/a/", "User-Agent", "poetry/2", "Accept", "application/vnd.pypi.simple.v1+json")
	w.expect(page, 200, repo+"/a-1.0.zip")
	want.Lacks(t, page.body, "a-2.0")
	w.expect(w.get("https://other.example/pypi/a/2.0/json", "User-Agent", "poetry/2"), 403)
}

func TestOnlyTheHostThatTheIndexItselfNamesIsTaken(t *testing.T) {
	const planted = "https://publisher.example/a-1.0.zip"
	for _, page := range []string{
		`<a href="https://files.example/a-1.0.zip" data-yanked="href='` + planted + `'">a</a> <a rel="download" href="` + planted + `">a</a>
			<a href="http://plain.example/a-1.0.zip">a</a>`,
		`{"files": [{"url": "https://files.example/a-1.0.zip", "yanked": "href='` + planted + `'", "more": {"url": "` + planted + `"}}]}`,
	} {
		for spec, status := range map[string]int{"pypi": 200, "pypi,listed.example": 403, "pypi=" + repo: 403} {
			w := newWorld(t)
			w.https("repo.example", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })
			files, publisher := w.https("files.example", fixture.OK), w.https("publisher.example", fixture.OK)
			t.Setenv("PIP_INDEX_URL", repo)
			w.withRegistries(nil, spec)
			w.expect(w.get(repo+"/simple/a/"), 200)
			w.expect(w.get(planted), 403)
			w.expect(w.get("http://plain.example/a-1.0.zip"), 403)
			w.expect(w.get("https://files.example/a-1.0.zip", "X-Note", "psst"), status)
			w.expect(w.get("https://files.example/a-2.0.zip"), 403)
			w.expect(w.do("PUT", "https://files.example/a-1.0.zip", ""), 403)
			want.Equal(t, len(files.Seen()) == 1, status == 200)
			want.Equal(t, strings.Contains(fmt.Sprint(files.Seen()), "psst"), false)
			want.Equal(t, publisher.Lines(), nil)
		}
	}
}
