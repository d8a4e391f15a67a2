package reads

import (
	"cmp"

	"github.com/open-policy-agent/opa/v1/ast"
)

// maxGuardedVisits bounds the work, since a rule is walked once for each guard that leads to it.
const maxGuardedVisits = 4096

// A Guard holds values that the input must have for a read to happen. An empty one asks for nothing.
type Guard struct{ Origin, Host, Method string }

// Admits reports whether an input with these values passes.
func (g Guard) Admits(input Guard) bool {
	return (g.Origin == "" || g.Origin == input.Origin) && (g.Host == "" || g.Host == input.Host) && (g.Method == "" || g.Method == input.Method)
}

// Guarded is [Of], with each read's Guard and Bounds set. It also follows constants, so that
// input[name] reads only the names that can occur.
func Guarded(compiler *ast.Compiler, constants Constants, rules ...*ast.Rule) []Read {
	if replacesData(compiler) {
		constants = func(ast.Ref) (*ast.Term, int) { return nil, 0 }
	}
	a := analyse(compiler, rules, true, constants)
	if a.sawUnknown {
		constants = nil
		a = analyse(compiler, rules, true, nil)
	}
	// Below "with", a rule compares some other input than the real one.
	if a.sawWith || len(a.done) > maxGuardedVisits {
		return analyse(compiler, rules, false, constants).reads
	}
	return a.reads
}

// opening walks the comparisons that a body starts with, and returns the rest, which runs only if they
// hold. Later comparisons guard nothing: what comes before them could fail with an error.
func (s *scope) opening(body ast.Body) ast.Body {
	for ; s.guarding && len(s.done) <= maxGuardedVisits && len(body) > 0; body = body[1:] {
		field, value, ok := s.comparison(body[0])
		if !ok {
			break
		}
		s.expr(body[0])
		switch field {
		case "origin":
			s.guard.Origin = cmp.Or(s.guard.Origin, value)
		case "host":
			s.guard.Host = cmp.Or(s.guard.Host, value)
		case "method":
			s.guard.Method = cmp.Or(s.guard.Method, value)
		}
	}
	return body
}

// comparison recognises `input.FIELD == "VALUE"`, also where a parameter stands for that value.
func (s scope) comparison(expr *ast.Expr) (field, value string, ok bool) {
	if !expr.IsEquality() || expr.Negated || len(expr.With) > 0 {
		return "", "", false
	}
	left, right := s.known(expr.Operand(0)), s.known(expr.Operand(1))
	if ast.IsScalar(left) {
		left, right = right, left
	}
	ref, _ := left.(ast.Ref)
	text, isText := right.(ast.String)
	if !isText || len(ref) != 2 || !ref.HasPrefix(ast.InputRootRef) {
		return "", "", false
	}
	name, ok := ref[1].Value.(ast.String)
	return string(name), string(text), ok
}

// known returns the one value that a variable can have, or else the term's own.
func (s scope) known(term *ast.Term) ast.Value {
	if name, ok := term.Value.(ast.Var); ok && len(s.vars[name].choices) == 1 {
		return s.vars[name].choices[0].Value
	}
	return term.Value
}
