package learn_test

import (
	"encoding/json"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/auditlog/learn"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/socketlog"
	"postern/test/want"
)

func request(method, origin, path string) json.RawMessage {
	return fixture.Must(json.Marshal(policy.Input{Method: method, Origin: origin, Path: path, Segments: strings.Split(path, "/")[1:]}))
}

func TestALearnedPolicyAllowsOnlyWhatIsLikeTheAllowedTraffic(t *testing.T) {
	const origin = "https://a.example"
	const breakout = "/x\"\n}\nallow if {\ntrue #"
	learner := learn.New()
	for _, r := range []audit.Record{
		{Decision: audit.Allow, Input: request("GET", origin, "/docs/1")},
		{Decision: audit.Allow, Input: request("POST", origin, "/notes/1")},
		{Decision: audit.Allow, Input: request("PUT", origin, breakout)},
		{Decision: audit.Deny, Input: request("GET", origin, "/admin"), Reasons: []string{"no\nallow := true"}},
	} {
		r.Kind = audit.KindHTTP
		want.NoError(t, learner.Add(&r))
	}
	learned := fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{fixture.File(t, "p.rego", learner.Result().HTTP)}}))
	for _, c := range []struct {
		method, origin, path string
		isAllowed            bool
	}{
		{"GET", origin, "/docs/2", true},
		{"POST", origin, "/notes/1", true},
		{"PUT", origin, breakout, true},
		{"POST", origin, "/notes/2", false},
		{"DELETE", origin, "/docs/1", false},
		{"GET", origin, "/admin", false},
		{"GET", "https://b.example", "/docs/1", false},
	} {
		decision := fixture.Must(learned.DecideRecorded(t.Context(), policy.HTTP, request(c.method, c.origin, c.path)))
		if decision.Allow != c.isAllowed {
			t.Errorf("%+v is wrong", c)
		}
	}
}

func TestASocketAndItsMessagesGiveOneRule(t *testing.T) {
	learner := learn.New()
	for r, err := range audit.Read(socketlog.Write(t)) {
		want.NoError(t, err)
		want.NoError(t, learner.Add(&r))
	}
	result := learner.Result()
	want.Equal(t, strings.Count(result.HTTP, "allow if"), 1)
	want.Equal(t, result.Refused, []string{"WebSocket message to https://api.example/v1/responses: "})
}
