package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"postern/dns/hostname"
	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
	"postern/test/fixture"
	"postern/test/want"
)

// conditions read the input in each of the ways that the analysis tells apart.
var conditions = strings.Split(`input.host == "a"
input.port > 80
input.method in {"GET", "a"}
startswith(input.path, "/a")
input.segments[1] == "a"
count(input.segments) == 2
array.slice(input.segments, 0, 1) == ["b"]
input.headers.a
not input.headers.b
input.headers.a[0] == "b"
count(input.headers) == 1
count(input.headers.a[0]) == 2
input.headers[input.method][_] == "a"
"b" in object.keys(input.query)
object.get(input, ["query", "a"], []) == ["a"]
every values in input.query { values[0] != "a" }
data.h.first(input.query.b) == "a"
data.h.first(input.credentials) == "b"
contains(json.marshal(input.sandbox), "ab")
contains(json.marshal(input), "bb")
count(input.usage) == 6
is_number(input.usage.denied)
input.usage.requests < 1
input.usage.host[_] == 1
input.sandbox.labels.a == "b"
input.sandbox.metadata.b
input.git.repo == "a"
not input.registry
input.content_length == 0
endswith(input.time, "1Z")
data.h.is_a with input.host as input.method
input.usage.requests > 0
1 <= input.usage.host.tokens
input.usage.requests < 0.5
input.content_length >= data.h.limits.requests
count(data.postern.lib.budget.exceeded({"requests": 1})) == 0
count(data.postern.lib.budget.exceeded({"bytes_out": 0, "nothing": 1})) == 1
count(data.postern.lib.budget.exceeded({"requests": input.content_length})) == 0
count(data.postern.lib.budget.exceeded({input.method: 1, "denied": 1})) == 0
count(data.postern.lib.budget.exceeded_for_host(data.h.limits)) == 0
count(data.postern.lib.budget.exceeded(data.h.only)) == 0 with data.h.only as {"requests": 1}
input.headers[["a", "b"][_]]
input.headers[["a", input.method][_]]
input.query[{"a", "ab"}[_]][0] == "a"
input.headers[object.get(data.h.limits, "x", "b")]
count([1 | {"a": 1}[k]]) == count([1 | input.headers[k]])
count([1 | {"a": 1}[k]; input.query[k]]) == 1
data.h.pick(["a", "b"][_], input.headers)
data.h.pick(input.method, input.query)
input.json.a == 1`, "\n")

var (
	word  = rapid.SampledFrom([]string{"a", "b", "ab", "bb", "GET", "", "\xff", "[withheld string]", `a"],"b":["`})
	words = rapid.SliceOfN(word, 0, 2)
	small = rapid.Int64Range(0, 1)
)

const helpers = `package h
first(list) := list[0]
is_a if input.host == "a"
limits := {"tokens": 1, "requests": 1}
only := {"denied": 1}
pick("a", values) if values.a
pick("b", values) if values.bb
pick("GET", values) if values.b
`

func drawPolicy(t *rapid.T) Sources {
	module := "package postern.http\n"
	for _, head := range rapid.SliceOfN(rapid.SampledFrom([]string{"allow", "allow", "quiet", `deny contains "no"`, "deny contains input.raw_path", "alert contains input.upgrade", `withhold contains "a"`}), 1, 3).Draw(t, "heads") {
		module += fmt.Sprintf("%s if {\n%s\n}\n", head, strings.Join(rapid.SliceOfN(rapid.SampledFrom(conditions), 1, 2).Draw(t, "body"), "\n"))
	}
	return Sources{Modules: []string{module, helpers}, Allow: rapid.SampledFrom([][]hostname.Pattern{nil, {{Host: "b"}}}).Draw(t, "flags")}
}

// change alters one part of in, so that inputs in turn differ in little.
func change(t *rapid.T, in *Input) {
	w, n := word.Draw(t, "word"), small.Draw(t, "number")
	list, lists, pairs := words.Draw(t, "list"), rapid.MapOfN(word, words, 0, 2).Draw(t, "lists"), rapid.MapOfN(word, word, 0, 2).Draw(t, "pairs")
	rapid.SampledFrom([]func(){
		func() { in.Host = w }, func() { in.Port = uint16(80 + 363*n) }, func() { in.Method = w }, func() { in.Path, in.RawPath = "/"+w, w },
		func() { in.Segments = list }, func() { in.Headers = lists }, func() { in.Query = lists }, func() { in.Credentials = list },
		func() { in.Upgrade = w }, func() { in.ContentLength = n }, func() { in.Usage.Requests = n }, func() { in.Usage.Host.Tokens = n },
		func() { in.Sandbox.Labels = pairs }, func() { in.Sandbox.Metadata = pairs }, func() { in.Time = time.Unix(n, 0) },
		func() { in.Git = []*Git{nil, {Repo: w}}[n] }, func() { in.Registry = []*Registry{nil, {Name: w}}[n] },
		func() { in.JSON = [][]byte{nil, fmt.Appendf(nil, `{"a": %d}`, len(w))}[n] },
	}).Draw(t, "change")()
}

func TestRememberedRecordedAndFreshDecisionsAgree(t *testing.T) {
	asked, kept := 0, 0
	want.Always(t, 400, func(t *rapid.T) {
		fresh := fixture.Must(Load(t.Context(), drawPolicy(t)))
		remembering, in := fresh.Remembering(), &Input{Port: 80}
		for range 60 {
			change(t, in)
			decision := fmt.Sprint(fresh.Decide(t.Context(), HTTP, in))
			whole := fmt.Sprint(decideOnAll(t.Context(), fresh, in))
			remembered, recorded := fmt.Sprint(remembering.Decide(t.Context(), HTTP, in)), fmt.Sprint(fresh.DecideRecorded(t.Context(), HTTP, Recorded(HTTP, in, fresh)))
			if decision != whole || remembered != whole || recorded != whole {
				t.Fatalf("on the whole input %s, on what is read %s, remembered %s, recorded %s", whole, decision, remembered, recorded)
			}
		}
		asked, kept = asked+60, kept+len(remembering.memory.decisions.byKey)
	})
	if kept == 0 || kept > asked/2 {
		t.Errorf("%d of %d decisions were new, so the memory was hardly tested", kept, asked)
	}
}

func TestAFieldIsWrittenAsItsTermWouldBe(t *testing.T) {
	want.Always(t, 200, func(t *rapid.T) {
		in, view := &Input{}, reads.View{fixture.Must(Load(t.Context(), drawPolicy(t))).packages[HTTP].view[0], alwaysRecorded}
		for range 30 {
			change(t, in)
		}
		direct := fixture.Must(jsonterm.Parse(appendFields(nil, fieldsOf[HTTP], in, view)))
		if byTerm := fixture.Must(jsonterm.Parse(withheld.Append(nil, fixture.Must(inputTerm(in, fieldsOf[HTTP])).Value, view))); !direct.Equal(byTerm) {
			t.Fatalf("%s\n%s", direct, byTerm)
		}
	})
}
