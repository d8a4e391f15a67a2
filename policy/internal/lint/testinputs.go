package lint

import (
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/schema"
)

// TestInputs finds what tests give as input, and no request has. A test with a mistyped
// field passes for the wrong reason. The findings are listed by the rule that has the "with".
func TestInputs(modules []*ast.Module) map[*ast.Rule][]Finding {
	l := newLinter(Policy{Modules: modules})
	found := map[*ast.Rule][]Finding{}
	for _, module := range modules {
		for _, rule := range module.Rules {
			l.findings, l.reported, l.visits = nil, map[*ast.Location]bool{}, 0
			given := givenInput{l, module, assignedIn(rule)}
			ast.WalkWiths(rule, func(with *ast.With) bool {
				given.checkWith(with)
				return false
			})
			if l.findings != nil {
				found[rule] = l.findings
			}
		}
	}
	return found
}

// A givenInput is a term of a test, with the variables around it.
type givenInput struct {
	*linter
	module *ast.Module
	vars   map[ast.Var]*ast.Term
}

func assignedIn(rule *ast.Rule) map[ast.Var]*ast.Term {
	vars := map[ast.Var]*ast.Term{}
	for _, expr := range rule.Body {
		if !expr.IsAssignment() {
			continue
		}
		if name, ok := expr.Operand(0).Value.(ast.Var); ok {
			vars[name] = expr.Operand(1)
		}
	}
	return vars
}

func (g givenInput) checkWith(with *ast.With) {
	target, _ := with.Target.Value.(ast.Ref)
	if !target.HasPrefix(ast.InputRootRef) && !with.Target.Equal(ast.InputRootDocument) {
		return
	}
	part := value{path: []string{"input"}, node: schema.OfAll()}
	for _, key := range target[min(1, len(target)):] {
		part = g.field(part, key, with.Location)
	}
	g.check(with.Value, part)
}

// field returns the member that a key names.
func (g givenInput) field(object value, key *ast.Term, at *ast.Location) value {
	text, isText := key.Value.(ast.String)
	if !isText || object.node == nil {
		return value{}
	}
	name := string(text)
	if fields := object.node.Properties; fields != nil && fields[name] == nil {
		g.report(at, "this test gives %s a field %q, which no request has: write %s", object.name(), name, oneOf(name, slices.Sorted(maps.Keys(fields))))
	} else if object.name() == "input.headers" && name != strings.ToLower(name) {
		g.report(at, "this test gives a header %q, but their names are in lower case: write %q", name, strings.ToLower(name))
	}
	return object.member(name)
}

// check compares a term with the part of input that it stands for.
func (g givenInput) check(term *ast.Term, part value) {
	g.visits++
	if part.kind() == "" || g.visits > maxVisits {
		return
	}
	switch given := term.Value.(type) {
	case ast.Var:
		g.checkRule(ast.Ref{term}, nil, part)
	case ast.Ref:
		g.checkRule(given, nil, part)
	case ast.Call:
		g.checkCall(given, part)
	case ast.Object:
		g.checkType(term, part)
		given.Foreach(func(key, member *ast.Term) { g.check(member, g.field(part, key, key.Location)) })
	case *ast.Array:
		g.checkType(term, part)
		given.Foreach(func(item *ast.Term) { g.check(item, part.items()) })
	case ast.String, ast.Number, ast.Boolean:
		g.checkType(term, part)
	}
}

func (g givenInput) checkType(term *ast.Term, part value) {
	if typeOf(term) == part.kind() {
		return
	}
	form := converted(term, part.kind())
	if part.kind() == typeArray {
		form = "[" + shown(term) + "]"
	}
	g.report(term.Location, "this test gives %s for %s, which is %s in every request: write %s", shown(term), part.name(), articled[part.kind()], form)
}

func (g givenInput) checkCall(call ast.Call, part value) {
	switch operator, _ := call[0].Value.(ast.Ref); {
	case operator.String() == "object.union":
		for _, operand := range call[1:] {
			g.check(operand, part)
		}
	case len(operator) > 0:
		g.checkRule(operator, call[1:], part)
	}
}

// checkRule follows a name to the variable, the rule or the function that gives its value.
func (g givenInput) checkRule(ref ast.Ref, args []*ast.Term, part value) {
	name, _ := ref[0].Value.(ast.Var)
	if assigned := g.vars[name]; assigned != nil {
		if len(ref) == 1 {
			// An argument can have the name of the parameter that it is bound to.
			g.vars = maps.Clone(g.vars)
			delete(g.vars, name)
			g.check(assigned, part)
		}
		return
	}
	for _, rule := range g.rulesAt[g.global(g.module, name).Concat(ref[1:]).String()] {
		if g.active[rule] || rule.Head.Value == nil || len(rule.Head.Ref()) > 1 || len(rule.Head.Args) != len(args) {
			continue
		}
		inner := givenInput{g.linter, rule.Module, assignedIn(rule)}
		for i, parameter := range rule.Head.Args {
			if name, ok := parameter.Value.(ast.Var); ok {
				inner.vars[name] = args[i]
			}
		}
		g.active[rule] = true
		inner.check(rule.Head.Value, part)
		delete(g.active, rule)
	}
}
