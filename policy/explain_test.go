package policy

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"postern/test/want"
)

func explained(t *testing.T, rules string) *Policy {
	t.Helper()
	const head = "package postern.http\nimport data.postern.lib.github\nimport data.postern.lib.http\nimport data.postern.lib.model\n"
	p, err := Load(t.Context(), Sources{Modules: []string{head + rules}})
	want.NoError(t, err)
	return p
}

func requestTo(method, host, path string) *Input {
	return &Input{Method: method, Scheme: "https", Host: host, Port: 443, Origin: "https://" + host, Path: path, Segments: strings.Split(path, "/")[1:]}
}

func TestTheClosestRuleAndItsFailedCondition(t *testing.T) {
	push := requestTo("POST", "github.com", "/acme/site.git/git-receive-pack")
	push.Git = &Git{Repo: "acme/site", Operation: "push", Refs: []GitRef{{Name: "refs/heads/agent/x"}, {Name: "refs/heads/main"}}}
	post := requestTo("POST", "a.test", "/x")
	for name, c := range map[string]struct {
		rules string
		in    *Input
		parts []string
		reach reach
	}{
		"inside the library": {
			`allow if github.fetch("acme/site")` + "\n" + `allow if github.push("acme/site", "agent/")`, push,
			[]string{`module1.rego:6, github.push("acme/site", "agent/"), in github.push at <library>/github.rego:`, "needs startswith(ref.name"}, thisHost,
		},
		"a helper that an earlier rule has run": {
			"allow if http.read_only\nallow if { input.host == `a.test`; http.read_only }", post,
			[]string{"module1.rego:6, http.read_only", "needs input.method in"}, thisHost,
		},
		"the host comes after what failed": {
			"allow if { input.method == `POST`; input.host == `b.test` }\nallow if { input.method == `GET`; input.origin == `https://a.test` }", post,
			[]string{"module1.rego:6, which needs input.method == `GET`"}, thisHost,
		},
		"a host that is not spelled out": {"allow if { regex.match(`^a[.]`, input.host); input.path == `/y` }", post, []string{"needs input.path"}, thisHost},
		"a host that is left out":        {"allow if input.host != `a.test`", post, []string{"needs input.host !="}, thisHost},
		"another host":                   {"allow if http.host_in({`*.b.test`})", post, []string{"http.host_in"}, otherHosts},
		"past the library's own checks":  {"allow if model.anthropic(`https://b.test`)", post, []string{"needs input.origin == origin"}, otherHosts},
		"any host":                       {"allow if input.method == `GET`", post, []string{"needs input.method"}, anyHost},
		"an absent value":                {"allow if startswith(input.git.repo, `acme/`)", post, []string{"needs startswith(input.git.repo, `acme/`)"}, anyHost},
		"a negation":                     {"writes if input.method == `POST`\nallow if not writes", post, []string{":6, which needs not writes"}, anyHost},
		"a false value":                  {"allow := input.origin == `https://b.test`", post, []string{"which is false: allow := input.origin"}, otherHosts},
		"else false":                     {"allow if { input.host == `a.test`; input.path == `/y` } else := false", post, []string{"needs input.path"}, thisHost},
	} {
		t.Run(name, func(t *testing.T) {
			p := explained(t, c.rules)
			synctest.Test(t, func(t *testing.T) {
				miss, err := new(Explainer).Miss(t.Context(), p, HTTP, c.in)
				want.NoError(t, err)
				want.Has(t, miss.Closest, c.parts...)
				want.Equal(t, []bool{miss.NamesHost, miss.AnyHost}, []bool{c.reach == thisHost, c.reach == anyHost})
			})
			lines, err := p.Explain(t.Context(), HTTP, c.in)
			want.NoError(t, err)
			want.Equal(t, []bool{lines[0].Closest, lines[0].Held}, []bool{true, false})
		})
	}
}

func TestAnExplanationShowsTheValuesThatFailed(t *testing.T) {
	call := requestTo("POST", "a.test", "/v1/messages")
	call.Model = &Model{API: "anthropic"}
	call.Model.Tools.Provider = []string{"web_search"}
	lines, err := explained(t, "allow if model.anthropic(`https://a.test`)").Explain(t.Context(), HTTP, call)
	want.NoError(t, err)
	want.Has(t, lines[len(lines)-1].Values, "tool:web_search")

	lines, err = explained(t, "allow if { every part in input.segments { part != `v1` } }").Explain(t.Context(), HTTP, call)
	want.NoError(t, err)
	want.Equal(t, lines[len(lines)-1].Values, `part is "v1"`)

	p := explained(t, "allow := input.origin == `https://a.test`")
	for host, held := range map[string]bool{"a.test": true, "b.test": false} {
		lines, err = p.Explain(t.Context(), HTTP, requestTo("GET", host, "/"))
		want.NoError(t, err)
		want.Equal(t, []bool{lines[0].Held, lines[0].False}, []bool{held, !held})
	}
}

func TestExplainingHasAnAllowanceAndAMemory(t *testing.T) {
	p := explained(t, "allow if input.path == `/y`")
	long := explained(t, "allow if { some a in input.segments; some b in input.segments; a != b }")
	synctest.Test(t, func(t *testing.T) {
		var e Explainer
		ask := func(i int) error {
			_, err := e.Miss(t.Context(), p, HTTP, requestTo("GET", fmt.Sprint("h", i, ".test"), "/"))
			return err
		}
		const allowed = int(explainAllowance / minExplainCost)
		for i := range allowed {
			want.NoError(t, ask(i))
		}
		want.Error(t, ask(allowed), "too many")
		want.NoError(t, ask(0))
		time.Sleep(time.Second)
		want.NoError(t, ask(allowed))

		_, err := new(Explainer).Miss(t.Context(), long, HTTP, requestTo("GET", "a.test", strings.Repeat("/x", 500)))
		want.Error(t, err)
	})
}
