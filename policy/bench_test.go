package policy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"postern/dns/hostname"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// BenchmarkDecide asks about a new path each time, so no decision is remembered.
func BenchmarkDecide(b *testing.B) {
	hosts, patterns := []string{"*.wikipedia.org"}, []hostname.Pattern{{Host: "wikipedia.org", Subdomains: true}}
	for i := range 10_000 {
		hosts = append(hosts, fmt.Sprint("host", i, ".example"))
		patterns = append(patterns, hostname.Pattern{Host: hosts[i+1]})
	}
	many := fixture.File(b, "data.json", `{"research": {"sites": `+string(fixture.Must(json.Marshal(hosts)))+`}}`)
	const examples = "../rego/examples/"
	for _, c := range []struct {
		name, method, host, path string
		sources                  policy.Sources
	}{
		{"coding-agent", "GET", "api.github.com", "repos/acme/site/issues", policy.Sources{Paths: []string{examples + "coding-agent"}}},
		{"ci", "PUT", "artifacts.example", "builds/s1", policy.Sources{Paths: []string{examples + "ci"}}},
		{"offline-eval", "GET", "en.wikipedia.org", "wiki", policy.Sources{Paths: []string{examples + "offline-eval"}, Allow: patterns[:1]}},
		{"research", "GET", "en.wikipedia.org", "wiki", policy.Sources{Paths: []string{examples + "research"}}},
		{"research-10000-hosts", "GET", "en.wikipedia.org", "wiki", policy.Sources{Paths: []string{examples + "research/http.rego"}, Data: []string{many}}},
		{"flags", "GET", "en.wikipedia.org", "wiki", policy.Sources{Allow: patterns[:1]}},
		{"flags-10000-hosts", "GET", "en.wikipedia.org", "wiki", policy.Sources{Allow: patterns}},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := fixture.Must(policy.Load(b.Context(), c.sources))
			in := policy.Input{Scheme: "https", Host: c.host, Port: 443, Origin: "https://" + c.host, Method: c.method, Sandbox: policy.Sandbox{ID: "s1", Phase: "setup"}}
			for i := 0; b.Loop(); i++ {
				in.Path = fmt.Sprint("/", c.path, "/", i)
				in.RawPath, in.Segments = in.Path, strings.Split(in.Path[1:], "/")
				if decision, err := p.Decide(b.Context(), policy.HTTP, &in); !decision.Allow {
					want.NoError(b, err)
					b.Fatal("refused")
				}
			}
		})
	}
}
