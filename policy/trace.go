package policy

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"postern/policy/internal/engine"
)

// What a failed condition shows at most.
const (
	maxShownValue = 200
	maxShownDepth = 8
)

type traceOptions struct {
	withValues bool
	// maxEvents ends the trace early, unless it is 0.
	maxEvents int
	limits    engine.Limits
}

// A tracer keeps, for each rule that was tried, how far it came and what failed there.
type tracer struct {
	traceOptions
	input  *ast.Term
	stop   context.CancelFunc
	events int
	// topOf leads from an else branch to its rule.
	topOf map[*ast.Rule]*ast.Rule
	runs  map[uint64]*run
	held  map[*ast.Rule]bool
	// latest has the last run of each rule and else branch.
	latest   map[*ast.Rule]*run
	compiler *ast.Compiler
}

// A run is one evaluation of a body: a rule's, or one within a rule.
type run struct {
	rule *ast.Rule
	body ast.Body
	// caller is the step that began it.
	caller *step
	// steps has the latest try of each expression, and current the one under way.
	steps    map[int]*step
	current  *step
	furthest *step
	ended    bool
	isFalse  bool
}

// A step is one try of an expression.
type step struct {
	expr *ast.Expr
	// failed are the runs that it began, and that did not reach their end.
	failed []*run
	// answered is set if a rule that it called gave a value.
	answered bool
	values   string
}

// trace fails only if it ran out of time or events.
func (p *Policy) trace(ctx context.Context, query ast.Body, input *ast.Term, options traceOptions) (*tracer, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	t := &tracer{
		traceOptions: options, input: input, stop: stop, compiler: p.engine.Compiler,
		topOf: map[*ast.Rule]*ast.Rule{}, runs: map[uint64]*run{}, held: map[*ast.Rule]bool{}, latest: map[*ast.Rule]*run{},
	}
	session := p.engine.Start(ctx, input, options.limits)
	defer session.Close()
	session.Tracer = t
	// With indexing off, a rule that a decision skips may fail. The trace is still right.
	_ = session.Solve(query, func(topdown.QueryResult) error { return nil })
	return t, session.Err()
}

func (*tracer) Enabled() bool               { return true }
func (*tracer) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

// maxRuns bounds the memory of a trace that has no limit on its events.
const maxRuns = 200_000

func (t *tracer) TraceEvent(event topdown.Event) {
	t.events++
	if t.maxEvents > 0 && t.events > t.maxEvents || len(t.runs) > maxRuns {
		t.stop()
		return
	}
	if event.Op == topdown.EnterOp {
		t.enter(event)
		return
	}
	r := t.runs[event.QueryID]
	expr, isExpr := event.Node.(*ast.Expr)
	switch {
	case r == nil || r.body == nil:
	case !isExpr && event.Op == topdown.ExitOp:
		t.exit(r, event)
	case !isExpr:
	case event.Op == topdown.EvalOp:
		r.current = &step{expr: expr}
		r.steps[expr.Index] = r.current
		if r.furthest == nil || expr.Index > r.furthest.expr.Index {
			r.furthest = r.current
		}
	case event.Op == topdown.RedoOp:
		r.current = r.steps[expr.Index]
	case event.Op == topdown.FailOp && t.withValues && r.furthest != nil && r.furthest == r.steps[expr.Index]:
		r.furthest.values = t.valuesAt(r, event)
	}
}

func (t *tracer) enter(event topdown.Event) {
	r := &run{steps: map[int]*step{}}
	if parent := t.runs[event.ParentID]; parent != nil {
		r.caller = parent.current
	}
	t.runs[event.QueryID] = r
	switch node := event.Node.(type) {
	case *ast.Rule:
		r.rule, r.body = node, node.Body
		t.latest[node] = r
		if node.Else != nil {
			t.topOf[node.Else] = cmp.Or(t.topOf[node], node)
		}
	case ast.Body:
		r.body = node
	default:
		// The loop of an "every". Its rounds belong to that step.
		r.current = r.caller
		return
	}
	if r.caller != nil {
		r.caller.failed = append(r.caller.failed, r)
	}
}

func (t *tracer) exit(r *run, event topdown.Event) {
	r.ended = true
	if r.caller != nil {
		r.caller.failed = slices.DeleteFunc(r.caller.failed, func(other *run) bool { return other == r })
	}
	if r.rule == nil {
		return
	}
	r.isFalse = r.rule.Head.Value != nil && event.Plug(r.rule.Head.Value).Equal(ast.InternedTerm(false))
	if r.isFalse {
		return
	}
	t.held[cmp.Or(t.topOf[r.rule], r.rule)] = true
	if r.caller != nil {
		r.caller.answered = true
	}
}

// condition returns the expressions that the compiler made of the one written condition at which r stopped.
func (r *run) condition() ast.Body {
	first := min(r.furthest.expr.Index, len(r.body)-1)
	last := first
	for first > 0 && r.body[first-1].Generated {
		first--
	}
	for last < len(r.body)-1 && r.body[last].Generated {
		last++
	}
	return r.body[first : last+1]
}

var plainName = regexp.MustCompile(`^\w+$`)

// valuesAt names the parts of a condition that has just failed, with their values.
func (t *tracer) valuesAt(r *run, event topdown.Event) string {
	var values []string
	note := func(at *ast.Location, value *ast.Term) {
		if at == nil {
			return
		}
		shown := "absent"
		if value != nil {
			shown = cutText(value.String(), maxShownValue)
		}
		if line := fmt.Sprintf("%s is %s", oneLine(string(at.Text)), shown); !slices.Contains(values, line) {
			values = append(values, line)
		}
	}
	for _, expr := range r.condition() {
		if expr.Index == r.furthest.expr.Index {
			break
		}
		if operands := expr.Operands(); len(operands) > 0 {
			result := operands[len(operands)-1]
			if expr.IsEquality() {
				result = operands[0]
			}
			if value := event.Plug(result); value.IsGround() && !ast.ContainsRefs(value) {
				note(expr.Location, value)
			}
		}
	}
	if r.furthest.expr.IsEvery() {
		return ""
	}
	ast.WalkTerms(r.furthest.expr, func(term *ast.Term) bool {
		if ref, ok := term.Value.(ast.Ref); ok && ref.HasPrefix(ast.InputRootRef) && len(ref) > 1 && ref.IsGround() {
			note(term.Location, termAt(t.input, ref[1:]))
		}
		if _, isVar := term.Value.(ast.Var); isVar && term.Location != nil && plainName.Match(term.Location.Text) {
			if value := event.Plug(term); value.IsGround() {
				note(term.Location, value)
			}
		}
		return false
	})
	return strings.Join(values, "\n")
}

// termAt returns nil if there is no such value.
func termAt(term *ast.Term, path ast.Ref) *ast.Term {
	value, err := term.Value.Find(path)
	if err != nil {
		return nil
	}
	return ast.NewTerm(value)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func cutText(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}

// A stop is where a run ended without holding.
type stop struct {
	// lines lead from the run's own condition to the innermost one.
	lines []Line
	// passed counts the conditions that held on that way.
	passed int
}

// stopOf returns the furthest stop among the branches of a rule. It has no lines if the rule was not tried.
func (t *tracer) stopOf(rule *ast.Rule) stop {
	var runs []*run
	for branch := rule; branch != nil; branch = branch.Else {
		if r := t.latest[branch]; r != nil {
			runs = append(runs, r)
		}
	}
	return t.furthestStop(runs, ruleName(rule), 0)
}

func (t *tracer) furthestStop(runs []*run, name string, depth int) (best stop) {
	for _, r := range runs {
		if s := t.stopAt(r, name, depth); len(s.lines) > 0 && (best.lines == nil || s.passed > best.passed) {
			best = s
		}
	}
	return best
}

func (t *tracer) stopAt(r *run, name string, depth int) (s stop) {
	if r.rule != nil && depth > 0 {
		name = helperName(r.rule)
	}
	if r.isFalse && !r.rule.Default {
		line := lineAt(name, false, r.rule.Location)
		line.False, line.Depth = true, depth
		return stop{lines: []Line{line}}
	}
	if r.ended || r.furthest == nil || depth > maxShownDepth {
		return s
	}
	condition := r.condition()
	written := condition[len(condition)-1]
	if written.Location == nil {
		return s
	}
	for _, expr := range r.body[:condition[0].Index] {
		if !expr.Generated {
			s.passed++
		}
	}
	line := lineAt(name, false, written.Location)
	line.Depth, line.Values = depth, r.furthest.values
	isLoop := r.furthest.expr.IsEvery()
	if isLoop && depth > 0 {
		depth-- // The condition inside the loop takes its place.
	}
	inner := t.furthestStop(t.causesOf(r.furthest), name, depth+1)
	s.passed += inner.passed
	s.lines = append([]Line{line}, inner.lines...)
	if isLoop && line.Depth > 0 && inner.lines != nil {
		s.lines = inner.lines
	}
	return s
}

// argumentChecks is where the library looks for a policy's own mistakes. To find none says nothing about a request.
var argumentChecks = libraryRef.Append(ast.StringTerm("argument"))

// causesOf returns the runs whose failure made a step fail.
func (t *tracer) causesOf(failed *step) []*run {
	if failed.expr.IsEvery() {
		return failed.failed
	}
	if failed.expr.Negated || failed.answered {
		return nil
	}
	runs := slices.Clone(failed.failed)
	if len(runs) == 0 {
		// A helper without arguments runs only for the first rule that uses it.
		ast.WalkRefs(failed.expr, func(ref ast.Ref) bool {
			rules := t.compiler.GetRulesExact(ref.GroundPrefix())
			if !slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return t.held[rule] || len(rule.Head.Args) > 0 }) {
				for _, rule := range rules {
					runs = append(runs, t.latest[rule])
				}
			}
			return false
		})
	}
	// A set or a comprehension has a value whether or not its body holds.
	return slices.DeleteFunc(runs, func(r *run) bool {
		return r == nil || r.rule == nil || r.rule.Head.RuleKind() == ast.MultiValue || r.rule.Module.Package.Path.Equal(argumentChecks)
	})
}

// helperName is "github.push" for a rule of the library, and otherwise the rule's own name.
func helperName(rule *ast.Rule) string {
	if path := rule.Module.Package.Path; path.HasPrefix(libraryRef) {
		return textOf(path[len(path)-1]) + "." + ruleName(rule)
	}
	return ruleName(rule)
}
