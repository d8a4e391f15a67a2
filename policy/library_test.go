package policy

import (
	"fmt"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// loadLibraryCall puts the call under deny, where a rule that is undefined lets a request pass.
func loadLibraryCall(tb testing.TB, call string) *Policy {
	module := "package postern.http\nimport data.postern.lib\nallow := true\ndeny contains `it held` if lib." + call
	return fixture.Must(Load(tb.Context(), Sources{Modules: []string{module}}))
}

func TestABadArgumentToTheLibraryFailsTheDecisionAndSaysWhy(t *testing.T) {
	push := &Input{
		Origin: "https://github.com", Scheme: "https", Host: "github.com", Port: 443, Method: "POST", Path: "/a", Segments: []string{"a"},
		Git: &Git{Repo: "acme/site", Operation: "push"}, Registry: &Registry{Ecosystem: "npm", Operation: "metadata"},
		MCP: &MCP{Method: "tools/call", Tool: "search", Arguments: []byte("{}")},
	}
	for _, good := range []string{`http.to_host("GitHub.com")`, `github.push("Acme/Site.git", "agent/*")`} {
		want.Equal(t, fixture.Must(loadLibraryCall(t, good).Decide(t.Context(), HTTP, push)).Denied, true)
	}
	for call, cause := range map[string]string{
		`http.to_host(null)`:                     "a string or a set of strings",
		`http.host_in({"github.com:443"})`:       "write each host as",
		`http.path_under("https://github.com/")`: "write a path as",
		`http.path_matches("*.exe")`:             "begin a glob with",
		`github.push("acme/*", "agent/")`:        "owner/name",
		`github.push("acme/site", {"main"})`:     "the start of a branch's name",
		`registry.read("pip", "a.example")`:      "the ecosystems are",
		`model.openai("https://github.com/")`:    "write an origin as",
		`mcp.call("/mcp", "search")`:             "write a URL as",
		`s3.read("acme/out", "/")`:               "a bucket is a name",
		`s3.write("acme", "")`:                   "write a prefix as a folder",
		`model.openai(7)`:                        "write a URL as",
	} {
		t.Run(call, func(t *testing.T) {
			_, err := loadLibraryCall(t, call).Decide(t.Context(), HTTP, push)
			want.Has(t, fmt.Sprint(err), cause)
		})
	}
}

func BenchmarkAHostThatIsNotInAList(b *testing.B) {
	for _, length := range []int{10, 1000, 100000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			var hosts strings.Builder
			for i := range length {
				fmt.Fprintf(&hosts, `"host-%d.example",`, i)
			}
			p := loadLibraryCall(b, "http.to_host(hosts)\nhosts := {"+hosts.String()+"}")
			in := &Input{Host: "other.example"}
			for b.Loop() {
				fixture.Must(p.Decide(b.Context(), HTTP, in))
			}
		})
	}
}
