package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
	"pgregory.net/rapid"

	"postern/policy/internal/engine"
	"postern/policy/internal/jsonterm"
	"postern/test/fixture"
	"postern/test/want"
)

// bodyConditions read a document, named DOC, in each of the ways that the analysis tells apart.
var bodyConditions = strings.Split(`DOC
DOC.a
not DOC.a
DOC.a == 1
DOC.a != "a"
DOC.b == "[withheld]"
DOC.a.b
DOC[_].a == "a"
DOC.a[_].b == false
DOC[0]
DOC[1].b
DOC[input.method]
DOC.a == DOC.b
is_string(DOC.a)
is_number(DOC[_])
is_array(DOC.b)
is_null(DOC[_][_])
count(DOC) > 2
count(DOC.a) == 1
count([1 | DOC[_][_]]) > 3
"b" in object.keys(DOC)
"a" in DOC
object.get(DOC, ["a", "b"], 1) == 1
object.get(DOC, "b", false)
every value in DOC { is_object(value) }
every key, _ in DOC.a { key != "b" }
some key, _ in DOC; key == "[withheld]"
data.h.first(DOC.a) == "a"
data.h.holds(DOC.b)
not data.h.holds(DOC)
data.h.holds(DOC.a) with input.host as "a"
contains(json.marshal(DOC), "withheld")
[path, "a"] = data.h.leaves(DOC)[_]; count(path) == 2`, "\n")

var factConditions = strings.Split(`input.mcp.tool == "a"
not input.mcp
input.graphql.fields[_].name == "a"
count(input.graphql.operations) == 1
input.mcp.method == "a"
not input.graphql
input.git.refs[_].name == "a"
count(input.git.refs) == 0
input.git.operation == "push"
input.method == "a"
input.host == "a"
input.host != "a"
not data.h.is_a
data.h.named
not data.h.named
data.h.level == 2
count(data.h.names) == 1
count(input) > 17
input[input.path].a`, "\n")

func drawBodyPolicy(t *rapid.T) *Policy { return fixture.Must(Load(t.Context(), drawBodySources(t))) }

func drawBodySources(t *rapid.T) Sources {
	document := rapid.SampledFrom([]string{"input.json", "input.json", "input.mcp.arguments", "input.graphql.fields[0].arguments"})
	condition := func(others []string) string {
		if rapid.Bool().Draw(t, "other") {
			return rapid.SampledFrom(others).Draw(t, "condition")
		}
		return strings.ReplaceAll(rapid.SampledFrom(bodyConditions).Draw(t, "condition"), "DOC", document.Draw(t, "document"))
	}
	module := "package postern.http\n"
	heads := rapid.SampledFrom([]string{"allow", "allow", "quiet", `deny contains "no"`, `alert contains "look"`})
	for _, head := range rapid.SliceOfN(heads, 1, 3).Draw(t, "heads") {
		module += head + " if {\n" + condition(factConditions)
		if rapid.Bool().Draw(t, "second") {
			module += "\n" + rapid.SampledFrom(factConditions).Draw(t, "condition")
		}
		module += "\n}\n"
	}
	plain := factConditions[:12]
	helpers := fmt.Sprintf(`package h
first(list) := list[0]
holds(value) if value.a
leaves(value) := [[path, leaf] | walk(value, [path, leaf])]
is_a if input.host == "a"
named if { %s }
level := 1 if { %s } else := 2 if { %s }
names contains "x" if { %s }`, condition(plain), condition(plain), condition(plain), condition(plain))
	t.Log(module, helpers)
	return Sources{Modules: []string{module, helpers}}
}

func drawJSON(t *rapid.T, depth int) string {
	scalars := []string{`1`, `0`, `10.5`, `"a"`, `"\u0061"`, `""`, `"a\n"`, `true`, `false`, `null`, `"[withheld]"`, `"\\[withheld rest]"`, `"\u005bwithheld rest]"`, `"[withheld number]"`}
	kind := rapid.IntRange(0, 5).Draw(t, "kind")
	if depth == 0 || kind == 5 {
		return rapid.SampledFrom(scalars).Draw(t, "scalar")
	}
	// So many members do not each get a marker.
	filler := rapid.SampledFrom([]int{0, 0, 0, 0, 70}).Draw(t, "filler")
	var parts []string
	if kind >= 3 {
		for range rapid.IntRange(0, 3).Draw(t, "items") {
			parts = append(parts, drawJSON(t, depth-1))
		}
		for range filler {
			parts = append(parts, "7")
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	for _, spellings := range [][]string{{`"a"`, `"\u0061"`}, {`"b"`}, {`"[withheld]"`}} {
		if rapid.IntRange(0, 3).Draw(t, "present") < 3 {
			parts = append(parts, rapid.SampledFrom(spellings).Draw(t, "key")+": "+drawJSON(t, depth-1))
		}
	}
	for i := range 3 * filler {
		parts = append(parts, fmt.Sprintf(`"%d":7`, i))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

var letter = rapid.SampledFrom([]string{"a", "b"})

func drawHead(t *rapid.T) Input {
	in := Input{Host: letter.Draw(t, "host"), Method: letter.Draw(t, "method"), Path: rapid.SampledFrom([]string{"json", "a"}).Draw(t, "path"), ContentLength: 1}
	in.Git = rapid.SampledFrom([]*Git{nil, {Operation: "fetch"}, {Operation: "push"}}).Draw(t, "git")
	return in
}

// withFacts returns in with new values for the given facts. Each may be absent.
func withFacts(t *rapid.T, in Input, facts BodyFacts) *Input {
	present := func(fact BodyFacts) bool { return facts&fact != 0 && rapid.IntRange(0, 4).Draw(t, "present") < 4 }
	if in.Git != nil && in.Git.Operation == "push" && present(BodyGitRefs) {
		in.Git = &Git{Operation: "push", Refs: []GitRef{{Name: letter.Draw(t, "ref")}}}
	}
	if present(BodyJSON) {
		in.JSON = []byte(drawJSON(t, 3))
	}
	if present(BodyGraphQL) {
		in.GraphQL = &GraphQL{Operations: []string{"query"}}
		for range rapid.IntRange(0, 2).Draw(t, "fields") {
			in.GraphQL.Fields = append(in.GraphQL.Fields, GraphQLField{Operation: "query", Name: letter.Draw(t, "name"), Arguments: []byte(drawJSON(t, 2))})
		}
	}
	if present(BodyMCP) {
		in.MCP = &MCP{Method: "tools/call", Tool: letter.Draw(t, "tool"), Arguments: []byte(drawJSON(t, 2))}
	}
	if present(BodyModel) {
		in.Model = &Model{API: "openai", Name: letter.Draw(t, "model")}
	}
	return &in
}

const allBodyFacts = BodyGitRefs | BodyJSON | BodyGraphQL | BodyMCP | BodyModel

// decideOnAll is the reference: OPA sees the whole input, with a body that it has parsed itself.
func decideOnAll(ctx context.Context, p *Policy, in *Input) (Decision, error) {
	input := fixture.Must(inputTerm(in, fieldsOf[HTTP]))
	facts := struct {
		JSON    jsontext.Value `json:"json,omitzero"`
		GraphQL *GraphQL       `json:"graphql,omitzero"`
		MCP     *MCP           `json:"mcp,omitzero"`
		Model   *Model         `json:"model,omitzero"`
	}{jsontext.Value(in.JSON), in.GraphQL, in.MCP, in.Model}
	parsed := fixture.Must(ast.ValueFromReader(bytes.NewReader(fixture.Must(jsonv2.Marshal(facts)))))
	parsed.(ast.Object).Foreach(input.Value.(ast.Object).Insert)
	return p.decide(ctx, HTTP, input, p.flags.allow(HTTP, in), engine.Limits{})
}

func condenseOne(t rapid.TB, in *Input, policies ...*Policy) *Input {
	all, err := Condense(context.Background(), []*Input{in}, nil, policies...)
	if err != nil {
		t.Fatal(err)
	}
	return all[0]
}

func TestACondensedInputIsDecidedAndRecordedAsTheWholeOne(t *testing.T) {
	terse := 0
	want.Always(t, 200, func(t *rapid.T) {
		p, guardrail := drawBodyPolicy(t), drawBodyPolicy(t)
		remembering := p.Remembering()
		for range 8 {
			in := withFacts(t, drawHead(t), allBodyFacts)
			condensed := condenseOne(t, in, guardrail, nil, p)
			record := Recorded(HTTP, condensed, p, guardrail)
			if original := Recorded(HTTP, in, p, guardrail); string(record) != string(original) {
				t.Fatalf("recorded\n%s\nand not\n%s", record, original)
			}
			right := fmt.Sprint(decideOnAll(t.Context(), p, in))
			for way, got := range map[string]string{
				"original":        fmt.Sprint(p.Decide(t.Context(), HTTP, in)),
				"condensed":       fmt.Sprint(p.Decide(t.Context(), HTTP, condensed)),
				"remembered":      fmt.Sprint(remembering.Decide(t.Context(), HTTP, condensed)),
				"recorded":        fmt.Sprint(p.DecideRecorded(t.Context(), HTTP, record)),
				"recorded for it": fmt.Sprint(p.DecideRecorded(t.Context(), HTTP, Recorded(HTTP, condensed, p))),
			} {
				if got != right {
					t.Fatalf("%s: %s, not %s, on %s\nrecorded as %s", way, got, right, fixture.Must(json.Marshal(in)), record)
				}
			}
			terse += min(1, strings.Count(string(record), `"[withheld rest]"`))
		}
	})
	if terse < 100 || terse > 1500 {
		t.Errorf("%d of 1600 records were terse, so one form was hardly tested", terse)
	}
}

func TestAnotherPolicyDecidesRightlyOnWhatWasKeptOrSaysThatItCannot(t *testing.T) {
	decided, refused := 0, 0
	want.Always(t, 200, func(t *rapid.T) {
		old, next := drawBodyPolicy(t), drawBodyPolicy(t)
		same := fixture.Must(Open(t.Context(), old.Archive()))
		for range 8 {
			in := withFacts(t, drawHead(t), allBodyFacts)
			condensed := condenseOne(t, in, old)
			if got, right := fmt.Sprint(same.Decide(t.Context(), HTTP, condensed)), fmt.Sprint(old.Decide(t.Context(), HTTP, in)); got != right {
				t.Fatalf("loaded again, the policy gives %s, not %s", got, right)
			}
			right, failure := decideOnAll(t.Context(), next, in)
			got, err := next.Decide(t.Context(), HTTP, condensed)
			if err != nil && strings.Contains(err.Error(), "now reads more of this request's body") {
				refused++
				continue
			}
			decided++
			if failure == nil && fmt.Sprint(got, err) != fmt.Sprint(right, nil) {
				t.Fatalf("%v, %v, not %v, on %s", got, err, right, fixture.Must(json.Marshal(in)))
			}
		}
	})
	if decided < 100 || refused < 100 {
		t.Errorf("%d were decided and %d refused, so one way was hardly tested", decided, refused)
	}
}

func TestARecordSaysWhatAnotherPolicyLacks(t *testing.T) {
	want.Always(t, 150, func(t *rapid.T) {
		old, next := drawBodyPolicy(t), drawBodyPolicy(t)
		for range 8 {
			in := withFacts(t, drawHead(t), allBodyFacts)
			record := Recorded(HTTP, in, old)
			right, failure := decideOnAll(t.Context(), next, in)
			if failure != nil || len(fixture.Must(next.Lacks(t.Context(), HTTP, record))) > 0 {
				continue
			}
			if got := fmt.Sprint(next.DecideRecorded(t.Context(), HTTP, record)); got != fmt.Sprint(right, nil) {
				t.Fatalf("%s, not %v, on %s", got, right, record)
			}
		}
	})
}

func loadRules(t testing.TB, rules string) *Policy {
	return fixture.Must(Load(t.Context(), Sources{Modules: []string{"package postern.http\nimport data.postern.lib.budget\nimport data.postern.lib.model\n" + rules}}))
}

func allocatedBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func repeated(item string, bytes int) json.RawMessage {
	return []byte("[" + strings.Repeat(item+",", bytes/(len(item)+1)) + item + "]")
}

func manyKeys(n int, value string) json.RawMessage {
	text := []byte(`{"model":"a"`)
	for i := range n {
		text = fmt.Appendf(text, `,"%x":%s`, i, value)
	}
	return append(text, '}')
}

func TestWhatIsNotReadCostsNextToNothing(t *testing.T) {
	p := loadRules(t, `allow if input.json.model == "a"`+"\n"+`allow if input.mcp.tool == "a"`)
	for name, body := range map[string]json.RawMessage{
		"objects": repeated("{}", 2<<20), "zeros": repeated("0", 2<<20), "keys": manyKeys(200_000, "0"),
		"one key": []byte(`{"` + strings.Repeat(`\n`, 1<<20) + `":0}`),
	} {
		t.Run(name, func(t *testing.T) {
			in := &Input{JSON: body, MCP: &MCP{Tool: "a", Arguments: body}}
			var record json.RawMessage
			allocated := allocatedBy(func() {
				condensed := fixture.Must(Condense(t.Context(), []*Input{in}, limitOf(256<<10), p))[0]
				want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, condensed)).Allow, true)
				record = Recorded(HTTP, condensed, p)
			})
			if allocated > 128<<10 || len(record) > 1024 {
				t.Errorf("it took %d bytes, and its record %d", allocated, len(record))
			}
		})
	}
}

var errNoRoom = errors.New("no room")

func limitOf(left int64) func(int64) error {
	return func(bytes int64) error {
		left -= bytes
		if left < 0 {
			return errNoRoom
		}
		return nil
	}
}

func TestWhatIsTooLargeToReadIsRefusedBeforeItIsAllocated(t *testing.T) {
	p := loadRules(t, `allow if input.json[_].a`)
	in := &Input{JSON: repeated("{}", 1<<20)}
	var err error
	allocated := allocatedBy(func() { _, err = Condense(t.Context(), []*Input{in}, limitOf(16<<20), p) })
	if !errors.Is(err, errNoRoom) || allocated > 128<<10 {
		t.Errorf("it took %d bytes, and the error is %v", allocated, err)
	}
	_, err = Condense(t.Context(), []*Input{{JSON: repeated("{}", 1<<10)}}, limitOf(16<<20), p)
	want.NoError(t, err)
}

func TestCondenseReservesWhatItAllocates(t *testing.T) {
	inputs := map[string]*Input{
		"nesting": {JSON: []byte(strings.Repeat(`{"a":[`, 120) + strings.Repeat("]}", 120))},
		"escapes": {JSON: []byte(`"` + strings.Repeat(`a\n`, 100_000) + `"`)},
		"model":   {Model: &Model{API: "openai", Name: "a"}},
		"mcp":     {MCP: &MCP{Tool: strings.Repeat("\x01\xff", 5000)}},
		"graphql": {GraphQL: &GraphQL{Fields: make([]GraphQLField, 1000)}},
		"push":    {Git: &Git{Refs: slices.Repeat([]GitRef{{Name: "refs/heads/a", Old: strings.Repeat("0", 40), New: strings.Repeat("1", 40)}}, 1000)}},
	}
	for _, n := range []int{1, 8, 9, 15, 29, 900, 1800, 20_000} {
		inputs[fmt.Sprint(n, " keys")] = &Input{JSON: manyKeys(n, "true")}
		inputs[fmt.Sprint("objects of ", n, " keys")] = &Input{JSON: repeated(string(manyKeys(n, "0")), 100_000)}
	}
	for _, item := range []string{"{}", "[]", "[0]", "0", "12", "0.5", "1e999", "123456789012345678901234", `""`, `"a"`, `"\n"`, `"[withheld]"`, `{"a":{}}`, "null"} {
		inputs["small "+item] = &Input{JSON: repeated(item, 100)}
		inputs["large "+item] = &Input{JSON: repeated(item, 100_000)}
	}
	for _, rule := range []string{"input.json == 1", "input.json[_].a", "count(input.json) == 1", "input.json.model", "count(input.mcp) == count(input.graphql.fields[_].arguments)"} {
		p := loadRules(t, "allow if "+rule)
		for name, in := range inputs {
			var reserved, calls int64
			reserve := func(bytes int64) error { //nolint:unparam // Condense asks for this type.
				reserved += bytes
				calls++
				return nil
			}
			allocated := allocatedBy(func() { fixture.Must(Condense(t.Context(), []*Input{in, in, in}, reserve, p)) })
			if allocated > reserved || reserved > 5*allocated+256<<10 || calls > 2 {
				t.Errorf("%s, %s: it reserved %d bytes in %d calls, and allocated %d", rule, name, reserved, calls, allocated)
			}
		}
	}
}

func TestReadingsShareTheirFactsAndLetGoOfTheBody(t *testing.T) {
	p := loadRules(t, `allow if input.json == input.mcp.arguments`+"\n"+`allow if input.graphql.fields[_].arguments.a`)
	body := manyKeys(10, `"a"`)
	first := &Input{Path: "/a", JSON: body, MCP: &MCP{Arguments: body}, GraphQL: &GraphQL{Fields: []GraphQLField{{Arguments: body}}}}
	second := *first
	second.Path = "/b"
	bytes := weak.Make(&body[0])
	all := fixture.Must(Condense(t.Context(), []*Input{first, &second}, nil, p))
	runtime.GC()
	want.Equal(t, bytes.Value() == nil, true)
	want.Equal(t, all[0].body.facts == all[1].body.facts, true)
	want.Equal(t, all[1].Path, "/b")
	want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, all[1])).Allow, true)
}

func TestTheClockCoversParsingButNotTheWaitForRoom(t *testing.T) {
	p := loadRules(t, `allow if input.json[_].a`)
	readings := []*Input{{JSON: repeated("{}", 10_000)}}
	late := newCondenser(t.Context(), p.packages[HTTP].view)
	late.deadline = time.Now()
	_, err := late.condense(readings)
	want.Error(t, err, "longer than 2s")

	waiting := newCondenser(t.Context(), p.packages[HTTP].view)
	deadline := waiting.deadline
	waiting.reserve = func(int64) error {
		time.Sleep(5 * time.Millisecond)
		return nil
	}
	fixture.Must(waiting.condense(readings))
	want.Equal(t, waiting.deadline.Sub(deadline) >= 10*time.Millisecond, true)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = p.Decide(ended, HTTP, readings[0])
	want.Equal(t, errors.Is(err, context.Canceled), true)
}

func TestJSONThatCannotBeReadFailsOnlyThePoliciesThatReadIt(t *testing.T) {
	reader, other := loadRules(t, `allow if input.json.a > 0`).Remembering(), loadRules(t, `allow if input.host == ""`)
	for _, body := range []string{`{"a":1,"\u0061":0}`, `{"a":1e9999}`, `{"a":1} 1`, `{"a":1,"b":[}`, "{\"a\":1,\"b\":\"\xff\"}", ` `, `{"a":` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}"} {
		in := &Input{JSON: []byte(body)}
		for _, in := range []*Input{in, condenseOne(t, in, reader, other)} {
			_, err := reader.Decide(t.Context(), HTTP, in)
			want.Error(t, err, "input.json is not JSON that policy can read")
			want.Equal(t, fixture.Must(other.Decide(t.Context(), HTTP, in)).Allow, true)
			want.Has(t, string(Recorded(HTTP, in, reader)), `"json":"[withheld]"`)
		}
	}
	want.Equal(t, fixture.Must(reader.Decide(t.Context(), HTTP, &Input{JSON: []byte(`{"a":1}`)})).Allow, true)
}

func TestARecordHoldsWhatThePoliciesInForceRead(t *testing.T) {
	wide, narrow := loadRules(t, `allow if input.json.a == input.json.b`), loadRules(t, `allow if input.json.a == 1`+"\n"+`allow if input.json.c`)
	condensed := condenseOne(t, &Input{JSON: []byte(`{"a": "\u0041", "b": "secret", "c": false}`)}, wide)
	want.Has(t, string(Recorded(HTTP, condensed, wide)), `"json":{"a":"A","b":"secret","c":"[withheld]"}`)
	want.Has(t, string(Recorded(HTTP, condensed, narrow)), `"json":{"a":"A","b":"[withheld]","c":"[withheld]"}`)
}

// FuzzCondense compares with a parser that keeps everything.
func FuzzCondense(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":"\u005bwithheld]"}],"c":"\ud83d\ude00"}`, `[1e5,-0,"\\[withheld"]`, `{"a":1,"a":2}`, `{"a"}`} {
		f.Add([]byte(seed))
	}
	whole, part := loadRules(f, `allow if input.json == 1`), loadRules(f, `allow if input.json.a[_].b`)
	f.Fuzz(func(t *testing.T, body []byte) {
		right, err := jsonterm.Parse(body)
		if len(body) == 0 || strings.Count(string(body), "[")+strings.Count(string(body), "{") > 256 {
			return
		}
		got := condenseOne(t, &Input{JSON: body}, whole).body.facts[factJSON]
		if (got.err == nil) != (err == nil) || err == nil && (!got.term.Equal(right) || !json.Valid(body)) {
			t.Fatalf("%v, %v; not %v, %v", got.term, got.err, right, err)
		}
		fixture.Must(jsonterm.Parse(Recorded(HTTP, &Input{JSON: body}, part)))
	})
}

func TestARecordOfManyQueryValuesIsSmallerThanTheQuery(t *testing.T) {
	in := &Input{Query: map[string][]string{"a": make([]string, 30_000), "b": {"[withheld]", "secret"}}}
	p, other := loadRules(t, `allow if input.query.b[0] == "[withheld]"`), loadRules(t, `allow if input.query.a[0] == ""`)
	record := Recorded(HTTP, in, p)
	if len(record) > 1024 {
		t.Errorf("the record has %d bytes", len(record))
	}
	want.Equal(t, fixture.Must(p.DecideRecorded(t.Context(), HTTP, record)).Allow, true)
	want.Equal(t, fixture.Must(other.Lacks(t.Context(), HTTP, record)), []string{"input.query"})
	want.Lacks(t, string(Recorded(HTTP, in)), "secret")
}
