package gateway_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"postern/audit"
	"postern/gateway/credential"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const denyFindings = allowAll + `deny contains sprintf("%s in %s", [found.kind, found.place]) if {
	input.host == "api.test"
	some found in input.findings
}
`

var (
	secretPart = strings.Repeat("Zq7Xw3", 6)
	leakedKey  = "-----BEGIN PRIVATE KEY-----\n" + secretPart + secretPart + "\n-----END PRIVATE KEY-----\n"
	leakedPAT  = "ghp_" + secretPart
)

func gzipText(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	w.Close()
	return out.String()
}

func (w *world) everythingKept() string {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(fixture.Must(json.Marshal(w.log.records))) + strings.Join(w.log.bodies, "\n") + strings.Join(w.notices, "\n")
}

func TestFindingsInEachPlace(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.https("other.test", fixture.OK)
	w.bind("api.test", func(s *credential.Spec) { s.PlaceholderPrefix = "acme_" })
	w.config.Findings = map[string]*regexp.Regexp{"acme_key": regexp.MustCompile(`acme_\w{20}`)}
	w.config.Limits.BodyBytes = 64 << 10
	w.start(denyFindings)
	const api = "https://api.test/"
	w.expect(w.get(api, "Authorization", "Bearer "+w.placeholder()), 200)
	w.expect(w.do("PUT", api, "any \xff text"), 200)
	w.expect(w.do("PUT", api, gzipText("text"), "Content-Encoding", "gzip"), 200)
	w.expect(w.get(api+"a/"+leakedPAT), 403, "github_token in url")
	w.expect(w.get(api+url.PathEscape(leakedKey)), 403)
	w.expect(w.get(api+"?q="+url.QueryEscape(leakedKey)), 403, "private_key in url")
	w.expect(w.get(api, "Cookie", "a="+leakedPAT), 403, "github_token in header")
	w.expect(w.get(api, "X-Login", "Basic "+base64.StdEncoding.EncodeToString([]byte("u:acme_"+secretPart))), 403, "acme_key in header")
	w.expect(w.do("PUT", api, leakedKey+leakedPAT), 403, "github_token in body", "private_key in body")
	w.expect(w.do("PUT", api, gzipText(leakedKey), "Content-Encoding", "gzip"), 403, "private_key in body")
	w.expect(w.do("POST", api+"x/git-upload-pack", "0000"+leakedKey), 403, "private_key in body")
	w.expect(w.do("POST", api+"x/git-receive-pack", "0000"+leakedKey), 403, "private_key in body")

	w.expect(w.do("PUT", api, "text", "Content-Encoding", "compress"), 403, "Content-Encoding cannot be read")
	w.expect(w.do("PUT", api, "text", "Content-Encoding", "gzip"), 403, "not compressed")
	large := strings.Repeat("x", 65<<10)
	for _, body := range []string{large, "file: " + gzipText(large)} {
		want.Has(t, w.do("PUT", api, body).body, "limits.body_size")
	}
	w.expect(w.do("PUT", "https://other.test/", large+leakedKey), 200)
	want.Lacks(t, w.everythingKept(), secretPart[:12])
	want.Has(t, w.everythingKept(), `"findings":[{"kind":"github_token","place":"url"}]`, `"raw_path":"/a/[masked]"`)
}

func TestRulesSeeAFindingsTextAndTheLogDoesNot(t *testing.T) {
	w := newWorld(t)
	var arrived string
	w.https("api.test", func(w http.ResponseWriter, r *http.Request) {
		arrived = r.URL.Path
		fixture.OK(w, r) // A body that the origin does not wait for may never be sent, nor captured.
	})
	w.config.Capture = patterns("api.test")
	w.start(allowAll + `alert contains found.kind if some found in input.findings
deny contains sprintf("no %s", [input.json.text]) if contains(input.json.text, "drop")`)
	w.expect(w.post("https://api.test/"+leakedPAT, `{"text":"`+leakedPAT+`"}`), 200)
	want.Equal(t, arrived, "/"+leakedPAT)
	w.expect(w.post("https://api.test/", `{"text":"`+leakedPAT+`drop"}`), 403)
	w.records(audit.KindResult, 1)
	want.Lacks(t, w.everythingKept(), secretPart[:12])
	want.Equal(t, w.log.bodies[0], `{"text":"[masked]"}`)
}

func TestFindingsInAWebSocket(t *testing.T) {
	w, origin := newWorld(t), new(listener)
	w.http1("api.test", origin.serve)
	w.start(denyFindings)
	w.expect(w.do("GET", "http://api.test/?t="+leakedPAT, "", "Connection", "Upgrade", "Upgrade", "websocket"), 403, "github_token in url")
	socket := w.socket("wss://api.test/")
	want.Equal(t, fixture.Must(w.say(socket, "no JSON")), "no JSON")
	_, err := w.say(socket, leakedKey[:20], leakedKey[20:])
	want.Error(t, err, "private_key in message")
	want.Equal(t, origin.messages(), []string{"no JSON"})
}

func TestAStreamThatWasNotSearchedEndsOnceFindingsMatter(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", drip(nil))
	w.start(allowAll)
	stream := w.open("https://api.test/")
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{}, denyFindings)))
	_, err := stream.ReadByte()
	want.Equal(t, err != nil, true)
	want.Has(t, w.everythingKept(), "send it again")
}

func TestRulesThatReadAllOfTheInputGetNoFactsThatTheyDoNotName(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.start(allowAll + `deny contains "searched" if contains(json.marshal(input), "github_token")`)
	w.expect(w.post("https://api.test/", `{"a":"`+leakedPAT+`"}`), 200)
	w.expect(w.do("POST", "https://api.test/", "a=b&c=d", "Content-Type", "application/x-www-form-urlencoded"), 403, "send JSON")
}

func TestAnApproverSeesAFindingsKindAndNotItsText(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	holds := w.watchHolds()
	w.start(allowAll + `ask contains input.json.text if count(input.findings) > 0`)
	answered := w.begin("POST", "https://api.test/?q="+leakedPAT, `{"text":"see `+leakedPAT+`"}`, "Content-Type", "application/json", "X-Note", "and "+leakedPAT)
	held := <-holds
	shown := string(fixture.Must(json.Marshal(held)))
	want.Has(t, shown, "github_token", "?q=[masked]", "see [masked]", "and [masked]")
	w.Close()
	<-answered
	want.Lacks(t, shown+w.everythingKept(), secretPart[:12])
}
