// Package reads finds which parts of input compiled Rego can look at. It follows
// variables and function arguments. Whatever it does not understand counts as a
// read of the whole value, so it may report too much but never too little.
package reads

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A Read is one look at the input.
type Read struct {
	Path  Path
	Depth Depth
	At    *ast.Location
	// Negated is set below "not", and for the operands of "!=".
	Negated bool
	// Constant is what the value is compared with for equality, if anything.
	Constant ast.Value
	// Leading, if it is not 0, limits the read to so many first items or bytes of a field of input.
	Leading int
	Guard   Guard
}

// Of returns the reads of rules, and of all that they refer to.
func Of(compiler *ast.Compiler, rules ...*ast.Rule) []Read {
	return analyse(compiler, rules, false).reads
}

func analyse(compiler *ast.Compiler, rules []*ast.Rule, guarding bool) *analysis {
	a := &analysis{compiler: compiler, done: map[visit]bool{}, guarding: guarding}
	for _, rule := range rules {
		scope{analysis: a}.rule(rule, nil)
	}
	return a
}

// Rules returns the rules that a reference to data can lead to.
func Rules(compiler *ast.Compiler, ref ast.Ref) []*ast.Rule {
	if !ref.HasPrefix(ast.DefaultRootRef) {
		return nil
	}
	found := compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{IncludeHiddenModules: true})
	// The compiler lists else branches as rules, and in no fixed order.
	branches := map[*ast.Rule]bool{}
	for _, rule := range found {
		branches[rule.Else] = true
	}
	found = slices.DeleteFunc(found, func(rule *ast.Rule) bool { return branches[rule] })
	slices.SortFunc(found, func(a, b *ast.Rule) int { return a.Location.Compare(b.Location) })
	return found
}

type analysis struct {
	compiler *ast.Compiler
	done     map[visit]bool
	reads    []Read

	guarding, sawWith bool
}

type visit struct {
	rule    *ast.Rule
	args    string
	negated bool
	guard   Guard
}

// An alias is the part of input that a term stands for, if ok.
type alias struct {
	path    Path
	ok      bool
	leading int
}

// A scope walks one rule. The compiler has ordered its body so that a
// variable's first mention is the one that binds it.
type scope struct {
	*analysis
	vars    map[ast.Var]alias
	at      *ast.Location
	negated bool
	guard   Guard
}

// rule walks a rule that s refers to.
func (s scope) rule(rule *ast.Rule, args []alias) {
	key := visit{rule, fmt.Sprintf("%#v", args), s.negated, s.guard}
	if s.done[key] {
		return
	}
	s.done[key] = true
	for ; rule != nil; rule = rule.Else {
		s.vars, s.at, s.guard = map[ast.Var]alias{}, rule.Location, key.guard
		for i, parameter := range rule.Head.Args {
			if i < len(args) {
				s.bind(parameter, args[i])
			} else {
				s.use(parameter)
			}
		}
		rest := s.opening(rule.Body)
		s.body(rest)
		s.use(rule.Head.Ref()[1:]...)
		s.use(rule.Head.Key, rule.Head.Value)
	}
}

func (s scope) note(value alias, depth Depth) {
	if value.ok {
		s.reads = append(s.reads, Read{Path: value.path, Depth: depth, At: s.at, Negated: s.negated, Leading: value.leading, Guard: s.guard})
	}
}

func (s scope) isFresh(term *ast.Term) bool {
	name, ok := term.Value.(ast.Var)
	_, seen := s.vars[name]
	return ok && !seen && !ast.RootDocumentNames.Contains(term)
}

// bind unifies a term with a value. Only a fresh variable takes it unread.
func (s scope) bind(term *ast.Term, value alias) {
	if s.isFresh(term) {
		s.vars[term.Value.(ast.Var)] = value
		return
	}
	s.note(value, Whole)
	if value.ok && term.IsGround() {
		s.reads[len(s.reads)-1].Constant = term.Value
	}
	s.use(term)
}

func (s scope) use(terms ...*ast.Term) {
	for _, term := range terms {
		if term != nil {
			s.note(s.resolve(term), Whole)
		}
	}
}

// resolve notes all that it takes to find a term's value, but not a read of that value.
func (s scope) resolve(term *ast.Term) alias {
	switch value := term.Value.(type) {
	case ast.Var:
		if term.Equal(ast.InputRootDocument) {
			return alias{ok: true}
		}
		known := s.vars[value]
		s.vars[value] = known
		return known
	case ast.Ref:
		return s.ref(value)
	case *ast.ArrayComprehension:
		s.body(value.Body)
		s.use(value.Term)
	case *ast.SetComprehension:
		s.body(value.Body)
		s.use(value.Term)
	case *ast.ObjectComprehension:
		s.body(value.Body)
		s.use(value.Key, value.Value)
	case ast.String, ast.Number, ast.Boolean, ast.Null:
	default:
		s.useAllWithin(value)
	}
	return alias{}
}

func (s scope) useAllWithin(node any) {
	ast.NewGenericVisitor(func(x any) bool {
		switch x := x.(type) {
		case *ast.Term:
			s.use(x)
			return true
		case *ast.Expr:
			s.expr(x)
			return true
		}
		return false
	}).Walk(node)
}

func (s scope) ref(ref ast.Ref) alias {
	for _, rule := range Rules(s.compiler, ref) {
		s.rule(rule, nil)
	}
	value := s.resolve(ref[0])
	for _, key := range ref[1:] {
		s.use(key)
		value = value.child(key)
	}
	s.note(value, Shape)
	return value
}

func (a alias) child(key *ast.Term) alias {
	if !a.ok {
		return a
	}
	name := Any
	if text, ok := key.Value.(ast.String); ok {
		name = string(text)
	}
	child := alias{path: append(slices.Clip(a.path), name), ok: true}
	if index, ok := naturalNumber(key); ok {
		child.leading = a.first(index + 1).leading
	}
	return child
}

// first narrows a field of input to its first n items or bytes. Any other value stays whole.
func (a alias) first(n int) alias {
	if len(a.path) == 1 {
		a.leading = n
	}
	return a
}

func naturalNumber(term *ast.Term) (int, bool) {
	number, _ := term.Value.(ast.Number)
	n, err := strconv.ParseUint(string(number), 10, 16)
	return int(n), err == nil
}

func (s scope) body(body ast.Body) {
	for _, expr := range body {
		s.expr(expr)
	}
}

func (s scope) expr(expr *ast.Expr) {
	if expr.Location != nil {
		s.at = expr.Location
	}
	for _, with := range expr.With {
		s.sawWith = true
		s.use(with.Value)
		// A replaced function may read anything of its arguments.
		if target, ok := with.Target.Value.(ast.Ref); !ok || s.compiler.GetArity(target) >= 0 {
			s.note(alias{ok: true}, Whole)
		}
	}
	s.negated = s.negated != expr.Negated
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		s.resolve(terms)
	case []*ast.Term:
		s.call(expr.Operator(), terms[1:])
	case *ast.Every:
		item := s.resolve(terms.Domain).child(ast.StringTerm(Any))
		s.note(item, Shape)
		s.use(terms.Key)
		s.bind(terms.Value, item)
		s.body(terms.Body)
	case *ast.Not:
		s.negated = !s.negated
		s.body(terms.Body)
	default:
		s.useAllWithin(terms)
	}
}

// shallow lists the built-ins that read only so much of their first operand.
var shallow = map[string]Depth{
	"count": Size, "object.keys": Keys, "type_name": Shape,
	"is_array": Shape, "is_boolean": Shape, "is_null": Shape, "is_number": Shape,
	"is_object": Shape, "is_set": Shape, "is_string": Shape,
}

func (s scope) call(operator ast.Ref, operands []*ast.Term) {
	if functions := Rules(s.compiler, operator); len(functions) > 0 {
		args := make([]alias, min(len(functions[0].Head.Args), len(operands)))
		for i := range args {
			args[i] = s.resolve(operands[i])
		}
		for _, function := range functions {
			s.rule(function, args)
		}
		s.use(operands[len(args):]...)
		return
	}
	name := operator.String()
	depth, isShallow := shallow[name]
	switch {
	case name == "eq" || name == "equal" && len(operands) == 2:
		left, right := operands[0], operands[1]
		if !s.isFresh(left) && (s.isFresh(right) || ast.IsScalar(right.Value)) {
			left, right = right, left
		}
		s.bind(left, s.resolve(right))
	case name == "object.get" && len(operands) == 4 && ast.IsConstant(operands[1].Value):
		member := s.resolve(operands[0])
		if keys, ok := operands[1].Value.(*ast.Array); ok {
			keys.Foreach(func(key *ast.Term) { member = member.child(key) })
		} else {
			member = member.child(operands[1])
		}
		s.note(member, Shape)
		s.use(operands[2])
		s.bind(operands[3], member)
	case name == "array.slice" && len(operands) >= 3:
		list := s.resolve(operands[0])
		if stop, ok := naturalNumber(operands[2]); ok {
			list = list.first(stop)
		}
		s.note(list, Whole)
		s.use(operands[1:]...)
	case name == "startswith" && len(operands) >= 2:
		prefix, _ := operands[1].Value.(ast.String)
		s.note(s.resolve(operands[0]).first(len(prefix)), Whole)
		s.use(operands[1:]...)
	case isShallow:
		s.note(s.resolve(operands[0]), depth)
		s.use(operands[1:]...)
	default:
		s.negated = s.negated != (name == "neq")
		s.use(operands...)
	}
}
