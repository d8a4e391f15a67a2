package auditlog_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// writeShadowed adds a stream with a decision about host for each answer, and returns the file of the shadow's archive.
func (f folder) writeShadowed(sandbox, host string, answers ...*audit.Shadow) string {
	shadow := fixture.Must(policy.Load(f.t.Context(), policy.Sources{}))
	stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: sandbox, KeyFile: f.key}))
	want.NoError(f.t, stream.StorePolicy(f.policy.Digest(), f.policy.Archive()))
	want.NoError(f.t, stream.StorePolicy(shadow.Digest(), shadow.Archive()))
	want.NoError(f.t, stream.Write(&audit.Record{Kind: audit.KindStart, Policy: f.policy.Digest(), Shadow: &audit.Shadow{Policy: shadow.Digest()}}))
	verdict := map[bool]audit.Answer{true: audit.Allow, false: audit.Deny}[host == "a.example"]
	for _, answer := range answers {
		if answer != nil {
			answer.Policy = shadow.Digest()
		}
		want.NoError(f.t, stream.Write(&audit.Record{
			Kind: audit.KindHTTP, Policy: f.policy.Digest(), Decision: verdict, Verdict: verdict, By: audit.ByPolicy, Shadow: answer,
			Input: policy.Recorded(policy.HTTP, &policy.Input{Host: host}, f.policy),
		}))
	}
	want.NoError(f.t, stream.Close())
	return filepath.Join(f.dir, "policies", strings.TrimPrefix(shadow.Digest(), "sha256:"))
}

func TestAShadowsDifferencesAreAddedUp(t *testing.T) {
	f := newFolder(t)
	f.write("plain", "a.example")
	refusal := &audit.Shadow{Verdict: audit.Deny, Reasons: []string{"no"}}
	f.writeShadowed("one", "a.example", nil, &audit.Shadow{Error: "streamed"}, &audit.Shadow{Verdict: audit.Allow, Asks: []string{"why"}}, refusal, refusal)
	f.writeShadowed("two", "b.example", &audit.Shadow{Verdict: audit.Allow})
	sum := func(filter auditlog.Filter) []string {
		report := fixture.Must(auditlog.SummarizeShadow(t.Context(), auditlog.Query{Dir: f.dir, Filter: filter}))
		lines := []string{fmt.Sprint(len(report.Shadows), report.Decisions, report.Different, report.NotJudged)}
		for _, g := range report.Groups {
			lines = append(lines, fmt.Sprintf("%s %s %s %d", g.Kind, g.Host, g.Reason, g.Count))
		}
		return lines
	}
	want.Equal(t, sum(auditlog.Filter{}), []string{
		"1 6 4 1", "refused a.example no 2", "allowed b.example no rule allows it 1", "ask_added a.example why 1", "not_judged a.example streamed 1",
	})
	want.Equal(t, sum(auditlog.Filter{Hosts: []hostname.Pattern{{Host: "a.example"}}})[0], "1 5 3 1")
}

func TestAShadowsArchiveIsKeptAndVerified(t *testing.T) {
	f := newFolder(t)
	f.write("old", "a.example")
	cutoff := time.Now()
	archive := f.writeShadowed("new", "a.example", nil)
	unnamed := filepath.Join(filepath.Dir(archive), strings.Repeat("0", 64))
	want.NoError(t, os.WriteFile(unnamed, nil, 0o600))
	for _, file := range []string{archive, unnamed} {
		want.NoError(t, os.Chtimes(file, time.Time{}, cutoff.Add(-24*time.Hour)))
	}
	_, _, err := audit.Prune(t.Context(), f.dir, audit.PruneOptions{KeyFile: f.key, Before: cutoff})
	want.NoError(t, err)
	want.Error(t, os.Remove(unnamed))
	want.Equal(t, f.verify(f.dir), auditlog.Intact)
	want.NoError(t, os.Remove(archive))
	want.Equal(t, f.verify(f.dir), auditlog.Altered)
}

func TestHeldRequestsAreDescribedAndAreInScope(t *testing.T) {
	input := policy.Recorded(policy.HTTP, &policy.Input{Method: "DELETE", Scheme: "https", Host: "a.example", Port: 443})
	var z auditlog.Summarizer
	for line, r := range map[string]audit.Record{
		"(held as h1, approved by ann: why) (marks m)":   {Decision: audit.Allow, By: audit.ByPolicy, Who: "ann", Marks: []string{"m"}},
		"(by approver) (held as h1, turned down by ann)": {Decision: audit.Deny, By: audit.ByApprover, Who: "ann"},
		"(held as h1, not answered) (shadow: deny: no)":  {Decision: audit.Deny, By: audit.ByApprover, Shadow: &audit.Shadow{Verdict: audit.Deny, Reasons: []string{"no"}}},
	} {
		r.Kind, r.Input, r.Verdict, r.Approval, r.Asks = audit.KindHTTP, input, audit.Allow, "h1", []string{"why"}
		_, text := auditlog.Describe(&r)
		want.Has(t, text, line)
		z.Add(&r)
	}
	s := z.Sandboxes()[0].Clone()
	want.Equal(t, fmt.Sprint(s.Held, s.Unapproved, s.Refusals, s.OutOfScope, s.Marks), "3 2 2 0 map[m:1]")
}
