package lint

import (
	"cmp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
	"postern/policy/internal/schema"
)

// The types of values, as Rego names them.
const (
	typeArray   = "array"
	typeBoolean = "boolean"
	typeNumber  = "number"
	typeObject  = "object"
	typeSet     = "set"
	typeString  = "string"
)

// A value is what is known of a term. The zero value is nothing.
type value struct {
	// term and text are as they were written where the value is used.
	term *ast.Term
	text string
	// isUnbound is set for a variable that is only declared.
	isUnbound bool

	// constants lists what the value can be, if it does not depend on input.
	constants []*ast.Term
	// source names the data or the rule that holds them.
	source string

	// path is set for a part of input. It starts with "input".
	path reads.Path
	// node describes a value that depends on input.
	node *schema.Node
	// spelling is a key of spellings, if it is not the path.
	spelling string
	// fallback is the default of an object.get.
	fallback *ast.Term

	// absence is set if a request can leave the value undefined.
	absence *absence
	// quoted lists the parts of input in a text that a request can leave undefined.
	quoted []*absence
	// pick is set if the value comes from just one of several that a request may have.
	pick *pick
}

// kind returns the type of a value that depends on input, or "".
func (v value) kind() string {
	switch {
	case v.node == nil:
		return ""
	case v.node.Type == "integer":
		return typeNumber
	}
	return v.node.Type
}

// constant returns the value, if there is just one that it can be.
func (v value) constant() *ast.Term {
	if len(v.constants) != 1 {
		return nil
	}
	return v.constants[0]
}

// name returns a part of input as a reference, and anything else as it was written.
func (v value) name() string {
	if v.path == nil {
		return v.text
	}
	ref := ast.Ref{ast.InputRootDocument}
	for _, key := range v.path[1:] {
		if key == reads.Any {
			ref = append(ref, ast.VarTerm("_"))
		} else {
			ref = append(ref, ast.StringTerm(key))
		}
	}
	return ref.String()
}

// from says where a constant is kept, unless that is the expression itself.
func (v value) from() string {
	if v.source == "" {
		return ""
	}
	return " in " + v.source
}

func (v value) keys() value {
	keys := value{source: v.source}
	for _, constant := range v.constants {
		switch collection := constant.Value.(type) {
		case ast.Object:
			keys.constants = append(keys.constants, collection.Keys()...)
		case ast.Set:
			keys.constants = append(keys.constants, collection.Slice()...)
		}
	}
	if v.name() == "input.headers" {
		keys.spelling, keys.node = headerName, &schema.Node{Type: typeString}
	}
	return keys
}

// items returns any one of the members. A rule that goes through them expects that there may be none.
func (v value) items() value {
	items := v.member(reads.Any)
	if v.path == nil {
		items.spelling = v.spelling
	}
	for _, constant := range v.constants {
		items.constants = append(items.constants, membersOf(constant)...)
	}
	return items
}

func membersOf(constant *ast.Term) (members []*ast.Term) {
	switch collection := constant.Value.(type) {
	case ast.Object:
		collection.Foreach(func(_, member *ast.Term) { members = append(members, member) })
	case ast.Set:
		return collection.Slice()
	case *ast.Array:
		collection.Foreach(func(member *ast.Term) { members = append(members, member) })
	}
	return members
}

func (v value) member(key string) value {
	member := value{source: v.source, node: v.node.Member(key), pick: v.pick}
	if v.path != nil {
		member.path = append(slices.Clip(v.path), key)
	}
	return member
}

// at returns the member at a key.
func (v value) at(key value) value {
	fixed := key.constant()
	if fixed == nil {
		return v.items()
	}
	name, isText := fixed.Value.(ast.String)
	if !isText {
		name = reads.Any
	}
	member := v.member(string(name))
	for _, constant := range v.constants {
		if found := constant.Get(fixed); found != nil {
			member.constants = append(member.constants, found)
		}
	}
	return member
}

func (s scope) resolve(term *ast.Term) (v value) {
	switch inner := term.Value.(type) {
	case ast.Var:
		v = s.ref(ast.Ref{term}, string(inner))
	case ast.Ref:
		v = s.ref(inner, written(term.Location))
	case ast.Call:
		v = s.result(inner, written(term.Location))
	case *ast.ArrayComprehension:
		s.closure(s.passes).body(inner.Body)
	case *ast.SetComprehension:
		s.closure(s.passes).body(inner.Body)
	case *ast.ObjectComprehension:
		s.closure(s.passes).body(inner.Body)
	default:
		if constant := s.literal(term); constant != nil {
			v.constants = []*ast.Term{constant}
		}
	}
	v.term, v.text = term, cmp.Or(written(term.Location), term.String())
	return v
}

// literal returns a scalar or a collection that is written out, if all its members are constant.
func (s scope) literal(term *ast.Term) *ast.Term {
	if ast.IsConstant(term.Value) {
		return term
	}
	s.passes = uncertain
	isKnown := true
	fill := func(member *ast.Term) *ast.Term {
		constant := s.resolve(member).constant()
		isKnown = isKnown && constant != nil
		return cmp.Or(constant, member)
	}
	var filled ast.Value
	switch collection := term.Value.(type) {
	case ast.Object:
		filled, _ = collection.Map(func(key, member *ast.Term) (*ast.Term, *ast.Term, error) { return fill(key), fill(member), nil })
	case ast.Set:
		filled, _ = collection.Map(func(member *ast.Term) (*ast.Term, error) { return fill(member), nil })
	case *ast.Array:
		array := ast.NewArray()
		collection.Foreach(func(member *ast.Term) { array = array.Append(fill(member)) })
		filled = array
	}
	if !isKnown || filled == nil {
		return nil
	}
	return ast.NewTerm(filled)
}

// ref follows a reference, whose source is text.
func (s scope) ref(ref ast.Ref, text string) value {
	v, length := s.start(ref)
	s.passes = uncertain
	// The keys from base on are fixed, so that object.get can take them.
	base := length
	for i := length; i < len(ref); i++ {
		v.text = ref[:i].String()
		if s.isFresh(ref[i]) {
			s.checkCollection(v)
			s.notePresent(v)
			s.bind(ref[i], v.keys())
			v, base = v.items(), i+1
			continue
		}
		key := s.resolve(ref[i])
		s.checkKey(v, key, text)
		member := v.at(key)
		if v.isRepeated() && key.constant() != nil {
			member.pick = &pick{scope: s, list: v, operand: text, rest: strings.TrimPrefix(ref.String(), ref[:i+1].String())}
		}
		if v.path == nil {
			member.absence = v.absence
		} else if v.absence != nil || v.mayLack(member) {
			member.absence = &absence{at: s.at, part: member, operand: text, base: ref[:base].String(), keys: ref[base : i+1]}
		}
		v = member
	}
	return v
}

// start returns the value of a reference's first terms, and their number.
func (s scope) start(ref ast.Ref) (v value, length int) {
	name, isName := ref[0].Value.(ast.Var)
	if !isName {
		return s.resolve(ref[0]), 1
	}
	if known, isLocal := s.vars[name]; isLocal {
		return known, 1
	}
	global := s.global(s.module, name)
	if global == nil {
		return value{}, 1
	}
	if global.HasPrefix(ast.InputRootRef) {
		if len(global) > 1 {
			return s.ref(global, string(name)), 1
		}
		return value{path: reads.Path{"input"}, node: schema.OfAll()}, 1
	}
	full := global.Concat(ref[1:])
	rules, length := s.definitions(full)
	v = s.rules(rules, nil)
	if constant, fixed := s.Constant(full); constant != nil {
		v, length = value{constants: []*ast.Term{constant}, source: full[:fixed].String()}, fixed
		if rules != nil {
			v.source = ref[:max(1, 1+fixed-len(global))].String()
		}
	}
	if length < len(global) {
		return value{}, 1
	}
	return v, 1 + length - len(global)
}

// result returns the value of a call, whose source is text.
func (s scope) result(call ast.Call, text string) (v value) {
	name := s.operator(call)
	if strings.HasPrefix(name, "data.") {
		return s.call(call)
	}
	args := s.operands(name, call[1:])
	s.checkOperands(name, args)
	for _, arg := range args {
		v.absence, v.pick = cmp.Or(v.absence, arg.absence), cmp.Or(v.pick, arg.pick)
	}
	switch {
	case len(args) == 0:
	case name == "object.get" && len(args) == 3:
		return s.got(args[0], args[1], args[2], text)
	case (name == "sprintf" || name == "concat") && len(args) == 2:
		v.quoted = s.quotedBy(call[2])
	case name == "object.keys":
		keys := args[0].keys()
		v.spelling, v.node = keys.spelling, &schema.Node{Type: typeSet, Items: keys.node}
	case name == "count":
		s.noteCounted(args[0])
		v.node = &schema.Node{Type: typeNumber}
	case name == "to_number":
		v.node = &schema.Node{Type: typeNumber}
	case name == "lower", name == "upper":
		v.spelling, v.node = name, &schema.Node{Type: typeString}
	}
	return v
}

// got returns the value of an object.get, whose source is text.
func (s scope) got(object, key, fallback value, text string) value {
	keys := []value{key}
	if fixed := key.constant(); fixed != nil && ast.ValueName(fixed.Value) == typeArray {
		keys = nil
		for _, one := range membersOf(fixed) {
			keys = append(keys, value{constants: []*ast.Term{one}, term: one})
		}
	}
	v := object
	var terms []*ast.Term
	for _, one := range keys {
		s.checkSpelling(v.keys(), one)
		v, terms = v.at(one), append(terms, one.term)
	}
	v.fallback, v.absence = fallback.constant(), object.absence
	if lacking := object.absence; lacking != nil && lacking.operand == object.text {
		v.absence = &absence{at: s.at, part: object, operand: text, base: lacking.base, keys: slices.Concat(lacking.keys, terms), fallback: fallback.text}
	}
	return v
}
