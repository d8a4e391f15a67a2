package policy_test

import (
	"testing"

	"postern/policy"
	"postern/test/want"
)

func TestOnlyRegoTestsMayGiveTheModelLibraryJSON(t *testing.T) {
	sources := policy.Sources{Modules: []string{`package postern.http
import data.postern.lib.model

allow if model.anthropic("https://model.example")
`, `package checks
import data.postern.http.allow

call(body) := {"origin": "https://model.example", "method": "POST", "path": "/v1/messages", "json": body}

test_inference if allow with input as call({"model": "m"})

test_search if not allow with input as call({"model": "m", "tools": [{"type": "web_search_20250305"}]})
`}}
	report, err := policy.Test(t.Context(), sources)
	want.NoError(t, err)
	want.Equal(t, len(report.Tests), 2)
	for _, test := range report.Tests {
		want.Equal(t, test.Outcome, "pass")
	}

	p, err := policy.Load(t.Context(), sources)
	want.NoError(t, err)
	in := &policy.Input{Origin: "https://model.example", Method: "POST", Path: "/v1/messages", JSON: []byte(`{"model":"m"}`)}
	decision, err := p.Decide(t.Context(), policy.HTTP, in)
	want.NoError(t, err)
	want.Equal(t, decision.Allow, false)
}
