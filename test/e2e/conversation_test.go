//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const conversationPolicy = `package postern.http

import data.postern.lib.budget
import data.postern.lib.model

allow if model.anthropic("https://api.anthropic.com")

deny contains reason if some reason in budget.exceeded({"tokens": %d})
`

func TestALongConversationIsCountedUntilItsBudgetIsSpent(t *testing.T) {
	const turns = 200
	var total fixture.ModelUsage
	for turn := range turns {
		total.Add(fixture.TurnUsage(turn + 1))
	}
	w := guestWorld(t)
	api := &fixture.ModelAPI{Key: secret}
	origin := w.https("api.anthropic.com", api.ServeHTTP)
	w.env = append(w.env, "ANTHROPIC_API_KEY="+secret)
	// The last turn reaches the budget exactly, so one token that is not counted lets another turn through.
	w.write("p.rego", fmt.Sprintf(conversationPolicy, total.Total()))
	flags := strings.Fields("--policy p.rego --secret ANTHROPIC_API_KEY@api.anthropic.com --report report.json")
	agent := string(fixture.Must(os.ReadFile("testdata/agent.py")))

	got := w.postern(w.runArgs(flags, "python3", "-S", "-c", agent)...)
	w.expect(got, 0, "key: postern_", fmt.Sprintf("after %d turns and %d tokens: 403", turns, total.Total()), "used up its budget")
	want.Lacks(t, got.stdout+got.stderr+fmt.Sprint(fixture.ReadTree(t, w.audit)), secret)
	want.Equal(t, len(origin.Seen()), turns)
	want.Equal(t, origin.Last().Header.Get("X-Api-Key"), secret)

	var recorded []fixture.ModelUsage
	var largestCall int64
	for _, r := range w.records(audit.KindResult) {
		recorded = append(recorded, fixture.ModelUsage{Fresh: r.TokensFresh, CacheRead: r.TokensCacheRead, CacheWrite: r.TokensCacheWrite, Output: r.TokensOut})
		want.Equal(t, fmt.Sprint(r.Model, r.Tools, r.TokensEstimated, r.Error), fmt.Sprint("claude-sonnet-4-5", []string{"read_file"}, false, ""))
		largestCall = max(largestCall, r.BytesOut)
	}
	want.Equal(t, recorded, api.Billed())
	if largestCall < 500_000 {
		t.Errorf("the history grew to only %d bytes", largestCall)
	}
	report := w.report()
	want.Equal(t, fixture.ModelUsage{Fresh: report.TokensFresh, CacheRead: report.TokensCacheRead, CacheWrite: report.TokensCacheWrite, Output: report.TokensOut}, total)
	want.Equal(t, report.TokensIn+report.TokensOut, total.Total())

	decisions := w.records(audit.KindHTTP)
	want.Equal(t, len(decisions), turns+1)
	for _, r := range decisions {
		if size := len(fixture.Must(json.Marshal(r))); size >= 4000 {
			t.Fatalf("record %d has %d bytes", r.Seq, size)
		}
	}
	w.expect(w.postern("audit", "verify"), 0)
}
