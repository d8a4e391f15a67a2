package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAGuestCannotMakeABuiltInMakeVeryManyValues(t *testing.T) {
	quoted := func(text string) string { return string(fixture.Must(json.Marshal(text))) }
	letters := quoted(strings.Repeat("a", 1_100_000))
	for _, c := range []struct{ call, small, large string }{
		{`numbers.range(1, input.json)`, `5`, `1000000000`},
		{`numbers.range(input.json[0], input.json[1])`, `[5, 1]`, `[100000000000000000000000000001000000000, 100000000000000000000000000000000000000]`},
		{`numbers.range_step(0, input.json, 1000)`, `2000000`, `2000000000`},
		{`[bits.lsh(1, input.json)]`, `5`, `80000000000`},
		{`net.cidr_expand(input.json)`, `"10.0.0.0/30"`, `"::/0"`},
		{`split(input.json, "")`, `"ab"`, letters},
		{`indexof_n(input.json, "a")`, `"ab"`, letters},
		{`regex.split("a", input.json)`, `"ab"`, letters},
		{`regex.find_n("a", input.json, -1)`, quoted(strings.Repeat("b", 300_000) + "a"), letters},
		{`regex.find_all_string_submatch_n("a", input.json, -1)`, `"ab"`, letters},
		{`json.unmarshal(input.json)`, `"[1]"`, quoted(string(repeated("{}", 1<<20)))},
		{`yaml.unmarshal(input.json)`, `"- a"`, quoted(strings.Repeat("- a\n", 200_000))},
		{`urlquery.decode_object(input.json)`, `"a=b"`, quoted(strings.Repeat("a&", 300_000))},
		{`io.jwt.decode(input.json)`, `"eyJhbGciOiJub25lIn0.e30."`, letters},
	} {
		t.Run(c.call, func(t *testing.T) {
			p := loadRules(t, "allow if count("+c.call+") > 0")
			want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, &Input{JSON: []byte(c.small)})).Allow, true)
			var err error
			allocated := allocatedBy(func() { _, err = p.Decide(t.Context(), HTTP, &Input{JSON: []byte(c.large)}) })
			want.Error(t, err, "module1.rego:4: ", "would make too many values")
			if allocated > 64<<20 {
				t.Errorf("it allocated %d bytes", allocated)
			}
		})
	}
}

func TestTheValuesOfOneDecisionAddUpButARecordHasNoSuchLimit(t *testing.T) {
	// Most of the commas are inside a string, so the limit is reached at little cost.
	p := loadRules(t, `allow if { every text in input.json { json.unmarshal(text) } }`)
	text := `"\"` + strings.Repeat(",", 150_000) + `\""`
	want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, &Input{JSON: []byte("[" + text + "]")})).Allow, true)
	twice := &Input{JSON: []byte("[" + text + "," + text + "]")}
	_, err := p.Decide(t.Context(), HTTP, twice)
	want.Error(t, err, "json.unmarshal would make too many values")
	want.Equal(t, fixture.Must(p.DecideRecorded(t.Context(), HTTP, Recorded(HTTP, twice, p))).Allow, true)
}
