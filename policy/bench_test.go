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

const budgetedModel = `package postern.http
import data.postern.lib.budget
import data.postern.lib.model
allow if model.anthropic("https://api.example")
deny contains r if some r in budget.exceeded({"tokens": 1000000000000})`

// BenchmarkModelCall does all that the gateway asks of this package for one call, while the counters move.
func BenchmarkModelCall(b *testing.B) {
	budgeted := fixture.Must(policy.Load(b.Context(), policy.Sources{Modules: []string{budgetedModel}}))
	flags := fixture.Must(policy.Load(b.Context(), policy.Sources{Allow: []hostname.Pattern{{Host: "api.example"}}}))
	for _, c := range []struct {
		name   string
		policy *policy.Policy
	}{{"flags", flags.Remembering()}, {"remembered", budgeted.Remembering()}, {"fresh", budgeted}} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for n := int64(0); b.Loop(); n++ {
				in := &policy.Input{
					Scheme: "https", Host: "api.example", Port: 443, Origin: "https://api.example", Method: "POST", ContentLength: n,
					Path: "/v1/messages", RawPath: "/v1/messages", Segments: []string{"v1", "messages"},
					Usage: policy.Usage{Counters: policy.Counters{Requests: n, BytesIn: n, Tokens: n}},
				}
				needs := fixture.Must(c.policy.Needs(b.Context(), in))
				if needs&policy.BodyModel != 0 {
					in.Model = &policy.Model{API: "anthropic", Name: "claude"}
				}
				if needs&policy.BodyJSON != 0 {
					in.JSON = []byte(`{"model": "claude"}`)
				}
				in = fixture.Must(policy.Condense(b.Context(), []*policy.Input{in}, nil, c.policy))[0]
				if !fixture.Must(c.policy.Decide(b.Context(), policy.HTTP, in)).Allow {
					b.Fatal("refused")
				}
				policy.Recorded(policy.HTTP, in, c.policy)
			}
		})
	}
}

func BenchmarkCondense(b *testing.B) {
	turn := `{"role": "user", "content": [{"type": "text", "text": "` + strings.Repeat(`Some words.\n`, 200) + `"}]}`
	bodies := map[string]string{
		"conversation": `{"model": "a", "messages": [` + strings.Repeat(turn+",", 200) + turn + "]}",
		"objects":      "[" + strings.Repeat("{},", 1<<20) + "{}]",
	}
	for name, condition := range map[string]string{"model": `input.json.model == "a"`, "types": `input.json.messages[_].content[_].type == "a"`, "all": `input.json == 1`} {
		p := fixture.Must(policy.Load(b.Context(), policy.Sources{Modules: []string{"package postern.http\nallow if " + condition}}))
		for kind, body := range bodies {
			b.Run(kind+"/"+name, func(b *testing.B) {
				readings := []*policy.Input{{JSON: []byte(body)}}
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					fixture.Must(policy.Condense(b.Context(), readings, nil, p))
				}
			})
		}
	}
}

// BenchmarkAHostThatIsNotListed is the slow case of host_in, which then checks its list for mistakes.
func BenchmarkAHostThatIsNotListed(b *testing.B) {
	for _, length := range []int{10, 100_000} {
		hosts := make([]string, length)
		for i := range hosts {
			hosts[i] = fmt.Sprint("host", i, ".example")
		}
		p := fixture.Must(policy.Load(b.Context(), policy.Sources{
			Data:    []string{fixture.File(b, "data.json", `{"hosts": `+string(fixture.Must(json.Marshal(hosts)))+`}`)},
			Modules: []string{"package postern.http\nhosts := {host | some host in data.hosts}\nallow if data.postern.lib.http.host_in(hosts)"},
		}))
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				want.Equal(b, fixture.Must(p.Decide(b.Context(), policy.HTTP, &policy.Input{Scheme: "https", Host: "a.example", Port: 443})).Allow, false)
			}
		})
	}
}
