package lint

import (
	"maps"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A scope is a place in a rule, with what is known there.
type scope struct {
	*linter
	module *ast.Module
	vars   map[ast.Var]value
	// present holds the names of the parts of input that an earlier condition needs.
	present map[string]bool
	// equals holds the constants that earlier conditions of this body ask parts of input to be.
	equals map[string]*ast.Term
	// effect is that of the body, and passes that of a helper which the term at hand names.
	effect, passes effect

	// at is the expression at hand or, unless inBody is set, the head of the rule.
	at              *ast.Location
	inBody, negated bool
}

// rules walks the definitions of one rule. It returns the rule's value, if there is only one definition.
func (s scope) rules(rules []*ast.Rule, args []value) (result value) {
	if len(rules) == 0 || s.active[rules[0]] {
		return value{}
	}
	s.active[rules[0]] = true
	defer delete(s.active, rules[0])
	isOnly := len(rules) == 1 && rules[0].Else == nil
	for _, rule := range rules {
		for branch := rule; branch != nil && s.visits <= maxVisits; branch = branch.Else {
			s.visits++
			inner := scope{linter: s.linter, module: rule.Module, vars: map[ast.Var]value{}, present: s.present, equals: map[string]*ast.Term{}, effect: s.passes}
			if !isOnly || s.negated {
				inner.present = maps.Clone(s.present)
			}
			result = inner.rule(branch, args)
		}
	}
	if !isOnly {
		return value{}
	}
	return result
}

func (s scope) rule(rule *ast.Rule, args []value) value {
	head := rule.Head
	if head.Value != nil && head.Value.Equal(ast.BooleanTerm(false)) {
		s.effect = -s.effect
	}
	s.at = head.Location
	for i, parameter := range head.Args[:min(len(head.Args), len(args))] {
		s.bind(parameter, args[i])
	}
	s.body(rule.Body)
	s.passes = s.effect
	if head.Value == nil {
		if head.Key != nil {
			s.checkMessage(s.resolve(head.Key))
		}
		return value{}
	}
	result := s.resolve(head.Value)
	if len(head.Ref()) > 1 {
		return value{}
	}
	return result
}

func (s scope) body(body ast.Body) {
	for _, expr := range body {
		// Below "with", input and data are not the real ones.
		if len(expr.With) == 0 {
			s.expr(expr)
		}
	}
}

// closure returns the scope of a body whose variables are its own.
func (s scope) closure(effect effect) scope {
	s.vars, s.present, s.effect, s.passes = maps.Clone(s.vars), maps.Clone(s.present), effect, uncertain
	s.equals = maps.Clone(s.equals)
	return s
}

func (s scope) expr(expr *ast.Expr) {
	s.at, s.inBody, s.negated, s.passes = expr.Location, true, expr.Negated, s.effect
	if s.negated {
		s.passes = -s.effect
	}
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		s.checkTruth(s.resolve(terms))
	case []*ast.Term:
		s.condition(terms)
	case *ast.SomeDecl:
		for _, symbol := range terms.Symbols {
			s.declare(symbol)
		}
	case *ast.Every:
		inner := s.closure(s.passes)
		inner.iterate(terms.Key, terms.Value, inner.resolve(terms.Domain))
		inner.body(terms.Body)
	case *ast.Not:
		s.closure(-s.passes).body(terms.Body)
	case *ast.LogicalAnd:
		s.closure(s.passes).body(append(terms.Lhs.Copy(), terms.Rhs...))
	case *ast.LogicalOr:
		s.closure(s.passes).body(terms.Lhs)
		s.closure(s.passes).body(terms.Rhs)
	}
}

// declare reads "some x", "some x in xs" and "some key, x in xs".
func (s scope) declare(symbol *ast.Term) {
	switch declared := symbol.Value.(type) {
	case ast.Var:
		s.vars[declared] = value{isUnbound: true}
	case ast.Call:
		var key *ast.Term
		last := len(declared) - 1
		if last == 3 {
			key = declared[1]
		}
		s.iterate(key, declared[last-1], s.resolve(declared[last]))
	}
}

func (s scope) iterate(key, item *ast.Term, collection value) {
	s.checkCollection(collection)
	s.notePresent(collection)
	if key != nil {
		s.bind(key, collection.keys())
	}
	s.bind(item, collection.items())
}

// bind gives a new variable its value. A constant in that place is compared with it.
func (s scope) bind(target *ast.Term, v value) {
	if name, ok := target.Value.(ast.Var); ok {
		s.vars[name] = v
		return
	}
	if ast.IsScalar(target.Value) {
		s.checkSpelling(v, s.resolve(target))
	}
	for name := range target.Vars() {
		s.vars[name] = value{}
	}
}

func (s scope) isFresh(term *ast.Term) bool {
	name, ok := term.Value.(ast.Var)
	if known, isLocal := s.vars[name]; !ok || isLocal {
		return known.isUnbound
	}
	return s.global(s.module, name) == nil
}

// condition reads an expression that is a call. Its first term is the operator.
func (s scope) condition(call ast.Call) {
	name, operands := s.operator(call), call[1:]
	switch {
	case name == "assign", name == "eq" && s.isFresh(operands[0]):
		s.bind(operands[0], s.resolve(operands[1]))
	case name == "eq" && s.isFresh(operands[1]):
		s.bind(operands[1], s.resolve(operands[0]))
	case strings.HasPrefix(name, "data."):
		s.call(call)
	default:
		args := s.operands(name, operands)
		s.checkOperands(name, args)
		s.checkComparison(name, args)
		s.checkEscapes(name, args)
	}
}

// operator returns a built-in's name, or a function's full one.
func (s scope) operator(call ast.Call) string {
	ref, _ := call[0].Value.(ast.Ref)
	if len(ref) == 0 {
		return ""
	}
	name, _ := ref[0].Value.(ast.Var)
	// An infix operator is the built-in, even if a rule is called like it.
	if global := s.global(s.module, name); global != nil && !isInfix(call[0]) {
		return global.Concat(ref[1:]).String()
	}
	return ref.String()
}

func isInfix(operator *ast.Term) bool {
	builtin := ast.BuiltinMap[operator.String()]
	return builtin != nil && builtin.Infix != "" && written(operator.Location) != builtin.Name
}

// operands resolves a built-in's. A helper set keeps its effect where it is counted or searched.
func (s scope) operands(name string, terms []*ast.Term) []value {
	passes := s.passes
	isZero := len(terms) == 2 && terms[1].Equal(ast.IntNumberTerm(0))
	switch {
	case name == "count", name == membership, isZero && (name == "gt" || name == "neq"):
	case isZero && name == "equal":
		passes = -passes
	default:
		passes = uncertain
	}
	s.passes = passes
	args := make([]value, len(terms))
	for i, term := range terms {
		args[i] = s.resolve(term)
	}
	// What is tested for its type may have any.
	if strings.HasPrefix(name, "is_") || name == "type_name" {
		for variable := range ast.ArrayTerm(terms...).Vars() {
			if _, isLocal := s.vars[variable]; isLocal {
				s.vars[variable] = value{}
			}
		}
	}
	return args
}

// call reads a call of one of the policy's functions, or of the library's.
func (s scope) call(call ast.Call) value {
	name := s.operator(call)
	args := s.operands(name, call[1:])
	if function, ok := strings.CutPrefix(name, "data.postern.lib."); ok {
		s.checkLibraryCall(function, call[0], args)
	}
	for i, arg := range args {
		// An undefined argument ends the rule before "not" is looked at.
		if s.negated {
			s.checkAbsence(arg)
			args[i].absence = nil
		}
	}
	result := s.rules(s.rulesAt[name], args)
	for _, arg := range args {
		s.notePresent(arg)
	}
	return result
}

// rewrite returns the expression at hand, with other text in the place of an operand.
func (s scope) rewrite(operand, with string) string {
	return strings.Replace(written(s.at), operand, with, 1)
}
