package policy

import (
	"slices"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestABudgetReadsOnlyTheCountersThatItNames(t *testing.T) {
	data := fixture.File(t, "data.json", `{"limits": {"tokens": 5}, "most": 5, "teams": {"a": {"tokens": 5}, "b": {"denied": 1}}}`)
	for call, counters := range map[string][]string{
		`exceeded({"tokens": 5})`:                                 {"tokens"},
		`exceeded({"bytes_out": 5, "requests": 1})`:               {"bytes_out", "requests"},
		`exceeded({"tokens": data.most})`:                         {"tokens"},
		`exceeded({"tokens": count(input.path)})`:                 {"tokens"},
		`exceeded(data.limits)`:                                   {"tokens"},
		`exceeded(data.own.limits)`:                               {"tokens"},
		`exceeded(data.teams[input.sandbox.labels.team])`:         {"denied", "tokens"},
		`exceeded_for_host({"bytes_in": 5})`:                      {"host.bytes_in"},
		`exceeded({input.sandbox.labels.counter: 5})`:             {"bytes_in", "bytes_out", "denied", "requests", "tokens"},
		`exceeded(data.limits) with data.limits as {"denied": 1}`: {"bytes_in", "bytes_out", "denied", "requests", "tokens"},
	} {
		p := fixture.Must(Load(t.Context(), Sources{Data: []string{data}, Modules: []string{
			"package own\nlimits := {\"tokens\": 2 + 3}",
			"package postern.http\ndeny contains r if { some r in data.postern.lib.budget." + call + " }",
		}}))
		var read []string
		for _, counter := range []string{"bytes_in", "bytes_out", "denied", "requests", "tokens"} {
			if p.Reads(HTTP, "usage", counter) {
				read = append(read, counter)
			} else if p.Reads(HTTP, "usage", "host", counter) {
				read = append(read, "host."+counter)
			}
		}
		if !slices.Equal(read, counters) {
			t.Errorf("%s reads %v, not %v", call, read, counters)
		}
	}
}

func TestModelCallsWithinABudgetShareOneDecision(t *testing.T) {
	p := loadRules(t, `allow if input.json.model == "a"
deny contains r if some r in budget.exceeded({"tokens": 100, "requests": 1000})`).Remembering()
	for tokens := range int64(120) {
		in := &Input{ContentLength: tokens, Usage: Usage{Counters: Counters{Tokens: tokens, Requests: tokens, BytesIn: tokens}}}
		want.Equal(t, fixture.Must(p.Needs(t.Context(), in)), BodyJSON)
		in.JSON = []byte(`{"model": "a"}`)
		want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, condenseOne(t, in, p))).Allow, tokens < 100)
	}
	// Below the limit, at it, and above it.
	want.Equal(t, len(p.memory.decisions.byKey), 3)
	want.Equal(t, len(p.memory.needs.byKey), 1)
}

func TestABudgetNeedsNoBody(t *testing.T) {
	p := loadRules(t, `allow if { input.host == "a"; input.json.model }
deny contains r if some r in budget.exceeded({"bytes_out": 100})`)
	want.Equal(t, fixture.Must(p.Needs(t.Context(), &Input{Host: "a"})), BodyJSON)
	want.Equal(t, fixture.Must(p.Needs(t.Context(), &Input{Host: "b"})), 0)
}
