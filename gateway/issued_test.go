package gateway_test

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"postern/audit"
	"postern/gateway/credential"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	handed  = "handed-out-0123456789"
	theirs  = "someone-elses-0123456789"
	foreign = "holds a credential other than token"
	lfsType = "application/vnd.git-lfs+json"
)

// logged returns all that the operator is given, once there are so many results.
func (w *world) logged(results int) string {
	w.records(audit.KindResult, results)
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Sprint(string(fixture.Must(json.Marshal(w.log.records))), w.log.bodies, w.notices)
}

func redirects(w http.ResponseWriter, r *http.Request) {
	to := r.FormValue("to") + r.Header.Get("Referer")
	switch r.URL.Path {
	case "/file":
		to = "/blob?token=" + handed
	case "/archive":
		to = "https://b.example/zip?token=" + handed
	case "/base64":
		to = string(fixture.Must(base64.RawURLEncoding.DecodeString(to)))
	case "/twice":
		to = fixture.Must(url.QueryUnescape(to))
	case "/stored":
		w.Header().Set("Location", "/blob?token="+theirs)
		fmt.Fprintf(w, `{"token": %q, "href": "/blob?token=%s"}`, theirs, theirs)
		return
	}
	if to != "" {
		http.Redirect(w, r, to, http.StatusFound)
	}
}

func TestAKeyInAHostsOwnRedirectPassesThereAlone(t *testing.T) {
	w := newWorld(t)
	w.config.Capture = patterns("a.example")
	origin := w.https("a.example", redirects)
	w.https("b.example", fixture.OK)
	w.bind("a.example", func(s *credential.Spec) { s.Hosts = patterns("a.example", "b.example") })
	w.start(allowAll + `deny contains "x" if input.query.x`)
	w.expect(w.get("https://a.example/blob?token="+handed), 403, foreign)
	w.expect(w.get("https://a.example/file"), 302, handed)
	w.expect(w.get("https://a.example/blob?token="+handed), 200)
	want.Has(t, fmt.Sprint(origin.Last()), handed)
	w.expect(w.post("https://a.example/blob?token="+handed, "{}"), 403, foreign)
	for _, other := range []string{"a.example/other?token=" + handed, "b.example/blob?token=" + handed, "a.example/blob?token=" + handed + "&token=" + theirs} {
		w.expect(w.get("https://"+other), 403, foreign)
	}
	w.expect(w.get("https://a.example/archive"), 302)
	w.expect(w.get("https://b.example/zip?token="+handed), 200)
	want.Lacks(t, w.logged(4), handed)
}

func TestAKeyThatTheGuestMadeAHostRepeatStaysForeign(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", redirects)
	w.https("other.example", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://a.example/blob?token="+theirs, http.StatusFound)
	})
	w.bind("a.example", nil)
	w.start(allowAll)
	link := "/blob?token=" + theirs
	escaped := url.QueryEscape(strings.Replace(link, "some", "%73ome", 1))
	for _, got := range []answer{
		w.get("https://a.example/open?to=" + url.QueryEscape(link)),
		w.get("https://a.example/open?to=" + escaped),
		w.get("https://a.example/twice?to=" + url.QueryEscape(escaped)),
		w.get("https://a.example/base64?to=" + base64.RawURLEncoding.EncodeToString([]byte(link))),
		w.get("https://a.example/back", "Referer", link),
		w.do("POST", "https://a.example/open", "to="+url.QueryEscape(link), "Content-Type", "application/x-www-form-urlencoded"),
		w.get("https://a.example/stored"),
		w.get("https://other.example/"),
	} {
		want.Has(t, got.header.Get("Location"), "/blob?token=")
	}
	w.expect(w.get("https://a.example"+link), 403, foreign)
	w.expect(w.get("https://a.example/v2/x", "Authorization", "Bearer "+theirs), 403, foreign)
}

// lfs answers as an LFS server that repeats the object's name without a check.
func lfs(contentType string, header func(*http.Request) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var batch struct{ Objects []struct{ OID string } }
		if json.NewDecoder(r.Body).Decode(&batch) != nil {
			return
		}
		w.Header().Set("Content-Type", contentType)
		var out io.Writer = w
		if r.Header.Get("Accept-Encoding") == "gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer packed.Close()
			out = packed
		}
		fmt.Fprintf(out, `{"objects": [{"actions": {"upload": {"href": "https://a.example/lfs/%s", "header": {"authorization": %q}}}}]}`, batch.Objects[0].OID, header(r))
	}
}

const batchURL = "https://a.example/acme/site.git/info/lfs/objects/batch"

func batchOf(oid string) string { return `{"objects": [{"oid": "` + oid + `"}]}` }

func TestAnLFSAnswersKeysPassForItsObjects(t *testing.T) {
	w := newWorld(t)
	w.config.Capture = patterns("a.example")
	origin := w.https("a.example", lfs(lfsType, func(*http.Request) string { return "RemoteAuth " + handed }))
	w.bind("a.example", nil)
	w.start(allowAll)
	auth := []string{"Authorization", "RemoteAuth " + handed}
	w.expect(w.post("https://a.example/issues", batchOf("1")), 200, handed)
	w.expect(w.do("PUT", "https://a.example/lfs/1", "", auth...), 403, foreign)
	w.records(audit.KindResult, 1)
	w.log.bodies = nil

	w.expect(w.post(batchURL, batchOf("1")), 200, handed)
	w.expect(w.post(batchURL, batchOf("2"), "Accept-Encoding", "gzip"), 200)
	for oid, status := range map[string]int{"1": 200, "2": 200, "3": 403} {
		w.expect(w.do("PUT", "https://a.example/lfs/"+oid, "", auth...), status)
	}
	want.Equal(t, origin.Last().Header.Get("Authorization"), auth[1])
	want.Lacks(t, w.logged(5), handed)

	w.expect(w.post(batchURL, batchOf(`4?token=\u0073`+theirs[1:])), 200, theirs)
	w.expect(w.get("https://a.example/lfs/4?token="+theirs), 403, foreign)
	w.expect(w.post(batchURL, batchOf("5")+strings.Repeat(" ", 200<<10)), 200, handed)
	w.expect(w.get("https://a.example/lfs/5", auth...), 403, foreign)
}

func TestAnAnswerOfAnotherTypeIsNoLFSAnswer(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", lfs("application/json", func(*http.Request) string { return "Bearer " + theirs }))
	w.bind("a.example", nil)
	w.start(allowAll)
	w.expect(w.post(batchURL, batchOf("1")), 200, theirs)
	w.expect(w.get("https://a.example/lfs/1", "Authorization", "Bearer "+theirs), 403, foreign)
}

func TestALoginThatAnLFSServerHandsBackWorksMasked(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", lfs(lfsType, func(r *http.Request) string { return r.Header.Get("Authorization") }))
	w.bind("a.example", nil)
	w.start(allowAll)
	for _, login := range []func(string) string{
		func(key string) string { return "Bearer " + key },
		func(key string) string { return basic("a:" + key) },
		func(key string) string { return basic("ab:" + key) },
		func(key string) string { return basic("abc:" + key) },
	} {
		got := w.post(batchURL, batchOf("1"), "Authorization", login(w.placeholder()))
		_, echo, _ := strings.Cut(strings.TrimRight(got.body, `"}]`), `"authorization": "`)
		want.Has(t, echo, "****")
		w.expect(w.get("https://a.example/lfs/1", "Authorization", echo), 200)
		want.Equal(t, origin.Last().Header.Get("Authorization"), login(secret))
	}
	w.expect(w.get("https://a.example/lfs/1", "Authorization", "Bearer "+theirs+",****"), 403, foreign)
}

func ociRegistry(realm string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && r.Header.Get("Authorization") == basic("ci:"+secret):
			fmt.Fprintf(w, `{"token": %q}`, handed)
		case r.URL.Path == "/token" || r.URL.Path == "/raw":
			fmt.Fprintf(w, `{"token": %q}`, theirs)
		case r.Header.Get("Authorization") != "Bearer "+handed:
			w.Header().Set("WWW-Authenticate", `Bearer realm="`+realm+`",scope="`+r.URL.Path+`"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

func TestARegistrysTokenPassesAndIsNotOverwritten(t *testing.T) {
	for name, change := range map[string]func(*credential.Spec){
		"placeholder": nil,
		"basic":       func(s *credential.Spec) { s.Basic = &credential.Basic{Username: "ci"} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.config.Capture = patterns("a.example")
			origin := w.https("a.example", ociRegistry("https://a.example/token"))
			w.bind("a.example", change)
			w.start(allowAll + "withhold contains `token` if input.path == `/v2/withheld`")
			bearer := []string{"Authorization", "Bearer " + handed}
			w.expect(w.get("https://a.example/v2/"), 401)
			w.expect(w.get("https://a.example/token?service=a&scope=b", "Authorization", basic("ci:"+w.placeholder())), 200, handed)
			w.expect(w.get("https://a.example/v2/app/manifests/1", bearer...), 200)
			want.Lacks(t, w.logged(3), handed)
			w.get("https://a.example/api/user", bearer...)
			if change != nil {
				w.expect(w.get("https://a.example/v2/withheld", bearer...), 401)
			}
			want.Equal(t, strings.Count(fmt.Sprint(origin.Seen()), handed), 1)
		})
	}
}

func TestATokenCountsOnlyFromTheRegistrysGuardedService(t *testing.T) {
	for realm, ask := range map[string]func(*world) answer{
		"https://open.example/token": func(w *world) answer { return w.get("https://open.example/token") },
		"https://a.example/token": func(w *world) answer {
			w.get(`https://a.example/v2/x",realm="/raw`)
			w.get("https://a.example/raw")
			w.get("https://a.example/token?login=me&pin=1")
			return w.do("POST", "https://a.example/token", "username=me&password=mine")
		},
	} {
		w := newWorld(t)
		w.https("a.example", ociRegistry(realm))
		w.https("open.example", ociRegistry(realm))
		w.bind("a.example", nil)
		w.start(allowAll)
		w.expect(w.get("https://a.example/v2/"), 401)
		w.expect(ask(w), 200, theirs)
		w.expect(w.get("https://a.example/v2/x", "Authorization", "Bearer "+theirs), 403, foreign)
	}
}

// A guest that can store a redirect could otherwise test guesses at the secret, a letter at a time.
func TestWhetherAHandedKeyPassesTellsNothingOfTheSecret(t *testing.T) {
	guesses := map[string]string{"/right": secret[:8], "/wrong": secret[:7] + "z"}
	w := newWorld(t)
	w.https("a.example", func(w http.ResponseWriter, r *http.Request) {
		if guess, ok := guesses[r.URL.Path]; ok {
			http.Redirect(w, r, "/blob?token="+guess, http.StatusFound)
		}
	})
	w.bind("a.example", nil)
	w.start(allowAll)
	for path, guess := range guesses {
		w.expect(w.get("https://a.example/blob?token="+guess), 403, foreign)
		w.expect(w.get("https://a.example"+path, "Authorization", "Bearer "+w.placeholder()), 302)
		w.expect(w.get("https://a.example/blob?token="+guess), 200)
	}
}
