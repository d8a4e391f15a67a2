package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"postern/gateway/credential"
	"postern/test/fixture"
	"postern/test/want"
)

const formType = "application/x-www-form-urlencoded"

func (w *world) unswappedNotices(key string) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, line := range w.notices {
		if strings.Contains(line, "unswapped") && strings.Contains(line, key) {
			n++
		}
	}
	return n
}

func TestAKeyIsSwappedAtItsPlaceInThePathAlone(t *testing.T) {
	w := newWorld(t)
	w.config.Capture = patterns("a.example")
	origin := w.https("a.example", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/old"):
			http.Redirect(w, r, "new", http.StatusFound)
		case strings.HasSuffix(r.URL.Path, "/broken"):
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, r.RequestURI)
		}
	})
	w.bind("a.example", func(s *credential.Spec) {
		s.PlaceholderPrefix = "123456:"
		s.PlaceholderPaths = []string{"/bot<key>", "/hooks/*/<key>.json"}
	})
	w.start(allowAll + "withhold contains `token` if endswith(input.path, `/withheld`)")
	key, mask := w.placeholder(), strings.Repeat("*", len(secret))
	for path, arrives := range map[string]string{
		"/bot" + key + "/getMe":                  "/bot" + mask + "/getMe",
		"/bot" + url.QueryEscape(key) + "/a%20b": "/bot" + mask + "/a%20b",
		"/bot" + key + "/say/bot" + key:          "/bot" + mask + "/say/bot" + key,
		"/hooks/a/" + key + ".json":              "/hooks/a/" + mask + ".json",
		"/hooks/a%2Fb/" + key + ".json":          "/hooks/a%2Fb/" + key + ".json",
		"/notes/bot" + key:                       "/notes/bot" + key,
		"/bot" + key + "/withheld":               "/bot" + key + "/withheld",
	} {
		want.Equal(t, w.get("https://a.example"+path).body, arrives)
	}
	moved := w.get("https://a.example/bot" + key + "/old").header.Get("Location")
	want.Equal(t, moved, "/bot"+mask+"/new")
	w.expect(w.get("https://a.example"+moved), 200)
	want.Has(t, fmt.Sprint(origin.Last()), "/bot"+secret+"/new")
	broken := w.get("https://a.example/bot" + key + "/broken")
	w.expect(broken, 502)
	for _, path := range []string{"/bot" + theirs, "/BOT" + theirs, "//bot" + theirs, "/bot" + key + "x"} {
		w.expect(w.get("https://a.example"+path+"/getMe"), 403, "the path "+foreign)
	}
	want.Lacks(t, w.logged(10)+broken.body, secret)
	want.Equal(t, w.unswappedNotices("placeholder_paths"), 1)
}

func TestAKeyIsSwappedInItsFieldAlone(t *testing.T) {
	w := newWorld(t)
	w.config.Capture = patterns("a.example")
	echo := func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(fixture.Must(io.ReadAll(r.Body))) }
	w.https("a.example", echo)
	w.http1("b.example", echo)
	w.bind("a.example", func(s *credential.Spec) {
		s.Hosts = patterns("a.example", "b.example")
		s.PlaceholderFields = []string{"token", "auth.key"}
	})
	w.start(allowAll + `deny contains "x" if {input.path == "/judged"; input.json.x}`)
	fill := strings.NewReplacer("KEY", w.placeholder(), "SECRET", strings.Repeat("*", len(secret))).Replace
	for _, c := range []struct{ contentType, sent, arrives string }{
		{formType, "text=KEY&token=KEY&token=KEY", "text=KEY&token=SECRET&token=KEY"},
		{formType, "text=a;token=KEY", ""},
		{formType, "token=KEY+more", ""},
		{formType, `{"text":"&token=KEY&"}`, "%7B%22text%22%3A%22&token=SECRET&%22%7D"},
		{"text/plain", "token=KEY", ""},
		{"application/json", `{"text": "KEY", "auth": {"key": "Bearer KEY"}}`, `{"text": "KEY", "auth": {"key": "Bearer SECRET"}}`},
		{"application/json", `{"a": "&text=", "token": "KEY"}`, `{"a": "\u0026text=", "token": "SECRET"}`},
		{"application/json", `{"note": {"token": "KEY"}, "auth.key": "KEY", "token": ["KEY"]}`, ""},
		{formType, "token=KEY&text=" + strings.Repeat("a", 1<<20), ""},
	} {
		if c.arrives == "" {
			c.arrives = c.sent
		}
		targets := []string{"a.example", "b.example"}
		if c.contentType == "application/json" {
			targets = append(targets, "a.example/judged")
		}
		for _, target := range targets {
			if got := w.do("POST", "https://"+target, fill(c.sent), "Content-Type", c.contentType); got.body != fill(c.arrives) {
				t.Errorf("%.80s arrives as %.200s", c.sent, got.body)
			}
		}
	}
	want.Lacks(t, w.logged(21), secret)
}

func TestAKeyAfterASemicolonInTheQueryIsNotFilled(t *testing.T) {
	for env, arrives := range map[string]string{"TOKEN": "text=a;key=", "": "text=a;key=&key=" + strings.Repeat("*", len(secret))} {
		w := newWorld(t)
		w.https("a.example", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) })
		w.bind("a.example", func(s *credential.Spec) { s.Env, s.Query = env, "key" })
		want.Equal(t, w.start(allowAll).get("https://a.example/?text=a;key=*").body, arrives)
	}
}

func TestAKeyIsSwappedAtItsPlaceInAMessageAlone(t *testing.T) {
	for _, rules := range []string{allowAll, denyDrop} {
		w, host := newWorld(t), &listener{}
		w.http1("a.example", host.serve)
		w.bind("a.example", func(s *credential.Spec) { s.PlaceholderMessages = []string{"d.token", "PASS <key>"} })
		w.start(rules)
		socket, key := w.socket("wss://a.example/"), w.placeholder()
		echo, err := w.say(socket, `{"d":{"tok`, `en":"`+key[:9], key[9:]+`"}}`)
		want.NoError(t, err)
		want.Lacks(t, echo, secret)
		want.Equal(t, w.unswappedNotices(""), 0)
		others := []string{`{"d":{"text":"` + key + `"}}`, `{"token":"` + key + `"}`}
		for _, message := range others {
			_, err = w.say(socket, message)
			want.NoError(t, err)
		}
		want.Equal(t, host.messages(), append([]string{`{"d":{"token":"` + secret + `"}}`}, others...))
		want.Equal(t, w.unswappedNotices("placeholder_messages"), 1)
		if rules == allowAll {
			fixture.Must(w.say(socket, "SAY PASS "+key))
			fixture.Must(w.say(socket, "PASS "+key+"\r\n"))
			want.Equal(t, host.messages()[3:], []string{"SAY PASS " + key, "PASS " + secret + "\r\n"})
		}
		want.Lacks(t, w.logged(0), secret)
	}
}

func TestAnUnswappedPlaceholderGivesOneNoticeForItsKindOfPlace(t *testing.T) {
	w, host := newWorld(t), &listener{}
	w.http1("a.example", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/socket" {
			host.serve(w, r)
		}
		_, _ = io.Copy(io.Discard, r.Body)
	})
	w.bind("a.example", nil)
	w.start(allowAll)
	key := w.placeholder()
	w.expect(w.post("https://a.example/chat", `"I ran env: `+key+`"`, "Authorization", "Bearer "+key), 200)
	want.Equal(t, w.unswappedNotices(""), 0)
	for range 2 {
		w.expect(w.get("https://a.example/bot"+key+"/getMe?k="+key, "X-Login", key), 200)
		w.expect(w.do("POST", "https://a.example/", "token="+key, "Content-Type", formType), 200)
		fixture.Must(w.say(w.socket("wss://a.example/socket"), key[:20], key[20:]))
	}
	for _, name := range []string{"`placeholder_paths", "`query", "`placeholder_headers", "`placeholder_fields", "`placeholder_messages"} {
		want.Equal(t, w.unswappedNotices(name), 1)
	}
	want.Equal(t, w.alerts(), nil)
}

func TestAShapedPlaceholderIsSwappedAndStraysButIsNoFinding(t *testing.T) {
	for _, key := range []string{"ghp_" + strings.Repeat("Q7", 18), "AIza" + strings.Repeat("Q", 35), "765432:" + strings.Repeat("Q", 35), "eyJhbGci.eyJzdWIi.Q7Q7"} {
		w := newWorld(t)
		origin := w.https("a.example", fixture.OK)
		w.https("b.example", fixture.OK)
		w.bind("a.example", func(s *credential.Spec) { s.From = "file:" + fixture.File(t, "key", key) })
		w.start(allowAll + `deny contains "a secret" if count(input.findings) > 0`)
		body := string(fixture.Must(json.Marshal([]any{w.placeholder(), []byte(w.placeholder())})))
		w.expect(w.post("https://a.example/", body, "Authorization", basic("me:"+w.placeholder())), 200)
		want.Equal(t, origin.Last().Header.Get("Authorization"), basic("me:"+key))
		w.expect(w.get("https://b.example/?q="+url.QueryEscape(w.placeholder())), 200)
		want.Equal(t, w.alerts(), []string{"placeholder"})
		w.expect(w.post("https://a.example/", `"ghp_`+strings.Repeat("Z", 36)+`"`), 403, "a secret")
	}
}

func TestAnEscapedSlashMovesNoKeyInThePath(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", fixture.OK)
	w.bind("a.example", func(s *credential.Spec) { s.PlaceholderPaths = []string{"/bot<key>", "/hooks/*/key/<key>"} })
	w.start(allowAll + "deny contains `no deletion` if regex.match(`^/bot[^/]+/delete$`, input.path)")
	key := w.placeholder()
	w.expect(w.get("https://a.example/bot"+key+"/files/a%2Fb"), 200)
	want.Has(t, fmt.Sprint(origin.Last()), "/bot"+secret+"/files/a")
	w.expect(w.get("https://a.example/bot"+key+"/delete"), 403, "no deletion")
	w.expect(w.get("https://a.example/bot"+key+"%2Fx/delete"), 403, foreign)
	w.expect(w.get("https://a.example/hooks/a%2Fb/key/"+theirs), 403, foreign)
	w.expect(w.get("https://a.example/hooks/a%2Fkey%2F"+key+"/notes/x"), 200)
	want.Lacks(t, fmt.Sprint(origin.Last()), secret)
}

func TestAnEchoOfAKeyInJSONIsMaskedAsTheGatewayEscapedIt(t *testing.T) {
	for _, key := range []string{"real;s3cr3t-0123456789", "real&<s3cr3t-0123456789"} {
		w := newWorld(t)
		w.https("a.example", func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(fixture.Must(io.ReadAll(r.Body))) })
		w.bind("a.example", func(s *credential.Spec) {
			s.From = "file:" + fixture.File(t, "key", key)
			s.PlaceholderFields = []string{"token"}
		})
		echo := w.start(allowAll).post("https://a.example/", `{"text":"hi","token":"`+w.placeholder()+`"}`).body
		want.Has(t, echo, `{"text":"hi","token":"****`)
		want.Lacks(t, echo, "s3cr3t")
	}
}
