// Package replay asks new rules about past decisions.
package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/policy"
)

// Unknown is the answer where the record lacks a fact.
const Unknown audit.Answer = "unknown"

// Rules take the place of those that were in force.
type Rules struct {
	// Policy may be nil, which keeps that of each record.
	Policy *policy.Policy
	// Guardrails replace the operator's. With none, guardrails are left out of the comparison.
	Guardrails []*policy.Policy
}

// A Change is a past decision that the new rules make differently, or may.
type Change struct {
	Sandbox string       `json:"sandbox"`
	ID      string       `json:"id"`
	Time    time.Time    `json:"time"`
	Request string       `json:"request"`
	Was     audit.Answer `json:"was"`
	Now     audit.Answer `json:"now"`
	Reasons []string     `json:"reasons,omitempty"`
	Lacks   []string     `json:"lacks,omitempty"`
	// Effects are the credentials, alerts, asks and marks that differ.
	Effects []auditlog.Difference `json:"effects,omitempty"`
}

func (c Change) String() string {
	details := slices.Clone(c.Reasons)
	if len(c.Lacks) > 0 {
		details = []string{"the record lacks " + strings.Join(c.Lacks, ", ")}
	}
	for _, effect := range c.Effects {
		details = append(details, effect.String())
	}
	line := fmt.Sprintf("%s -> %s  %s", c.Was, c.Now, c.Request)
	if len(details) > 0 {
		line += ": " + strings.Join(details, "; ")
	}
	return fmt.Sprintf("%s [%s %s]", line, c.Sandbox, c.ID)
}

// Totals count the decisions that the query picked.
type Totals struct {
	Decisions int `json:"decisions"`
	Changed   int `json:"changed"`
	Unknown   int `json:"unknown"`
	// Doubts name the sandboxes whose marks could not be followed.
	Doubts []string `json:"doubts"`
}

type replay struct {
	Rules
	stored auditlog.Policies
	// isOperators says, by digest, whether the new guardrails replace a recorded one.
	isOperators map[string]bool
	// marks is nil unless the rules may read them.
	marks *markBook
}

// Run calls found for each change among the decisions that q picks.
func Run(ctx context.Context, q auditlog.Query, rules Rules, found func(Change)) (Totals, error) {
	p := &replay{Rules: rules, stored: auditlog.NewPolicies(q.Dir), isOperators: map[string]bool{}}
	if rules.Policy == nil || len(rules.Guardrails) > 0 || readsMarks(rules.Policy) {
		p.marks = newMarkBook()
	}
	totals := Totals{Doubts: []string{}}
	// A request that the filter leaves out may set a mark for one that it picks.
	passes := q.Matcher()
	q.Filter = auditlog.Filter{Sandboxes: q.Sandboxes}
	err := q.Each(ctx, func(r *audit.Record, _ []byte) error {
		isPicked := passes(r)
		if r.Kind == audit.KindStart && p.marks != nil {
			p.marks.start(r)
		}
		if r.Verdict == "" || !isPicked && (p.marks == nil || r.Kind != audit.KindHTTP) {
			return nil
		}
		c, doubt, err := p.compare(ctx, r)
		if err != nil || !isPicked {
			return err
		}
		totals.Decisions++
		if doubt != "" && !slices.Contains(totals.Doubts, doubt) {
			totals.Doubts = append(totals.Doubts, doubt)
		}
		switch {
		case c.Now == Unknown:
			totals.Unknown++
		case c.Now != c.Was || len(c.Effects) > 0:
			totals.Changed++
		default:
			return nil
		}
		found(c)
		return nil
	})
	return totals, err
}

// sides holds the rules of one record, each list with its policy first.
type sides struct {
	// recorded has all that were in force, and old those that are compared.
	recorded, old, next []*policy.Policy
}

func (p *replay) sidesOf(ctx context.Context, r *audit.Record) (s sides, err error) {
	for _, digest := range append([]string{r.Policy}, r.Guardrails...) {
		one, err := p.stored.Get(ctx, digest)
		if err != nil {
			return s, err
		}
		s.recorded = append(s.recorded, one)
	}
	s.old, s.next = s.recorded[:1], []*policy.Policy{p.Policy}
	if p.Policy == nil {
		s.next[0] = s.recorded[0]
	}
	if len(p.Guardrails) == 0 {
		return s, nil
	}
	s.old = s.recorded
	s.next = append(s.next, p.Guardrails...)
	for _, guardrail := range s.recorded[1:] {
		if _, known := p.isOperators[guardrail.Digest()]; !known {
			p.isOperators[guardrail.Digest()] = guardrail.IsFromFiles()
		}
		if !p.isOperators[guardrail.Digest()] {
			s.next = append(s.next, guardrail)
		}
	}
	return s, nil
}

// compare also says why the marks that it went by may be wrong.
func (p *replay) compare(ctx context.Context, r *audit.Record) (c Change, doubt string, err error) {
	s, err := p.sidesOf(ctx, r)
	if err != nil {
		return c, "", err
	}
	inputs := auditlog.Inputs(r)
	if p.marks != nil && slices.ContainsFunc(s.next, readsMarks) {
		inputs, doubt, err = p.marks.rewrite(r)
		if err != nil {
			return c, "", fmt.Errorf("record %d of %s: %w", r.Seq, r.Sandbox, err)
		}
	}
	was := judge(ctx, s.old, r, auditlog.Inputs(r))
	was.policyAllows = r.Verdict == audit.Allow
	c = Change{Sandbox: r.Sandbox, ID: r.ID, Time: r.Time, Request: auditlog.Subject(r), Was: was.answer()}
	c.Lacks, err = newlyLacking(ctx, s, r, inputs)
	if err != nil {
		return c, "", err
	}
	now := judge(ctx, s.next, r, inputs)
	if len(c.Lacks) > 0 {
		c.Now = Unknown
		p.marks.guess(r, slices.ContainsFunc(s.next, (*policy.Policy).SetsMarks))
		return c, doubt, nil
	}
	c.Now, c.Effects = now.answer(), auditlog.Effects(r, was.Outcome, now.Outcome)
	// A grant or observe mode lifts the policy's refusal, but not a guardrail's.
	isLifted := r.Decision == audit.Allow && r.Verdict == audit.Deny
	if isLifted && !now.guardrailsAllow {
		c.Was = audit.Allow
	}
	if c.Now != c.Was {
		c.Reasons = now.Reasons
	}
	if p.wouldPass(r, now) {
		// Guardrails that are left out still set theirs.
		p.marks.set(r, auditlog.Union(now.Marks, auditlog.Without(r.Marks, was.Marks)))
	}
	return c, doubt, nil
}

// wouldPass takes a request that would be held for approved, unless it was turned down.
func (p *replay) wouldPass(r *audit.Record, now judgement) bool {
	switch r.By {
	case audit.ByPolicy:
		return now.Allow
	case audit.ByGuardrail:
		return now.Allow && len(p.Guardrails) > 0
	case audit.ByApprover:
		return now.Allow && len(now.Asks) == 0
	case audit.ByGrant:
		return now.guardrailsAllow && !now.Denied
	case audit.ByObserve:
		return now.guardrailsAllow
	}
	return false
}

// A judgement is the outcome of a policy and its guardrails.
type judgement struct {
	auditlog.Outcome
	policyAllows, guardrailsAllow bool
}

func (j judgement) answer() audit.Answer {
	if j.policyAllows && j.guardrailsAllow {
		return audit.Allow
	}
	return audit.Deny
}

// judge refuses where a rule fails, as the gateway does.
func judge(ctx context.Context, rules []*policy.Policy, r *audit.Record, inputs []json.RawMessage) judgement {
	j := judgement{Outcome: auditlog.Outcome{Allow: true}, guardrailsAllow: true}
	for i, p := range rules {
		one, err := auditlog.Derive(ctx, p, r.Kind, inputs)
		if err != nil {
			one = auditlog.Outcome{Denied: true, Reasons: []string{"the policy fails: " + err.Error()}}
		}
		if i == 0 {
			j.policyAllows = one.Allow
		} else if !one.Allow {
			j.guardrailsAllow, one.Denied = false, true
			one.Reasons = append(one.Reasons, "a guardrail does not allow it")
		}
		j.Outcome = j.And(one)
	}
	return j
}

// newlyLacking leaves out what the rules in force asked for too, since that was truly absent.
func newlyLacking(ctx context.Context, s sides, r *audit.Record, inputs []json.RawMessage) ([]string, error) {
	lacking, err := lacks(ctx, s.next, r.Kind, inputs)
	if err != nil || len(lacking) == 0 {
		return nil, err
	}
	absent, err := lacks(ctx, s.recorded, r.Kind, auditlog.Inputs(r))
	return auditlog.Without(lacking, absent), err
}

func lacks(ctx context.Context, rules []*policy.Policy, kind audit.Kind, inputs []json.RawMessage) (all []string, err error) {
	for _, p := range rules {
		for _, input := range inputs {
			names, err := p.Lacks(ctx, policy.Kind(kind), input)
			if err != nil {
				return nil, err
			}
			all = auditlog.Union(all, names)
		}
	}
	return all, nil
}
