// Package reads finds which parts of input compiled Rego can look at. It follows
// variables and function arguments. Whatever it does not understand counts as a
// read of the whole value, so it may report too much but never too little.
package reads

import (
	"fmt"
	"maps"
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
	// Bounds, if there are any, are the constants with which the value is compared for order. Nothing else is read of it.
	Bounds []*ast.Term
}

// Of returns the reads of rules, and of all that they refer to.
func Of(compiler *ast.Compiler, rules ...*ast.Rule) []Read {
	return analyse(compiler, rules, false, nil).reads
}

func analyse(compiler *ast.Compiler, rules []*ast.Rule, guarding bool, constants Constants) *analysis {
	a := &analysis{compiler: compiler, done: map[visit]bool{}, guarding: guarding, constants: constants}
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
	// constants is nil if the values of terms are not followed.
	constants Constants

	guarding, sawWith bool
	// sawUnknown is set after an expression of which it is not known what it binds.
	sawUnknown bool
}

type visit struct {
	rule    *ast.Rule
	args    string
	negated bool
	guard   Guard
}

// An alias is what is known of a term's value.
type alias struct {
	// paths are the parts of input of which it is one, if it is from there. They have the same length.
	paths   []Path
	leading int
	choices choices
}

var wholeInput = alias{paths: []Path{nil}}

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
	for i := range min(len(args), len(rule.Head.Args)) {
		if len(s.done) > maxGuardedVisits {
			args[i].choices = nil
		}
		if args[i].choices.excludes(rule.Head.Args[i]) {
			return
		}
	}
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
		if s.isNeverString(rule.Body[0]) {
			continue
		}
		rest := s.opening(rule.Body)
		s.body(rest)
		s.use(rule.Head.Ref()[1:]...)
		s.use(rule.Head.Key, rule.Head.Value)
	}
}

func (s scope) note(value alias, depth Depth) {
	s.add(value, Read{Depth: depth})
}

func (s scope) add(value alias, read Read) {
	read.At, read.Negated, read.Leading, read.Guard = s.at, s.negated, value.leading, s.guard
	for _, path := range value.paths {
		read.Path = path
		s.reads = append(s.reads, read)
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
	read := Read{Depth: Whole}
	if term.IsGround() {
		read.Constant = term.Value
	}
	s.add(value, read)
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
			return wholeInput
		}
		known := s.vars[value]
		s.vars[value] = known
		return known
	case ast.Ref:
		return s.ref(value)
	case *ast.ArrayComprehension:
		s.closure(value.Body, value.Term)
	case *ast.SetComprehension:
		s.closure(value.Body, value.Term)
	case *ast.ObjectComprehension:
		s.closure(value.Body, value.Key, value.Value)
	case ast.String, ast.Number, ast.Boolean, ast.Null:
	default:
		s.useAllWithin(value)
	}
	return alias{choices: s.literal(term)}
}

// closure walks a body whose variables are its own, and then its results.
func (s scope) closure(body ast.Body, results ...*ast.Term) {
	s.vars = maps.Clone(s.vars)
	s.body(body)
	s.use(results...)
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
	fixed, length := s.constant(ref)
	for i, key := range ref[1:] {
		isFresh := s.isFresh(key)
		index := s.resolve(key)
		s.note(index, Whole)
		if isFresh {
			keys, _ := value.choices.entries()
			s.vars[key.Value.(ast.Var)] = alias{choices: keys}
		}
		members := value.choices.at(index.choices)
		value = value.child(key, index.choices)
		value.choices = members
		if fixed != nil && i+2 == length {
			value.choices = choicesOf(fixed)
		}
	}
	s.note(value, Shape)
	return value
}

func (s scope) constant(ref ast.Ref) (value *ast.Term, length int) {
	if s.constants == nil || !ref.HasPrefix(ast.DefaultRootRef) {
		return nil, 0
	}
	return s.constants(ref)
}

// child takes the choices of the key, if they are known.
func (a alias) child(key *ast.Term, keys choices) alias {
	if keys == nil || len(keys)*len(a.paths) > maxChoices {
		keys = choices{key}
	}
	var child alias
	for _, path := range a.paths {
		for _, one := range keys {
			name := Any
			if text, ok := one.Value.(ast.String); ok {
				name = string(text)
			}
			child.paths = append(child.paths, append(slices.Clip(path), name))
		}
	}
	if index, ok := naturalNumber(key); ok {
		child.leading = a.first(index + 1).leading
	}
	return child
}

// first narrows a field of input to its first n items or bytes. Any other value stays whole.
func (a alias) first(n int) alias {
	if len(a.paths) > 0 && len(a.paths[0]) == 1 {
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
			s.note(wholeInput, Whole)
		}
	}
	s.negated = s.negated != expr.Negated
	switch terms := expr.Terms.(type) {
	case *ast.Term:
		s.resolve(terms)
	case []*ast.Term:
		s.call(expr.Operator(), terms[1:])
	case *ast.Every:
		item := s.resolve(terms.Domain).child(ast.StringTerm(Any), nil)
		s.note(item, Shape)
		s.vars = maps.Clone(s.vars)
		s.use(terms.Key)
		s.bind(terms.Value, item)
		s.body(terms.Body)
	case *ast.Not:
		s.negated = !s.negated
		s.closure(terms.Body)
	default:
		s.sawUnknown = true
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
			keys.Foreach(func(key *ast.Term) { member = member.child(key, nil) })
		} else {
			member = member.child(operands[1], nil)
		}
		s.note(member, Shape)
		s.use(operands[2])
		member.choices = nil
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
	case (name == "lt" || name == "lte" || name == "gt" || name == "gte") && len(operands) >= 2:
		left, right := s.resolve(operands[0]), s.resolve(operands[1])
		s.add(left, Read{Depth: Whole, Bounds: right.choices})
		s.add(right, Read{Depth: Whole, Bounds: left.choices})
		s.use(operands[2:]...)
	case isShallow:
		s.note(s.resolve(operands[0]), depth)
		s.use(operands[1:]...)
	default:
		s.negated = s.negated != (name == "neq")
		s.use(operands...)
	}
}
