// Package partial tells which unknown parts of an input a rule's value can
// depend on, given the known parts.
//
// It evaluates each rule without the expressions that involve an unknown.
// Leaving conditions out can only add solutions, so a rule that has none left is
// undefined whatever the unknowns hold. OPA's own partial evaluator is not used:
// it is much slower, and it drops residual bodies that fail its type check, even
// negated ones that would have held.
package partial

import (
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// A Mask has bit i set for the i-th unknown.
type Mask uint64

// A Rule is a prepared rule or function: all its definitions.
type Rule struct {
	// mask holds all that it could depend on.
	mask Mask
	// definitions are chains of else branches. Those with a mask come first.
	definitions [][]*body
	// uniform is set if it is true or else counts as false.
	uniform bool
	// partOfData is set if it can have a value although no body holds.
	partOfData bool
}

// ReadsUnknown reports whether the rule names any unknown, itself or through others.
func (r *Rule) ReadsUnknown() bool { return r.mask != 0 }

// A body is a conjunction, split in two.
type body struct {
	mask, head Mask
	// params are unified with the known arguments, before known is evaluated.
	params []*ast.Term
	known  ast.Body
	steps  []step
	// isFalse is set if the body gives its rule the value false.
	isFalse bool
}

// A step is an expression that involves an unknown.
type step struct {
	// direct is what it depends on apart from uses and closures.
	direct   Mask
	negated  bool
	uses     []use
	closures []*body
	// bare is set if the expression is nothing but its one use.
	bare bool
}

// A use is a reference to a rule, or a call with these known arguments.
type use struct {
	rule *Rule
	args []*ast.Term
}

// A Planner prepares rules for one list of unknowns.
type Planner struct {
	compiler *ast.Compiler
	unknowns []reads.Path
	masks    map[*ast.Rule]Mask
	rules    map[string]*Rule
}

// NewPlanner takes at most 64 unknowns. A nil path is skipped, but keeps its bit.
func NewPlanner(compiler *ast.Compiler, unknowns []reads.Path) *Planner {
	return &Planner{compiler, unknowns, map[*ast.Rule]Mask{}, map[string]*Rule{}}
}

// Plan prepares the rule at ref. The result is safe for concurrent use.
func (p *Planner) Plan(ref ast.Ref) *Rule { return p.rule(ref, nil) }

// rule prepares a rule, or a function of whose arguments only some are known.
func (p *Planner) rule(ref ast.Ref, known []bool) *Rule {
	key := fmt.Sprint(ref, known)
	if planned := p.rules[key]; planned != nil {
		return planned
	}
	planned := &Rule{uniform: true}
	for _, rule := range reads.Rules(p.compiler, ref) {
		path := rule.Module.Package.Path.Extend(rule.Head.Ref())
		isSet := rule.Head.RuleKind() == ast.MultiValue
		planned.partOfData = planned.partOfData || !path.IsGround() || !ref.HasPrefix(path) || isSet && len(ref) == len(path)
		planned.uniform = planned.uniform && ref.Equal(path) && rule.Else == nil && gives(rule, !rule.Default)
		var chain []*body
		for branch := rule; branch != nil; branch = branch.Else {
			chain = append(chain, p.branch(branch, known))
		}
		at := len(planned.definitions)
		if mask := p.mask(rule); mask != 0 {
			planned.mask, at = planned.mask|mask, 0
		}
		planned.definitions = slices.Insert(planned.definitions, at, chain)
	}
	p.rules[key] = planned
	return planned
}

func gives(rule *ast.Rule, value bool) bool {
	return rule.Head.Value != nil && rule.Head.Value.Equal(ast.InternedTerm(value))
}

func (p *Planner) branch(rule *ast.Rule, known []bool) *body {
	v := variables{known: ast.NewVarSet(), unknown: ast.NewVarSet()}
	var params []*ast.Term
	matched := true
	for i, param := range rule.Head.Args {
		if i < len(known) && known[i] {
			params = append(params, param)
			v.known.Update(varsOf(param))
		}
	}
	for i, param := range rule.Head.Args {
		if i >= len(known) || !known[i] {
			name, isVar := param.Value.(ast.Var)
			matched = matched && isVar && !v.known.Contains(name) && !v.unknown.Contains(name)
			v.unknown.Update(varsOf(param).Diff(v.known))
		}
	}
	planned := p.body(rule.Body, v)
	if !matched {
		// Whether an unknown argument fits its pattern is unknown too.
		planned.steps = append(planned.steps, step{})
	}
	planned.params, planned.isFalse = params, gives(rule, false)
	planned.head = p.mask(rule.Head) | p.mask(rule.Head.Ref()[1:])
	planned.mask |= planned.head
	return planned
}

type variables struct{ known, unknown ast.VarSet }

func (v variables) hasUnknown(node any) bool { return len(varsOf(node).Intersect(v.unknown)) > 0 }

func varsOf(node any) ast.VarSet {
	visitor := ast.NewVarVisitor().WithParams(ast.VarVisitorParams{SkipRefCallHead: true})
	visitor.Walk(node)
	return visitor.Vars().Diff(ast.ReservedVars)
}

// outerVarsOf leaves out closures, which bind nothing outside themselves.
func outerVarsOf(expr *ast.Expr) ast.VarSet {
	switch expr.Terms.(type) {
	case *ast.Term, []*ast.Term:
		return expr.Vars(ast.VarVisitorParams{SkipRefCallHead: true, SkipClosures: true}).Diff(ast.ReservedVars)
	}
	return ast.NewVarSet()
}

// body relies on the compiler's order: a variable is bound where it is first named.
func (p *Planner) body(exprs ast.Body, v variables) *body {
	planned := &body{mask: p.mask(exprs)}
	for _, expr := range exprs {
		if p.mask(expr) == 0 && !v.hasUnknown(expr) {
			planned.known = append(planned.known, expr)
			v.known.Update(outerVarsOf(expr))
			continue
		}
		v.unknown.Update(outerVarsOf(expr).Diff(v.known))
		planned.steps = append(planned.steps, p.step(expr, v))
	}
	return planned
}

func (p *Planner) step(expr *ast.Expr, v variables) step {
	s := step{negated: expr.Negated}
	if len(expr.With) > 0 {
		s.direct = p.mask(expr)
		return s
	}
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		p.operand(&s, terms, v)
		s.bare = len(s.uses) == 1
	case []*ast.Term:
		operands := terms[1:]
		for _, operand := range operands {
			p.operand(&s, operand, v)
		}
		if functions := reads.Rules(p.compiler, expr.Operator()); len(functions) > 0 {
			args := operands[:min(len(operands), len(functions[0].Head.Args))]
			s.bare = len(s.uses) == 0 && len(args) == len(operands)
			s.uses = append(s.uses, p.call(expr.Operator(), args, v))
		}
	case *ast.Every:
		s.direct = p.mask(terms.Domain)
		s.closures = append(s.closures, p.closure(terms.Body, v, terms.Key, terms.Value))
	case *ast.Not:
		s.closures = append(s.closures, p.closure(terms.Body, v))
	default:
		s.direct = p.mask(expr)
	}
	return s
}

func (p *Planner) call(operator ast.Ref, args []*ast.Term, v variables) use {
	known := make([]bool, len(args))
	var u use
	for i, arg := range args {
		known[i] = p.mask(arg) == 0 && !v.hasUnknown(arg)
		if known[i] {
			u.args = append(u.args, arg)
		}
	}
	u.rule = p.rule(operator, known)
	return u
}

func (p *Planner) operand(s *step, term *ast.Term, v variables) {
	if p.mask(term) == 0 {
		return
	}
	switch value := term.Value.(type) {
	case ast.Ref:
		if value.HasPrefix(ast.DefaultRootRef) && p.mask(value[1:]) == 0 {
			s.uses = append(s.uses, use{rule: p.rule(value, nil)})
			return
		}
	case *ast.ArrayComprehension:
		s.direct |= p.mask(value.Term)
		s.closures = append(s.closures, p.closure(value.Body, v))
		return
	case *ast.SetComprehension:
		s.direct |= p.mask(value.Term)
		s.closures = append(s.closures, p.closure(value.Body, v))
		return
	}
	s.direct |= p.mask(term)
}

// closure takes the known variables around it as its parameters.
func (p *Planner) closure(exprs ast.Body, outer variables, locals ...*ast.Term) *body {
	v := variables{outer.known.Copy(), outer.unknown.Copy()}
	for _, local := range locals {
		if local != nil {
			v.unknown.Update(varsOf(local))
		}
	}
	planned := p.body(exprs, v)
	for _, name := range varsOf(exprs).Intersect(outer.known).Sorted() {
		planned.params = append(planned.params, ast.NewTerm(name))
	}
	return planned
}

// mask returns the unknowns that a node names, itself or through rules.
func (p *Planner) mask(node any) (mask Mask) {
	rule, isRule := node.(*ast.Rule)
	if known, ok := p.masks[rule]; ok {
		return known
	}
	ast.WalkRefs(node, func(ref ast.Ref) bool {
		if len(ref) == 0 {
			return true
		}
		for i, unknown := range p.unknowns {
			if unknown != nil && overlaps(ref, unknown) {
				mask |= 1 << i
			}
		}
		for _, rule := range reads.Rules(p.compiler, ref) {
			mask |= p.mask(rule)
		}
		return false
	})
	if isRule {
		p.masks[rule] = mask
	}
	return mask
}

func overlaps(ref ast.Ref, path reads.Path) bool {
	if !ref.HasPrefix(ast.InputRootRef) {
		return false
	}
	for i, key := range ref[1:min(len(ref), len(path)+1)] {
		if name, ok := key.Value.(ast.String); ok && string(name) != path[i] {
			return false
		}
	}
	return true
}
