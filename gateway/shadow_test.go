package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAShadowIsRecordedWhereItDiffersAndChangesNothing(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", repeatBody)
	w.config.Shadow = load(t, policy.Sources{}, denyDrop+`
		ask contains "it deletes" if input.method == "DELETE"
		alert contains "odd" if input.path == "/odd"
		mark contains "seen" if input.path == "/seen"
		deny contains "seen before" if { "seen" in input.sandbox.marks; input.path == "/after" }
		deny contains "no mutations" if { input.path == "/graphql"; "mutation" in input.graphql.operations }`)
	w.start(allowAll + `deny contains "no" if input.path == "/old"`)
	for i, c := range []struct {
		method, path, body string
		status             int
		shadow             *audit.Shadow
	}{
		{"POST", "/", `{"action": "keep"}`, 200, nil},
		{"POST", "/", `{"action": "drop"}`, 200, &audit.Shadow{Verdict: audit.Deny, Reasons: []string{"no dropping"}}},
		{"GET", "/old", "", 403, &audit.Shadow{Verdict: audit.Allow}},
		{"DELETE", "/", "", 200, &audit.Shadow{Verdict: audit.Allow, Asks: []string{"it deletes"}}},
		{"GET", "/odd", "", 200, &audit.Shadow{Verdict: audit.Allow, Alerts: []string{"odd"}}},
		{"GET", "/after", "", 200, nil},
		{"GET", "/seen", "", 200, &audit.Shadow{Verdict: audit.Allow, Marks: []string{"seen"}}},
		{"GET", "/after", "", 200, &audit.Shadow{Verdict: audit.Deny, Reasons: []string{"seen before"}}},
		{"GET", "/graphql?query=mutation%7Ba%7D", "", 200, &audit.Shadow{Verdict: audit.Deny, Reasons: []string{"no mutations"}}},
	} {
		w.expect(w.do(c.method, "https://a.example"+c.path, c.body, "Content-Type", "application/json"), c.status, c.body)
		if c.shadow != nil {
			c.shadow.Policy = w.config.Shadow.Digest()
		}
		want.Equal(t, w.records(audit.KindHTTP, i+1)[i].Shadow, c.shadow)
	}
	want.Equal(t, len(w.alerts())+len(w.State().Marks)+len(w.Requests()), 0)

	w.expect(w.post("https://a.example/", "not JSON"), 200, "not JSON")
	want.Has(t, w.records(audit.KindHTTP, 10)[9].Shadow.Reasons[0], "as JSON")
	streamed := fixture.Must(http.NewRequest(http.MethodPost, "https://a.example/", strings.NewReader("{}")))
	streamed.ContentLength = -1
	w.expect(w.send(streamed), 200)
	want.Has(t, w.records(audit.KindHTTP, 11)[10].Shadow.Error, "no declared length")
}

func TestAShadowSeesWhatThePolicyDidNotKeepOfAMessageAndSeesDNS(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.config.Shadow = load(t, policy.Sources{}, allowAll+`deny contains "too big" if input.json.size > 5`, "package postern.dns\ndeny contains `no names`")
	socket := w.start(denyDrop).socket("wss://a.example/")
	fixture.Must(w.say(socket, `{"size": 6}`))
	want.Equal(t, w.records(audit.KindHTTP, 2)[1].Shadow.Reasons, []string{"too big"})
	want.Equal(t, w.records(audit.KindDNS, 1)[0].Shadow.Reasons, []string{"no names"})
}

func TestAShadowSaysThatItCannotSeeMessages(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.config.Shadow = load(t, policy.Sources{}, denyDrop)
	fixture.Must(w.say(w.start(allowAll).socket("wss://a.example/"), `{"action": "drop"}`))
	want.Has(t, w.records(audit.KindHTTP, 1)[0].Shadow.Error, "messages")
}
