package policy

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

func loadUntrusted(t testing.TB, rules string) (*Policy, error) {
	p, err := Load(t.Context(), Sources{Modules: []string{"package postern.http\nallow := true\n" + rules}, Guardrail: true, Untrusted: true})
	if err == nil {
		t.Cleanup(p.confined.worker.Stop)
	}
	return p, err
}

func TestAConfinedPolicyAnswersAsAnyOther(t *testing.T) {
	want.Always(t, 20, func(t *rapid.T) {
		sources, other := drawBodySources(t), drawBodyPolicy(t)
		plain := fixture.Must(Load(t.Context(), sources))
		sources.Untrusted = true
		confined := fixture.Must(Load(t.Context(), sources)).Remembering()
		defer confined.confined.worker.Stop()
		for range 10 {
			head := drawHead(t)
			in := withFacts(t, head, allBodyFacts)
			answers := func(p *Policy) string {
				record, foreign := Recorded(HTTP, in, p), Recorded(HTTP, in, other)
				return strings.Join([]string{
					fmt.Sprint(p.Digest(), p.Warnings(), p.Scope(), p.Reads(HTTP, "json", "a"), string(record)),
					fmt.Sprint(p.Needs(t.Context(), &head)),
					fmt.Sprint(p.Decide(t.Context(), HTTP, in)),
					fmt.Sprint(p.Decide(t.Context(), TCP, in)),
					fmt.Sprint(p.Decide(t.Context(), HTTP, condenseOne(t, in, p, other))),
					fmt.Sprint(p.Decide(t.Context(), HTTP, condenseOne(t, in, other))),
					fmt.Sprint(p.Explain(t.Context(), HTTP, in)),
					fmt.Sprint(p.DecideRecorded(t.Context(), HTTP, record)),
					fmt.Sprint(p.ExplainRecorded(t.Context(), HTTP, record)),
					fmt.Sprint(p.Lacks(t.Context(), HTTP, foreign)),
				}, "\n")
			}
			if got, right := answers(confined), answers(plain); got != right {
				t.Fatalf("confined:\n%s\nplain:\n%s", got, right)
			}
		}
	})
}

// doubling makes, in a few steps, a string that is 2^32 times as long as the one in s0.
func doubling() string {
	var steps strings.Builder
	for i := range 8 {
		fmt.Fprintf(&steps, "s%d := concat(\"\", [%s])\n", i+1, strings.Repeat(fmt.Sprintf("s%d,", i), 16))
	}
	return steps.String() + "count(s8) > 0\n"
}

// wantStopped accepts either limit, since on a busy host time can run out before memory does.
func wantStopped(t *testing.T, err error) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), "took longer than") {
		want.Error(t, err, "the caller's Rego needs more than 256 MB of memory")
	}
}

func TestUntrustedRegoCannotTakeMemoryInADecision(t *testing.T) {
	for name, body := range map[string]string{
		"doubling":      "s0 := input.path\n" + doubling(),
		"comprehension": "n := numbers.range(1, 3000 * count(input.path))\ncount([{a: b} | some a in n; some b in n]) > 0",
		"shift":         "bits.lsh(1, 8000000000 * count(input.path)) > 0",
	} {
		t.Run(name, func(t *testing.T) {
			p := fixture.Must(loadUntrusted(t, "deny contains `no` if {\ninput.host == `a`\n"+body+"\n}"))
			stored := fixture.Must(Open(t.Context(), p.Archive()))
			defer stored.confined.worker.Stop()
			costly, cheap := &Input{Host: "a", Path: "/"}, &Input{Host: "b"}
			allocated := allocatedBy(func() {
				_, err := p.Decide(t.Context(), HTTP, costly)
				wantStopped(t, err)
				if name == "doubling" {
					_, err = stored.DecideRecorded(t.Context(), HTTP, Recorded(HTTP, costly, p))
					wantStopped(t, err)
				}
			})
			if allocated > 1<<20 {
				t.Errorf("this process allocated %d bytes", allocated)
			}
			want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, cheap)).Allow, true)
			want.Equal(t, fixture.Must(stored.DecideRecorded(t.Context(), HTTP, Recorded(HTTP, cheap, p))).Allow, true)
		})
	}
}

func TestUntrustedRegoCannotTakeMemoryAsItIsLoaded(t *testing.T) {
	for name, rules := range map[string]string{
		"constant": "deny contains `no` if {\ns0 := `a`\n" + doubling() + "}",
		"literal":  "deny contains `no` if input.path in [" + strings.Repeat("{},", 1<<20) + "]",
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			allocated := allocatedBy(func() { _, err = loadUntrusted(t, rules) })
			wantStopped(t, err)
			if allocated > int64(1<<20+16*len(rules)) {
				t.Errorf("this process allocated %d bytes", allocated)
			}
		})
	}
}

func TestFaultsInUntrustedRegoAreNamedByLine(t *testing.T) {
	_, err := loadUntrusted(t, "deny contains `no` if input.hots")
	problems, _ := errors.AsType[Problems](err)
	want.Equal(t, len(problems), 1)
	want.Error(t, err, "module1.rego:3: ", "did you mean host?")

	p := fixture.Must(loadUntrusted(t, "deny contains `no` if input.json.a"))
	_, err = p.Decide(t.Context(), HTTP, &Input{JSON: []byte("{")})
	want.Error(t, err, "input.json is not JSON")
	want.Equal(t, fixture.Must(p.Decide(t.Context(), TCP, &Input{})).Reasons, []string{"the guardrail has no package postern.tcp"})
}

func TestUntrustedRegoThatReadsVeryManyPlacesCountsAsReadingAll(t *testing.T) {
	long := strings.Repeat("a", 1000)
	many, crossing := "", ""
	for i := range 200 {
		many += fmt.Sprintf("deny contains `no` if input.json.%s%d\n", long, i)
	}
	// Each choice of keys along a path leads to another set of these rules.
	for i := range 14 {
		crossing += fmt.Sprintf("deny contains `no` if input.json%s.a%s\n", strings.Repeat("[_]", i), strings.Repeat("[_]", 14-i))
	}
	for rules, places := range map[string]int{many: 1, crossing: 1, "": 3} {
		p := fixture.Must(loadUntrusted(t, rules+"deny contains `no` if input.json.b"))
		want.Equal(t, p.packages[HTTP].places, places)
		want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, &Input{JSON: []byte(`{"b": 1}`)})).Denied, true)
		want.Equal(t, fixture.Must(p.Decide(t.Context(), HTTP, &Input{JSON: []byte(`{"c": 1}`)})).Denied, false)
	}
}

func BenchmarkConfinedDecision(b *testing.B) {
	p := fixture.Must(loadUntrusted(b, "deny contains `no` if input.path == `/a`"))
	for b.Loop() {
		fixture.Must(p.Decide(b.Context(), HTTP, &Input{Path: "/b"}))
	}
}
