package replay_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/internal/auditlog/replay"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const open = "package postern.http\nallow := true\n"

func load(t *testing.T, text string, isGuardrail bool) *policy.Policy {
	return fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{fixture.File(t, "p.rego", text)}, Guardrail: isGuardrail}))
}

type log struct {
	t        *testing.T
	dir, key string
	// rules are the policy and its guardrails.
	rules []*policy.Policy
}

func newLog(t *testing.T, rules ...*policy.Policy) log {
	return log{t, t.TempDir(), filepath.Join(t.TempDir(), "key"), rules}
}

// write records a request to each host as a gateway would. Only api.test has a credential.
func (l log) write(sandbox string, start audit.Record, hosts ...string) {
	stream := fixture.Must(audit.Create(audit.Options{Dir: l.dir, Sandbox: sandbox, KeyFile: l.key}))
	start.Kind = audit.KindStart
	want.NoError(l.t, stream.Write(&start))
	var marks []string
	for _, host := range hosts {
		in := &policy.Input{Method: "GET", Scheme: "https", Host: host, Port: 443, Sandbox: policy.Sandbox{Marks: marks}, Headers: map[string][]string{"accept": {"x"}}}
		if host == "api.test" {
			in.Credentials = []string{"token"}
		}
		r := audit.Record{Kind: audit.KindHTTP, Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy, Input: policy.Recorded(policy.HTTP, in, l.rules...)}
		for i, p := range l.rules {
			want.NoError(l.t, stream.StorePolicy(p.Digest(), p.Archive()))
			d := fixture.Must(p.Decide(l.t.Context(), policy.HTTP, in))
			r.Marks = append(r.Marks, d.Marks...)
			if i == 0 {
				r.Policy = p.Digest()
			} else {
				r.Guardrails = append(r.Guardrails, p.Digest())
			}
			if !d.Allow && i == 0 {
				r.Decision, r.Verdict = audit.Deny, audit.Deny
			} else if !d.Allow {
				r.Decision, r.By = audit.Deny, audit.ByGuardrail
			}
		}
		marks = auditlog.Union(marks, r.Marks)
		want.NoError(l.t, stream.Write(&r))
	}
	want.NoError(l.t, stream.Close())
}

var recordID = regexp.MustCompile(` \[(\w+) \w+\]$`)

func (l log) replay(filter auditlog.Filter, own *policy.Policy, guardrails ...*policy.Policy) (lines []string) {
	totals, err := replay.Run(l.t.Context(), auditlog.Query{Dir: l.dir, Filter: filter}, replay.Rules{Policy: own, Guardrails: guardrails}, func(c replay.Change) {
		lines = append(lines, recordID.ReplaceAllString(strings.Replace(c.String(), "GET https://", "", 1), " in $1"))
	})
	want.NoError(l.t, err)
	want.Equal(l.t, totals.Changed+totals.Unknown, len(lines))
	return append(lines, totals.Doubts...)
}

func TestEffectsAreListedBothWays(t *testing.T) {
	plain := load(t, open, false)
	busy := load(t, open+"withhold contains `token`\nalert contains `seen` if input.host == `a.test`\n"+
		"ask contains `why` if input.host == `b.test`\nmark contains `m` if input.host == `b.test`", false)
	hosts := []string{"api.test", "a.test", "b.test", "c.test"}
	before, after := newLog(t, plain), newLog(t, busy)
	before.write("one", audit.Record{}, hosts...)
	after.write("one", audit.Record{}, hosts...)
	want.Equal(t, before.replay(auditlog.Filter{}, busy), []string{
		"allow -> allow  api.test: would withhold: token in one",
		"allow -> allow  a.test: would alert: seen in one",
		"allow -> allow  b.test: would ask: why; would mark: m in one",
	})
	want.Equal(t, after.replay(auditlog.Filter{}, plain), []string{
		"allow -> allow  api.test: would no longer withhold: token in one",
		"allow -> allow  a.test: would no longer alert: seen in one",
		"allow -> allow  b.test: would no longer ask: why; would no longer mark: m in one",
	})
	want.Equal(t, after.replay(auditlog.Filter{}, busy), nil)
}

func TestTheNewPolicysOwnMarksAreFollowed(t *testing.T) {
	const refuses = "deny contains `tainted` if { input.host == `public.test`; `private` in input.sandbox.marks }\n"
	marking := load(t, open+refuses+"mark contains `private` if input.host == `private.test`", false)
	l := newLog(t, load(t, open, false))
	l.write("one", audit.Record{}, "public.test", "private.test", "public.test")
	l.write("other", audit.Record{}, "public.test")
	l.write("early", audit.Record{Parent: "one", ParentSeq: 2}, "public.test")
	l.write("late", audit.Record{Parent: "one", ParentSeq: 4}, "public.test")
	public := auditlog.Filter{Hosts: []hostname.Pattern{{Host: "public.test"}}}
	want.Equal(t, l.replay(public, marking), []string{"allow -> deny  public.test: tainted in one", "allow -> deny  public.test: tainted in late"})
	want.Equal(t, l.replay(auditlog.Filter{Sandboxes: []string{"late"}}, marking), []string{
		"the marks of late cannot be followed for certain: its earlier records, or its parent's, are not among those read",
	})
	blind := load(t, open+refuses+"mark contains `private` if { input.host == `private.test`; input.headers.accept[0] == `x` }", false)
	want.Has(t, strings.Join(l.replay(public, blind), "\n"), "the marks of one cannot be followed for certain: the answer for")

	marked := newLog(t, marking)
	marked.write("one", audit.Record{}, "private.test", "public.test")
	want.Equal(t, marked.replay(auditlog.Filter{}, marking), nil)
	want.Equal(t, marked.replay(public, load(t, open+refuses, false)), []string{"deny -> allow  public.test in one"})
}

func TestGuardrailsReplaceTheOperatorsAndNotACallers(t *testing.T) {
	refusing := func(host string) *policy.Policy {
		return load(t, open+"deny contains `no` if input.host == `"+host+"`", true)
	}
	callers := fixture.Must(policy.Load(t.Context(), policy.Sources{Allow: []hostname.Pattern{{Host: "a.test"}, {Host: "b.test"}}, Guardrail: true}))
	l := newLog(t, load(t, open, false), refusing("a.test"), callers)
	l.write("one", audit.Record{}, "a.test", "b.test", "c.test")
	want.Equal(t, l.replay(auditlog.Filter{}, l.rules[0]), nil)
	want.Equal(t, l.replay(auditlog.Filter{}, nil, refusing("a.test")), nil)
	want.Equal(t, l.replay(auditlog.Filter{}, nil, refusing("b.test")), []string{
		"deny -> allow  a.test in one", "allow -> deny  b.test: a guardrail does not allow it; no in one",
	})
}
