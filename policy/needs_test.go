package policy

import (
	"encoding/json"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

func TestNoValueOfAFactThatIsNotNeededChangesTheDecision(t *testing.T) {
	spared, needed := 0, 0
	want.Always(t, 300, func(t *rapid.T) {
		p := drawBodyPolicy(t).Remembering()
		for range 4 {
			head := drawHead(t)
			needs := fixture.Must(p.Needs(t.Context(), &head))
			for i, path := range bodyPaths[1:] {
				if needs&(BodyJSON<<i) != 0 {
					needed++
				} else if p.Reads(HTTP, path...) {
					spared++
				}
			}
			read := withFacts(t, head, needs)
			got, failure := p.Decide(t.Context(), HTTP, read)
			for range 3 {
				whole := withFacts(t, *read, allBodyFacts&^needs)
				right, err := decideOnAll(t.Context(), p, whole)
				// A rule that cannot matter may still fail on a value, and a failure refuses.
				if err == nil && failure == nil && fmt.Sprint(got) != fmt.Sprint(right) {
					t.Fatalf("with facts %05b it is %v, but on %s it is %v", needs, got, fixture.Must(json.Marshal(whole)), right)
				}
			}
		}
	})
	if spared < 100 || needed < 100 {
		t.Errorf("of the facts that are read, %d were spared and %d needed, so one way was hardly tested", spared, needed)
	}
}

func TestACallersRegoNeedsAndReadsFormsAndFindings(t *testing.T) {
	p := fixture.Must(loadUntrusted(t, `allow := true
deny contains "form" if input.form.a == ["1"]
deny contains "json" if input.json.a == "1"
deny contains found.kind if some found in input.findings`))
	want.Equal(t, fixture.Must(p.Needs(t.Context(), &Input{ContentLength: 1})), BodyJSONOrForm|BodyFindings)
	in := &Input{Form: []byte(`{"a":["1"]}`), Findings: []Finding{{Kind: "private_key", Place: "body"}}}
	want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, in)).Reasons, []string{"form", "private_key"})
	want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, &Input{Form: []byte(`{"a":["2"]}`), Findings: []Finding{}})).Allow, true)
}
