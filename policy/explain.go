package policy

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"postern/policy/internal/engine"
)

// A Line is a place in a policy that bears on a decision.
type Line struct {
	// Rule is "allow", "deny" or another name that Postern asks for.
	Rule string `json:"rule"`
	// Held says whether the rule held. If it did, the place is the whole rule.
	// If not, it is the condition at which the rule stopped.
	Held bool `json:"held"`
	// File is empty for a flag.
	File string `json:"file"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Explain returns the rules and flags that held for an input. If nothing allowed
// it, it adds where each allow rule stopped. It is far slower than a decision.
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
		lines = append(lines, Line{Rule: "allow", Held: true, Text: "--registry " + in.Origin})
	}
	rules := p.packages[kind]
	if rules == nil || len(rules.query) == 0 {
		return lines, nil
	}
	t := &tracer{rules: setOf(rules.rules), running: map[uint64]*ast.Rule{}, held: map[*ast.Rule]bool{}, reached: map[*ast.Rule]*ast.Expr{}}
	session := p.engine.Start(ctx, input, engine.Limits{})
	defer session.Close()
	session.Tracer = t
	// With indexing off, a rule that a decision skips may fail. The trace is still right.
	_ = session.Solve(rules.query, func(topdown.QueryResult) error { return nil })
	var stopped []Line
	for _, rule := range rules.rules {
		switch name := ruleName(rule); {
		case strings.HasPrefix(rule.Location.File, "<flags>"), rule.Default && rule.Head.Value.Equal(ast.InternedTerm(false)):
		case t.held[rule]:
			lines = append(lines, lineAt(name, true, rule.Location))
		case name == "allow" && t.reached[rule] != nil:
			stopped = append(stopped, lineAt(name, false, t.reached[rule].Location))
		}
	}
	if !slices.ContainsFunc(lines, func(line Line) bool { return line.Rule == "allow" }) {
		lines = append(lines, stopped...)
	}
	return lines, session.Err()
}

func lineAt(rule string, held bool, at *ast.Location) Line {
	return Line{Rule: rule, Held: held, File: at.File, Line: at.Row, Text: string(at.Text)}
}

type tracer struct {
	rules   map[*ast.Rule]bool
	running map[uint64]*ast.Rule
	held    map[*ast.Rule]bool
	// reached is the furthest expression of each rule that was tried.
	reached map[*ast.Rule]*ast.Expr
}

func (*tracer) Enabled() bool               { return true }
func (*tracer) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (t *tracer) TraceEvent(event topdown.Event) {
	switch node := event.Node.(type) {
	case *ast.Rule:
		for rule := range t.rules {
			for branch := rule; branch != nil; branch = branch.Else {
				if branch == node {
					t.running[event.QueryID] = rule
					t.held[rule] = t.held[rule] || event.Op == topdown.ExitOp
				}
			}
		}
	case *ast.Expr:
		rule := t.running[event.QueryID]
		if last := t.reached[rule]; rule != nil && node.Location != nil && (last == nil || node.Index > last.Index) {
			t.reached[rule] = node
		}
	}
}
