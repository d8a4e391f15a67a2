package reads

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// maxChoices is how many values of a term, or paths of an alias, are told apart.
const maxChoices = 32

// Constants returns the value at the start of a reference to data, and how
// many terms of the reference lead to it. The value is nil if it is not fixed.
type Constants func(ref ast.Ref) (value *ast.Term, length int)

// choices lists the values that a term can have. It is nil if they are not known.
// An array or an object among them has known keys, but perhaps unknown members.
type choices []*ast.Term

func choicesOf(terms ...*ast.Term) choices {
	for _, term := range terms {
		switch value := term.Value.(type) {
		case ast.String, ast.Number, ast.Boolean, ast.Null, *ast.Array:
		case ast.Object:
			if !term.IsGround() && slices.ContainsFunc(value.Keys(), isNoScalar) {
				return nil
			}
		case ast.Set:
			if !term.IsGround() {
				return nil
			}
		default:
			return nil
		}
	}
	if len(terms) > maxChoices {
		return nil
	}
	return terms
}

func isNoScalar(term *ast.Term) bool { return !ast.IsScalar(term.Value) }

func (c choices) areScalars() bool { return c != nil && !slices.ContainsFunc(c, isNoScalar) }

// excludes reports whether the term cannot be that string.
func (c choices) excludes(term *ast.Term) bool {
	_, isString := term.Value.(ast.String)
	return isString && c != nil && !slices.ContainsFunc(c, term.Equal)
}

// entries returns the keys and the members of all the choices.
func (c choices) entries() (keys, members choices) {
	for _, term := range c {
		if collection, ok := term.Value.(interface{ Len() int }); !ok || collection.Len() > maxChoices {
			return nil, nil
		}
		switch value := term.Value.(type) {
		case ast.Object:
			for _, key := range value.Keys() {
				keys, members = append(keys, key), append(members, value.Get(key))
			}
		case *ast.Array:
			for i := range value.Len() {
				keys, members = append(keys, ast.InternedTerm(i)), append(members, value.Elem(i))
			}
		case ast.Set:
			keys, members = append(keys, value.Slice()...), append(members, value.Slice()...)
		}
	}
	return choicesOf(keys...), choicesOf(members...)
}

// at returns the members at any of the keys.
func (c choices) at(keys choices) choices {
	if !keys.areScalars() {
		_, members := c.entries()
		return members
	}
	var members []*ast.Term
	for _, term := range c {
		for _, key := range keys {
			member := term.Get(key)
			// Stored data also answers to keys of another type, so a miss proves nothing.
			if member == nil {
				return nil
			}
			members = append(members, member)
		}
	}
	return choicesOf(members...)
}

// literal returns the choices of a term that is written out.
func (s scope) literal(term *ast.Term) choices {
	if s.constants == nil {
		return nil
	}
	object, ok := term.Value.(ast.Object)
	if !ok || term.IsGround() {
		return choicesOf(term)
	}
	// The compiler has moved each member that is a reference into a variable.
	filled := ast.NewObject()
	object.Foreach(func(key, member *ast.Term) {
		if name, ok := member.Value.(ast.Var); ok && len(s.vars[name].choices) == 1 {
			member = s.vars[name].choices[0]
		}
		filled.Insert(key, member)
	})
	return choicesOf(ast.NewTerm(filled))
}

// replacesData reports whether any rule has a "with" on something other than input.
func replacesData(compiler *ast.Compiler) (found bool) {
	for _, module := range compiler.Modules {
		ast.WalkWiths(module, func(with *ast.With) bool {
			target, ok := with.Target.Value.(ast.Ref)
			found = found || !ok || !target.HasPrefix(ast.InputRootRef)
			return found
		})
	}
	return found
}

// isNeverString recognises `is_string(x)` for an x whose values are known to be numbers.
func (s scope) isNeverString(expr *ast.Expr) bool {
	if !expr.IsCall() || expr.Negated || len(expr.With) > 0 || len(expr.Operands()) != 1 || !expr.Operator().Equal(ast.IsString.Ref()) {
		return false
	}
	name, _ := expr.Operand(0).Value.(ast.Var)
	isNumber := func(term *ast.Term) bool {
		_, ok := term.Value.(ast.Number)
		return ok
	}
	known := s.vars[name].choices
	return len(known) > 0 && !slices.ContainsFunc(known, func(term *ast.Term) bool { return !isNumber(term) })
}
