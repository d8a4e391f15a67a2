package policy

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

// openings are comparisons that guard the rest of a body, and lookalikes that do not.
var openings = strings.Split(`input.method == "a"
"b" == input.method
true
input.host == "a"
input.origin = "b"
input.origin == ""
not input.method == "a"
input.method != "a"
input.upgrade == "a"
input.host == "a" with input.host as "a"
count([1 | input.method == "a"]) == 0
input.method == "a"; input.host == "b"`, "\n")

// pathReads look at a first part of the path, or only seem to.
var pathReads = strings.Split(`input.segments[0] == "a"
input.segments[1]
not input.segments[2] == "b"
input.segments[count(input.segments) - 1] == "a"
startswith(input.segments[_], "b")
every segment in input.segments { segment == "a" }
array.slice(input.segments, 1, 2) == ["a"]
array.slice(input.segments, 1, count(input.segments)) == ["a", "b"]
object.get(input, ["segments", 1], "") == "b"
second(input.segments) == "a"
startswith(input.path, "a/b")
not startswith(input.path, "a")
startswith(input.path, input.method)
startswith("a/b/a", input.path)
endswith(input.path, "a")`, "\n")

func TestARememberedDecisionHoldsForEveryInputWithItsKey(t *testing.T) {
	var inputs []*Input
	for _, path := range strings.Fields("a b a/a a/b b/a a/a/a a/a/b a/b/a a/b/b") {
		for n := range 8 {
			pick := func(bit int) string { return string("ab"[n>>bit&1]) }
			inputs = append(inputs, &Input{Method: pick(0), Host: pick(1), Origin: pick(2), Upgrade: "a", Path: path, Segments: strings.Split(path, "/")})
		}
	}
	want.Always(t, 400, func(t *rapid.T) {
		body := func(rests ...string) string {
			return "{\n" + rapid.SampledFrom(openings).Draw(t, "opening") + "\n" + rapid.SampledFrom(rests).Draw(t, "rest") + "\n}"
		}
		calls := []string{"helper", "not helper", `helper with input.method as "a"`, "choice == 2", "check(input.segments)",
			`at("a")`, `not at("b")`, `at(input.host)`, `at(["a", "b"][_])`}
		module := fmt.Sprintf("package h\nsecond(list) := list[1]\nallow if %s\nallow if %s\nhelper if %s\nchoice := 1 if %s else := 2 if %s\ncheck(list) if %s",
			body(calls...), body(append(calls, pathReads[0])...), body(pathReads...), body(pathReads...), body(pathReads...), body(`list[2] == "a"`, `"b" in list`))
		module += fmt.Sprintf("\nat(origin) if {\ninput.origin == origin\n%s\n}", rapid.SampledFrom(pathReads).Draw(t, "read"))
		fresh := fixture.Must(Load(t.Context(), Sources{Modules: []string{module, "package postern.http\nallow if data.h.allow"}}))
		remembering := fresh.Remembering()
		for _, in := range inputs {
			if got, right := fmt.Sprint(remembering.Decide(t.Context(), HTTP, in)), fmt.Sprint(fresh.Decide(t.Context(), HTTP, in)); got != right {
				t.Fatalf("%s\non %+v: remembered %s, fresh %s", module, in, got, right)
			}
		}
	})
}

func TestPathsThatNoReachableRuleTellsApartShareOneDecision(t *testing.T) {
	p := fixture.Must(Load(t.Context(), Sources{Paths: []string{"../rego/examples/coding-agent"}})).Remembering()
	for i, c := range []struct {
		method, path string
		allow        bool
		remembered   int
	}{
		{"GET", "repos/acme/site/issues/1", true, 1},
		{"GET", "repos/acme/site/pulls/2", true, 1},
		{"GET", "repos/acme/other/issues/1", false, 2},
		{"POST", "repos/acme/site/pulls", true, 3},
		{"POST", "repos/acme/site/hooks", false, 4},
	} {
		in := &Input{Origin: "https://api.github.com", Method: c.method, Path: "/" + c.path, Segments: strings.Split(c.path, "/")}
		in.Usage.Tokens = int64(i)
		want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, in)).Allow, c.allow)
		want.Equal(t, len(p.memory.decisions.byKey), c.remembered)
	}
}

func TestALibraryRuleForAnotherOriginReadsNoPath(t *testing.T) {
	p := loadRules(t, `allow if data.postern.lib.model.anthropic("https://llm.example")`).Remembering()
	for _, origin := range []string{"https://a.example", "https://llm.example"} {
		for _, path := range []string{"/v1/models", "/v1/files"} {
			d := fixture.Must(p.Decide(t.Context(), HTTP, &Input{Origin: origin, Method: "GET", Path: path}))
			want.Equal(t, d.Allow, origin+path == "https://llm.example/v1/models")
		}
	}
	want.Equal(t, len(p.memory.decisions.byKey), 3)
}
