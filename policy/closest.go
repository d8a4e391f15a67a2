package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/dns/hostname"
	"postern/policy/internal/engine"
)

// A reach says how an allow rule stands to one host. The closer has the lower value.
type reach int

const (
	thisHost reach = iota
	// anyHost is that of a rule that spells out no host.
	anyHost
	otherHosts
)

// An attempt is an allow rule that did not hold.
type attempt struct {
	stop
	reach reach
}

// unnamedHost stands for a host of which no policy has heard.
const unnamedHost = "no-rule-names-this.invalid"

// rankAttempts returns the allow rules of a trace, the closest first. A rule is for
// the host if it spells it out, or if it fares otherwise with a host that nothing names.
func (p *Policy) rankAttempts(ctx context.Context, rules *ruleset, t *tracer, host string, input *ast.Term) ([]attempt, error) {
	query := rules.allowQuery()
	if query == nil {
		return nil, nil
	}
	options := t.traceOptions
	options.withValues = false
	elsewhere, err := p.trace(ctx, query, withHost(input, host, unnamedHost), options)
	var attempts []attempt
	for _, rule := range rules.rules {
		if ruleName(rule) != "allow" || rule.Default || isFlagRule(rule) || ctx.Err() != nil {
			continue
		}
		tried := attempt{stop: t.stopOf(rule), reach: thisHost}
		if !elsewhere.held[rule] && elsewhere.stopOf(rule).passed == tried.passed {
			tried.reach = p.spelledReach(rule, host)
		}
		attempts = append(attempts, tried)
	}
	slices.SortStableFunc(attempts, func(a, b attempt) int {
		return cmp.Or(cmp.Compare(a.reach, b.reach), cmp.Compare(b.passed, a.passed))
	})
	return attempts, cmp.Or(err, ctx.Err())
}

// allowQuery returns nil if there is no allow rule.
func (r *ruleset) allowQuery() ast.Body {
	if r == nil || len(r.names) == 0 || r.names[0] != "allow" {
		return nil
	}
	return r.query[:1]
}

// withHost returns input as if it were for another host.
func withHost(input *ast.Term, old, host string) *ast.Term {
	object, ok := input.Value.(ast.Object)
	if !ok {
		return input
	}
	changed := ast.NewObject()
	object.Foreach(func(key, value *ast.Term) {
		switch textOf(key) {
		case "host":
			value = ast.StringTerm(host)
		case "origin":
			value = ast.StringTerm(strings.Replace(textOf(value), "://"+hostname.Join(old, 0), "://"+host, 1))
		}
		changed.Insert(key, value)
	})
	return ast.NewTerm(changed)
}

// spelledReach goes by the hosts that a rule spells out, in itself, its helpers or its data.
func (p *Policy) spelledReach(rule *ast.Rule, host string) reach {
	finder := &nameFinder{policy: p, hosts: p.Reads(HTTP, "host") || p.Reads(TCP, "host"), seen: map[*ast.Rule]bool{}, found: map[string]bool{}}
	finder.search(rule)
	isNamed := func(text string) bool {
		if _, rest, isOrigin := strings.Cut(text, "://"); isOrigin {
			text = rest
		}
		pattern, err := hostname.ParsePattern(text)
		return err == nil && pattern.MatchHost(host)
	}
	for text := range finder.found {
		if isNamed(text) {
			return thisHost
		}
	}
	if len(finder.found) == 0 {
		return anyHost
	}
	return otherHosts
}

// A Miss says why no rule allowed an input.
type Miss struct {
	// Closest names the allow rule that came closest and the condition that failed in
	// it. It quotes only the policy, and is empty if there is no allow rule.
	Closest string
	// NamesHost is set if an allow rule is for the input's host, and AnyHost if one may be for any.
	NamesHost, AnyHost bool
}

// What explaining may cost. Each explanation is charged its time, and at least
// minExplainCost. The allowance comes back at a hundredth of the time that passes.
const (
	maxExplainEvents = 50_000
	maxExplainTime   = 250 * time.Millisecond
	minExplainCost   = 5 * time.Millisecond
	explainAllowance = 500 * time.Millisecond
	explainRefill    = 100

	maxQuotedCondition = 160
)

var errExplainedEnough = errors.New("too many refusals were explained just now")

// An Explainer explains one sandbox's refusals at a bounded cost, and remembers its
// answers. Its zero value is ready, and it is safe for concurrent use.
type Explainer struct {
	misses answers[Miss]

	// mu is held while one is explained. Others do not wait for it.
	mu sync.Mutex
	// paidAt is when the allowance is whole again.
	paidAt time.Time
}

// Miss explains the first of a request's readings that p does not allow. It fails if that would cost too much.
func (e *Explainer) Miss(ctx context.Context, p *Policy, kind Kind, readings ...*Input) (Miss, error) {
	rules := p.packages[kind]
	if rules != nil && p.confined != nil {
		return Miss{}, errors.New("a caller's Rego is not explained")
	}
	if rules.allowQuery() == nil || len(readings) == 0 {
		return Miss{}, nil
	}
	var key []byte
	if in := readings[0]; len(readings) == 1 && in.body == nil && !in.hasRawBody() {
		key = rules.appendKey(fmt.Appendf(make([]byte, 0, maxKeyBytes), "%s %s %s ", p.digest, kind, in.Host), in, false)
	}
	if miss, known := e.misses.recall(key); known {
		return miss, nil
	}
	if !e.mu.TryLock() {
		return Miss{}, errExplainedEnough
	}
	defer e.mu.Unlock()
	began := time.Now()
	owed := max(e.paidAt.Sub(began), 0)
	if owed >= explainAllowance*explainRefill {
		return Miss{}, errExplainedEnough
	}
	miss, err := p.miss(ctx, kind, readings)
	e.paidAt = began.Add(owed + max(time.Since(began), minExplainCost)*explainRefill)
	if err == nil && key != nil {
		e.misses.keep(key, miss)
	}
	return miss, err
}

func (p *Policy) miss(ctx context.Context, kind Kind, readings []*Input) (Miss, error) {
	ctx, cancel := context.WithTimeout(ctx, maxExplainTime)
	defer cancel()
	rules, limits := p.packages[kind], engine.Limits{FewValues: true}
	in, err := p.withBody(ctx, kind, p.firstRefused(ctx, kind, readings), limits)
	if err != nil {
		return Miss{}, err
	}
	input, err := inputTerm(in, rules.fields)
	if err != nil {
		return Miss{}, err
	}
	t, err := p.trace(ctx, rules.allowQuery(), input, traceOptions{maxEvents: maxExplainEvents, limits: limits})
	if err != nil {
		return Miss{}, err
	}
	attempts, err := p.rankAttempts(ctx, rules, t, in.Host, input)
	if err != nil || len(attempts) == 0 {
		return Miss{}, err
	}
	closest := attempts[0]
	return Miss{Closest: closest.String(), NamesHost: closest.reach == thisHost, AnyHost: closest.reach == anyHost}, nil
}

func (p *Policy) firstRefused(ctx context.Context, kind Kind, readings []*Input) *Input {
	last := len(readings) - 1
	for _, in := range readings[:last] {
		if d, err := p.Decide(ctx, kind, in); err != nil || !d.Allow || ctx.Err() != nil {
			return in
		}
	}
	return readings[last]
}

// String names the outermost and the innermost condition.
func (s stop) String() string {
	if len(s.lines) == 0 {
		return ""
	}
	quote := func(line Line) string { return cutText(oneLine(line.Text), maxQuotedCondition) }
	outer, inner := s.lines[0], s.lines[len(s.lines)-1]
	text := fmt.Sprintf("%s:%d", outer.File, outer.Line)
	if len(s.lines) > 1 {
		text += fmt.Sprintf(", %s, in %s at %s:%d", quote(outer), inner.Rule, inner.File, inner.Line)
	}
	if inner.False {
		return text + ", which is false: " + quote(inner)
	}
	return text + ", which needs " + quote(inner)
}
