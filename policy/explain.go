package policy

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/engine"
)

// A Line is a place in a policy that bears on a decision.
type Line struct {
	// Rule is "allow", "deny" or another name that Postern asks for. Where Depth is above 0, it is a helper's.
	Rule string `json:"rule"`
	// Held says whether the rule held. If it did, the place is the whole rule.
	// If not, it is the condition at which the rule stopped.
	Held bool `json:"held"`
	// File is empty for a flag.
	File string `json:"file"`
	Line int    `json:"line"`
	Text string `json:"text"`
	// False is set if the rule ran to its end with the value false. The place is then the whole rule.
	False bool `json:"false,omitempty"`
	// Closest marks the allow rule that came closest to holding.
	Closest bool `json:"closest,omitempty"`
	// Depth is above 0 for the condition that failed inside the line before.
	Depth int `json:"depth,omitempty"`
	// Values says what the parts of a failed condition were, one to a line.
	Values string `json:"values,omitempty"`
}

// Explain returns the rules and flags that held for an input. If nothing allowed
// it, it adds where each allow rule stopped, the closest first. It is far slower than a decision.
func (p *Policy) Explain(ctx context.Context, kind Kind, in *Input) ([]Line, error) {
	var fields []field
	if rules := p.packages[kind]; rules != nil {
		condensed, err := p.withBody(ctx, kind, in, engine.Limits{})
		if err != nil {
			return nil, err
		}
		in, fields = condensed, rules.fields
	}
	if p.confined != nil {
		got, err := p.askAbout(ctx, question{Topic: topicExplain, Kind: kind}, in)
		return got.Lines, err
	}
	input, err := inputTerm(in, fields)
	if err != nil {
		return nil, err
	}
	return p.explain(ctx, kind, in, input)
}

// ExplainRecorded is [Policy.Explain] for what [Recorded] returned.
func (p *Policy) ExplainRecorded(ctx context.Context, kind Kind, recorded json.RawMessage) ([]Line, error) {
	if p.confined != nil {
		got, err := p.confined.askAboutRecord(ctx, question{Topic: topicExplain, Kind: kind}, recorded)
		return got.Lines, err
	}
	r, err := readRecord(recorded)
	if err != nil {
		return nil, err
	}
	return p.explain(ctx, kind, &r.head, r.input)
}

// explain shows in to the flags, and input to the rules.
func (p *Policy) explain(ctx context.Context, kind Kind, in *Input, input *ast.Term) ([]Line, error) {
	var lines []Line
	if pattern, ok := p.flags.matchHost(kind, in.Host, in.Port); ok {
		lines = append(lines, Line{Rule: "allow", Held: true, Text: map[Kind]string{HTTP: "--allow ", TCP: "--allow-tcp "}[kind] + pattern.String()})
	} else if p.flags.allow(kind, in) {
		lines = append(lines, Line{Rule: "allow", Held: true, Text: "--registry " + in.registryOrigin()})
	}
	rules := p.packages[kind]
	if rules == nil || len(rules.query) == 0 {
		return lines, nil
	}
	t, err := p.trace(ctx, rules.query, input, traceOptions{withValues: true})
	for _, rule := range rules.rules {
		if t.held[rule] && !isFlagRule(rule) {
			lines = append(lines, lineAt(ruleName(rule), true, rule.Location))
		}
	}
	if err != nil || slices.ContainsFunc(lines, func(line Line) bool { return line.Rule == "allow" }) {
		return lines, err
	}
	attempts, err := p.rankAttempts(ctx, rules, t, in.Host, input)
	for i, tried := range attempts {
		if i == 0 && len(tried.lines) > 0 {
			tried.lines[0].Closest = true
		}
		lines = append(lines, tried.lines...)
	}
	return lines, err
}

func isFlagRule(rule *ast.Rule) bool { return strings.HasPrefix(rule.Location.File, "<flags>") }

func lineAt(rule string, held bool, at *ast.Location) Line {
	return Line{Rule: rule, Held: held, File: at.File, Line: at.Row, Text: string(at.Text)}
}
