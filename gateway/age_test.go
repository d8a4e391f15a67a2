package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"postern/audit"
	"postern/gateway/credential"
	"postern/gateway/registry"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	agedRepo  = "https://repo.example"
	agedNPM   = agedRepo + fixture.NPMPath + "/aged"
	agedPage  = agedRepo + fixture.PyPIPath + "/aged/"
	agedGo    = agedRepo + fixture.GoPath + "/code.example/aged/"
	agedCargo = agedRepo + fixture.CargoPath
	agedWeek  = 7 * 24 * time.Hour

	agedOld, agedUndated, agedNew = "1.0.0", "1.1.0", "1.2.0"
	agedOldDate                   = "2020-02-03T04:05:06Z"
)

func agedWheel(version string) string {
	return "https://files.example/packages/ab/aged-" + version + "-py3-none-any.whl"
}

func agedTarball(version string) string { return agedNPM + "/-/aged-" + version + ".tgz" }

// An agedWorld has registries with an old version, one with no date, and yesterday's.
type agedWorld struct {
	*world
	packages *fixture.DatedRegistry
	origin   *fixture.Origin
	// instead answers for a path. It may be changed before the start.
	instead map[string]http.HandlerFunc
}

func newAgedWorld(t testing.TB, minAge time.Duration, locks ...string) *agedWorld {
	w := &agedWorld{world: newWorld(t), instead: map[string]http.HandlerFunc{}}
	w.packages = fixture.NewDatedRegistry(agedRepo, "https://files.example",
		fixture.Release{Version: agedOld, Published: fixture.Must(time.Parse(time.RFC3339, agedOldDate))},
		fixture.Release{Version: agedUndated},
		fixture.Release{Version: agedNew, Published: time.Now().Add(-24 * time.Hour)})
	serve := func(out http.ResponseWriter, r *http.Request) {
		if handler := w.instead[r.URL.Path]; handler != nil {
			handler(out, r)
			return
		}
		w.packages.ServeHTTP(out, r)
	}
	w.origin = w.https("repo.example", serve)
	w.http1("files.example", serve)
	var specs []registry.Spec
	for kind, path := range map[string]string{"npm": fixture.NPMPath, "pypi": fixture.PyPIPath, "go": fixture.GoPath, "cargo": fixture.CargoPath} {
		specs = append(specs, fixture.Must(registry.ParseSpec(kind+"="+agedRepo+path+",files.example")))
	}
	gate := fixture.Must(registry.Open(specs, locks))
	want.NoError(t, gate.LimitAge(minAge, time.Time{}, nil))
	w.config.Registries = fixture.Must(gate.Narrow(nil))
	return w
}

func (w *agedWorld) noticed() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.notices, "\n")
}

func TestNewerVersionsLeaveEveryFormOfMetadata(t *testing.T) {
	for name, c := range map[string]struct{ url, accept string }{
		"full packument":        {agedNPM, "application/json"},
		"abbreviated packument": {agedNPM, "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8, */*"},
		"npm's latest":          {agedNPM + "/latest", "*/*"},
		"simple JSON":           {agedPage, "application/vnd.pypi.simple.v1+json, text/html; q=0.01"},
		"simple HTML":           {agedPage, "text/html"},
		"Go's list":             {agedGo + "@v/list", "*/*"},
		"Go's latest":           {agedGo + "@latest", "*/*"},
		"Cargo's index":         {agedCargo + "/ag/ed/aged", "text/plain"},
	} {
		t.Run(name, func(t *testing.T) {
			unlimited := newAgedWorld(t, 0)
			want.Has(t, unlimited.start().get(c.url, "Accept", c.accept).body, agedNew)
			want.Equal(t, len(unlimited.origin.Lines()), 1)

			w := newAgedWorld(t, agedWeek).start()
			for _, header := range [][]string{
				nil, {"Range", "bytes=20-"}, {"If-None-Match", `"1"`}, {"If-Modified-Since", time.Now().UTC().Format(http.TimeFormat)}, {"Accept-Encoding", "br, gzip"},
			} {
				got := w.get(c.url, append(header, "Accept", c.accept)...)
				w.expect(got, 200, agedOld)
				want.Lacks(t, got.body, agedNew, agedUndated)
				want.Equal(t, json.Valid([]byte(got.body)), got.body[0] == '{')
				want.Equal(t, got.body[0] == '<', c.accept == "text/html")
				want.Equal(t, got.header.Get("Cache-Control")+got.header.Get("ETag")+got.header.Get("Last-Modified"), "no-store")
			}
			head := w.do("HEAD", c.url, "")
			w.expect(head, 200)
			want.Equal(t, head.header.Get("ETag"), "")
		})
	}
}

func TestOnlyOldVersionsCanBeFetched(t *testing.T) {
	for name, c := range map[string]struct{ first, url string }{
		"tarball":           {"", agedTarball("VERSION")},
		"npm's one version": {"", agedNPM + "/VERSION"},
		"wheel":             {agedPage, agedWheel("VERSION")},
		"wheel's metadata":  {agedPage, agedWheel("VERSION") + ".metadata"},
		"Go's zip":          {"", agedGo + "@v/vVERSION.zip"},
		"Go's mod":          {"", agedGo + "@v/vVERSION.mod"},
		"Go's info":         {"", agedGo + "@v/vVERSION.info"},
		"crate":             {agedCargo + "/config.json", agedRepo + "/crates/aged/VERSION/download"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newAgedWorld(t, agedWeek).start()
			if c.first != "" {
				w.expect(w.get(c.first), 200)
			}
			at := func(version string) string { return strings.Replace(c.url, "VERSION", version, 1) }
			w.expect(w.get(at(agedNew)), 403, agedNew+" is too new", "--min-age")
			w.expect(w.get(at(agedNew), "Range", "bytes=0-9"), 403, "too new")
			w.expect(w.get(at(agedUndated)), 403, "gives no date", agedUndated)
			w.expect(w.get(at(agedOld)), 200)
		})
	}
}

func TestGoGetsNoNewCommitByItsBranchAndStillFindsModules(t *testing.T) {
	w := newAgedWorld(t, agedWeek)
	w.packages.Files[fixture.GoPath+"/code.example/aged/@v/stable.info"] = `{"Version": "v1.0.0", "Time": "` + agedOldDate + `"}`
	w.start()
	w.expect(w.get(agedGo+"@v/main.info"), 403, "too new")
	w.expect(w.get(agedGo+"@v/stable.info"), 200, agedOld)
	w.expect(w.get(agedGo+"sub/@v/v1.0.0.info"), 404)
	w.expect(w.get(agedGo+"sub/@v/list"), 404)
}

func TestAPackageWithNothingToShowSaysWhy(t *testing.T) {
	w := newAgedWorld(t, agedWeek)
	w.packages.Files[fixture.NPMPath+"/aged"] = `{"versions": {"1.0.0": {}}}`
	w.packages.Files[fixture.NPMPath+"/fresh"] = `{"versions": {"1.0.0": {}}, "time": {"1.0.0": "2999-01-01T00:00:00Z"}}`
	w.packages.Files[fixture.NPMPath+"/fresh/latest"] = `{"version": "1.0.0"}`
	w.start()
	w.expect(w.get(agedNPM), 403, "gives no dates for aged")
	w.expect(w.get(agedRepo+fixture.NPMPath+"/fresh"), 404, "no version that is old enough")
	w.expect(w.get(agedRepo+fixture.NPMPath+"/fresh/latest"), 404, "early enough")
	w.expect(w.get(agedPage), 200)
	want.Has(t, w.noticed(), "gives no dates for aged", "fresh has no version", `hidden: the first is "aged-1.1.0`)
}

func TestAnIndexWithOnlyHTMLIsDatedByItsJSONAPIWhichTheGuestCannotRead(t *testing.T) {
	const api, moved = "/repository/pypi/pypi/aged/json", "/repository/pypi/pypi/Aged/json"
	w := newAgedWorld(t, agedWeek)
	clear(w.packages.Alternatives)
	w.packages.Files[moved] = w.packages.Files[api]
	w.instead[api] = http.RedirectHandler(moved, http.StatusMovedPermanently).ServeHTTP
	w.start()
	got := w.get(agedPage, "Accept", "application/vnd.pypi.simple.v1+json, text/html")
	w.expect(got, 200, agedOld)
	want.Lacks(t, got.body, agedNew)
	w.expect(w.get(agedRepo+api), 403)
	w.expect(w.get(agedRepo+moved), 403)
}

func TestALookupIsJudgedRecordedAndGivenCredentialsLikeTheGuestsOwn(t *testing.T) {
	w := newAgedWorld(t, agedWeek)
	w.bind("repo.example", func(*credential.Spec) {})
	w.start()
	var group sync.WaitGroup
	for range 5 {
		group.Go(func() { w.expect(w.get(agedTarball(agedOld), "Authorization", "Bearer "+w.placeholder()), 200) })
	}
	group.Wait()
	want.Equal(t, len(w.origin.Lines()), 6)
	first := w.records(audit.KindHTTP, 6)[0]
	want.Equal(t, first.Credentials, []string{"token"})
	want.Has(t, string(fixture.Must(json.Marshal(first))), `/npm/aged"`)

	denied := newAgedWorld(t, agedWeek)
	denied.start("package postern.http\ndeny contains \"only downloads\" if input.headers[\"user-agent\"] == [\"postern-date-lookup\"]")
	denied.expect(denied.get(agedTarball(agedOld)), 403, "could not be learned", "only downloads")
	want.Equal(t, len(denied.dials()), 0)

	internal := newAgedWorld(t, agedWeek)
	internal.resolver.Set("repo.example", "10.0.0.7")
	internal.start().expect(internal.get(agedTarball(agedOld)), 403, "could not be learned", "internal")
	want.Equal(t, len(internal.dials()), 0)
}

func TestMetadataThatCannotBeTrustedPassesNothing(t *testing.T) {
	say := func(status int, body string, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if header != nil {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}
	}
	const whole = `{"versions": {"1.0.0": {}}, "time": {"1.0.0": "` + agedOldDate + `"}}`
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		status  int
	}{
		"whole":            {say(200, whole), 200},
		"cut":              {say(200, whole[:40]), 502},
		"broken off":       {say(200, whole, "Content-Length", "999"), 502},
		"two documents":    {say(200, whole+whole), 502},
		"partial":          {say(206, whole), 502},
		"not modified":     {say(304, ""), 502},
		"brotli":           {say(200, whole, "Content-Encoding", "br"), 502},
		"failing":          {say(500, ""), 500},
		"a loop":           {say(302, "", "Location", agedNPM), 302},
		"an unlisted host": {say(302, "", "Location", "https://other.example/aged"), 302},
		"another document": {say(302, "", "Location", agedNPM+"/latest"), 302},
	} {
		t.Run(name, func(t *testing.T) {
			w := newAgedWorld(t, agedWeek)
			w.instead[fixture.NPMPath+"/aged"] = c.handler
			w.start()
			if c.status == 200 {
				w.expect(w.get(agedTarball(agedOld)), 200)
			} else {
				w.expect(w.get(agedTarball(agedOld)), 403, "could not be learned")
			}
			w.expect(w.get(agedNPM), c.status)
		})
	}
}

func TestRedirectsKeepTheAgeLimit(t *testing.T) {
	w := newAgedWorld(t, agedWeek)
	for from, to := range map[string]string{fixture.NPMPath + "/aged": "/blob/1", fixture.NPMPath + "/aged/-/aged-1.0.0.tgz": "/blob/2"} {
		w.packages.Files[to] = w.packages.Files[from]
		w.instead[from] = http.RedirectHandler("https://files.example"+to, http.StatusFound).ServeHTTP
	}
	w.start()
	w.expect(w.get(agedTarball(agedOld)), 302)
	w.expect(w.get("https://files.example/blob/2"), 200)
	got := w.get("https://files.example/blob/1")
	w.expect(got, 200, agedOld)
	want.Lacks(t, got.body, agedNew)
}

func TestALockfileCannotPassANewFileOffAsOld(t *testing.T) {
	const files = "https://files.example" + fixture.NPMPath
	entry := func(folder, file string) string {
		return fmt.Sprintf(`"%snode_modules/aged": {"version": "1.0.0", "resolved": %q}`, folder, files+file)
	}
	honest, newer, other := "/aged/-/aged-1.0.0.tgz", "/aged/-/aged-1.2.0.tgz", "/@other/aged/-/aged-1.0.0.tgz"
	npm := fixture.File(t, "package-lock.json", `{"lockfileVersion": 3, "packages": {`+entry("", honest)+","+entry("a/", newer)+","+entry("b/", other)+"}}")
	python := fixture.File(t, "uv.lock", fmt.Sprintf("version = 1\nrequires-python = \">=3.9\"\n[[package]]\nname = \"aged\"\nversion = \"1.0.0\"\nsource = { registry = \"x\" }\nwheels = [{ url = %q }, { url = %q }]\n",
		agedWheel(agedOld), agedWheel(agedNew)))
	w := newAgedWorld(t, agedWeek, npm, python).start()
	w.expect(w.get(files+honest), 200)
	w.expect(w.get(files+newer), 403, "no date")
	w.expect(w.get(files+other), 403, "no date")
	w.expect(w.get(agedWheel(agedOld)), 200)
	w.expect(w.get(agedWheel(agedNew)), 403, "too new")
}

func TestAPolicyReadsTheDateWithoutTheFlags(t *testing.T) {
	w := newAgedWorld(t, 0)
	w.start("package postern.http\ndeny contains concat(\" \", [\"from\", input.registry.published]) if input.registry.published < \"2021\"")
	w.expect(w.get(agedTarball(agedOld)), 403, "from "+agedOldDate)
	w.expect(w.get(agedTarball(agedNew)), 200)
	w.expect(w.get(agedTarball(agedUndated)), 200)
	w.expect(w.get(agedPage), 200, agedOld, agedNew)
	w.expect(w.get(agedWheel(agedOld)), 403, "from "+agedOldDate)
	w.expect(w.get(agedGo+"@v/v1.0.0.zip"), 403, "from "+agedOldDate)

	for _, rule := range []string{`input.registry.name == "other"`, `contains(json.marshal(input), "no such text")`} {
		other := newAgedWorld(t, 0)
		other.start("package postern.http\ndeny contains \"no\" if " + rule)
		other.expect(other.get(agedTarball(agedOld)), 200)
		want.Equal(t, len(other.origin.Lines()), 1)
	}
}

func TestAFailedLookupRefusesOnlyIfAnEnforcedPolicyNeedsIt(t *testing.T) {
	const rule = "package postern.http\ndeny contains \"old\" if input.registry.published < \"2021\""
	enforced, shadowed := newAgedWorld(t, 0), newAgedWorld(t, 0)
	for _, w := range []*agedWorld{enforced, shadowed} {
		w.instead[fixture.NPMPath+"/aged"] = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }
	}
	enforced.start(rule).expect(enforced.get(agedTarball(agedOld)), 403, "could not be learned", "answered 503")

	shadowed.config.Shadow = load(t, policy.Sources{Registries: shadowed.config.Registries.Origins()}, rule)
	shadowed.start().expect(shadowed.get(agedTarball(agedOld)), 200)
	shadowed.expect(shadowed.get(agedGo+"@v/v1.0.0.zip"), 200)
	want.Has(t, string(fixture.Must(json.Marshal(shadowed.records(audit.KindHTTP, 4)))), agedOldDate)
}

func TestALookupThatIsCutOffEndsOnlyItsOwnRequest(t *testing.T) {
	w := newAgedWorld(t, agedWeek)
	w.instead[fixture.NPMPath+"/aged"] = func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "999")
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, "not")
	}
	w.start()
	w.expect(w.get(agedTarball(agedOld)), 403, "broke off")
	w.expect(w.get(agedGo+"@v/v1.0.0.zip"), 200)
}

func TestMetadataCannotLendAnOldDateToAnotherPackagesFile(t *testing.T) {
	const files = "https://files.example"
	for _, c := range []struct {
		name, url string
		status    int
	}{
		{"aged", files + "/aged-1.0.0.tgz", 200},
		{"aged", files + "/aged/-/aged-1.0.0.tgz", 200},
		{"aged", files + "/@other/aged/-/aged-1.0.0.tgz", 403},
		{"aged", agedRepo + fixture.NPMPath + "/@other/aged/-/aged-1.0.0.tgz?x", 403},
		{"aged", agedRepo + fixture.NPMPath + "/@other/1.0.0/latest?x", 403},
		{"@own/aged", files + "/@own/aged/-/@own/aged-1.0.0.tgz", 200},
		{"@own/aged", files + "/download/@Own/aged/1.0.0/abc", 200},
		{"@own/aged", files + "/download/@other/aged/1.0.0/abc", 403},
		{"@own/aged", files + "/download/@own/other/1.0.0/abc", 403},
		{"@own/aged", files + "/aged/-/aged-1.0.0.tgz", 403},
	} {
		t.Run(c.url, func(t *testing.T) {
			w := newAgedWorld(t, agedWeek)
			w.packages.Files[fixture.Must(url.Parse(c.url)).Path] = "content"
			w.packages.Files[fixture.NPMPath+"/"+c.name] = fmt.Sprintf(
				`{"versions": {"1.0.0": {}, "1.2.0": {"tarball": %q}}, "time": {"1.0.0": %q}}`, c.url, agedOldDate)
			w.start()
			w.expect(w.get(agedRepo+fixture.NPMPath+"/"+c.name), 200)
			w.expect(w.get(c.url), c.status)
		})
	}
}

func TestOfTwoDatesForOneNameTheLaterHolds(t *testing.T) {
	const page = fixture.PyPIPath + "/aged/"
	file := func(url, date string) string { return fmt.Sprintf(`{"url": %q, "upload-time": %q}`, url, date) }
	twin := strings.Replace(agedWheel(agedNew), "/ab/", "/cd/", 1)
	w := newAgedWorld(t, agedWeek)
	clear(w.packages.Alternatives)
	w.packages.Files[page] = `{"files": [` + file(agedWheel(agedNew), "2999-01-01T00:00:00Z") + "," +
		file(twin, agedOldDate) + "," + file(agedWheel(agedOld), agedOldDate) + "]}"
	w.start()
	got := w.get(agedPage)
	w.expect(w.get(agedWheel(agedNew)), 403, "too new")
	w.expect(w.get(agedWheel(agedOld)), 200)
	w.expect(got, 200, agedOld)
	want.Lacks(t, got.body, agedNew)
}
