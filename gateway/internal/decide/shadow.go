package decide

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"postern/audit"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/rules"
	"postern/policy"
)

// shadowPatience is how long a request waits for its body and for memory, for the sake of a shadow alone.
const shadowPatience = 5 * time.Second

// A Shadow asks a second policy, whose answer changes nothing. A nil one asks nothing.
type Shadow struct {
	parser parse.Parser
	rules  *rules.Set

	mu sync.Mutex
	// marks are those that it would have set.
	marks []string
}

// NewShadow returns nil if p is. The sandbox has these marks already.
func NewShadow(p *policy.Policy, parser *parse.Parser, marks []string) *Shadow {
	if p == nil {
		return nil
	}
	return &Shadow{parser: *parser, rules: rules.New([]*policy.Policy{p}, policy.Sandbox{}), marks: marks}
}

// Compare returns v with the shadow's answer, if that differs from the policy's.
func (s *Shadow) Compare(v Verdict) Verdict {
	if s == nil {
		return v
	}
	return s.compare(v, func(ctx context.Context, p *parse.Parser) (parse.Request, error) { return p.Reread(ctx, v.Request) })
}

// CompareMessage is [Shadow.Compare] for a message on the WebSocket of upgrade.
func (s *Shadow) CompareMessage(v Verdict, upgrade *Verdict, payload []byte) Verdict {
	if s == nil {
		return v
	}
	return s.compare(v, func(ctx context.Context, p *parse.Parser) (parse.Request, error) {
		return p.Message(ctx, new(upgrade.Request.Head()), upgrade.ID, payload, nil)
	})
}

func (s *Shadow) compare(v Verdict, read func(context.Context, *parse.Parser) (parse.Request, error)) Verdict {
	if v.Answer == "" {
		return v
	}
	ctx := context.Background()
	if v.flow != nil {
		ctx = v.flow.ctx
	}
	ctx, cancel := context.WithTimeout(ctx, shadowPatience)
	defer cancel()
	answer := &audit.Shadow{Policy: s.rules.Policy().Digest()}
	var theirs policy.Decision
	request, err := read(ctx, s.parserFor(v.Readings[0]))
	if err == nil {
		theirs, err = decideAll(s.rules.Policy(), request.Kind(), request.Readings())
	}
	if errors.Is(err, parse.ErrStreamed) || errors.Is(err, memory.ErrNoRoom) || err != nil && ctx.Err() != nil {
		answer.Error = err.Error()
		v.Shadow = answer
		return v
	}
	if err != nil {
		// In force, it would refuse what it cannot read or decide.
		theirs = policy.Decision{Denied: true, Reasons: []string{err.Error()}}
	}
	if v.allow && theirs.Allow {
		s.mark(theirs.Marks)
	}
	own, err := decideAll(v.Rules.Policy(), v.Request.Kind(), v.Readings)
	if err == nil && !agree(own, theirs) {
		v.Shadow = describe(answer, theirs)
	} else if v.allow && request.JudgesMessages() && !v.Request.JudgesMessages() {
		answer.Error = "it would judge this WebSocket's messages, which the enforced policy does not read"
		v.Shadow = answer
	}
	return v
}

// parserFor returns one that gives the shadow the circumstances in which judged was.
func (s *Shadow) parserFor(judged *policy.Input) *parse.Parser {
	s.mu.Lock()
	defer s.mu.Unlock()
	parser, marks := s.parser, s.marks
	parser.Complete = func(in *policy.Input) *rules.Set {
		in.Sandbox = judged.Sandbox
		in.Sandbox.Marks = marks
		in.Usage = judged.Usage
		in.Time = judged.Time
		return s.rules
	}
	return &parser
}

func (s *Shadow) mark(marks []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if all := union(s.marks, marks); len(all) > len(s.marks) && len(all) <= maxMarks {
		s.marks = slices.Sorted(slices.Values(all))
	}
}

// agree leaves out the wording of refusals, and what matters only to a request that is allowed.
func agree(a, b policy.Decision) bool {
	if a.Allow != b.Allow || !slices.Equal(a.Alerts, b.Alerts) {
		return false
	}
	return !a.Allow || slices.Equal(a.Asks, b.Asks) && slices.Equal(a.Marks, b.Marks) && slices.Equal(a.Withhold, b.Withhold)
}

func describe(answer *audit.Shadow, d policy.Decision) *audit.Shadow {
	answer.Verdict = audit.Deny
	answer.Reasons = d.Reasons
	answer.Alerts = d.Alerts
	switch {
	case d.Allow:
		answer.Verdict = audit.Allow
		answer.Asks = d.Asks
		answer.Marks = d.Marks
		answer.Withhold = d.Withhold
	case !d.Denied:
		answer.Reasons = []string{noRule}
	}
	return answer
}
