// Package withheld writes values as JSON with their unread parts replaced by
// markers, and reads them back.
package withheld

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// A real string that could be taken for a marker gets a backslash before it, so
// that a guest cannot forge one.
const (
	prefix   = "[withheld"
	anything = prefix + "]"
	aString  = prefix + " string]"
	aNumber  = prefix + " number]"
)

func resemblesMarker(s string) bool { return strings.HasPrefix(strings.TrimLeft(s, `\`), prefix) }

func quote(out []byte, s string) []byte {
	// The only error is invalid UTF-8, which is replaced.
	out, _ = jsontext.AppendQuote(out, s)
	return out
}

// Append appends value to out, with no more of it than view reads.
func Append(out []byte, value ast.Value, view reads.View) []byte {
	if len(view) == 0 {
		return append(out, `"`+anything+`"`...)
	}
	switch value := value.(type) {
	case ast.Object:
		out = append(out, '{')
		for _, key := range value.Keys() {
			name := string(key.Value.(ast.String))
			out = Append(AppendName(out, name), value.Get(key).Value, view.Child(name))
		}
		return append(out, '}')
	case *ast.Array:
		out, view = append(out, '['), view.Child(reads.Any)
		for i := range value.Len() {
			out = Append(Separate(out), value.Elem(i).Value, view)
		}
		return append(out, ']')
	case ast.String:
		return AppendString(out, string(value), view)
	case ast.Number:
		if view.Depth() < reads.Whole {
			return quote(out, aNumber)
		}
		return append(out, value...)
	case ast.Boolean:
		return strconv.AppendBool(out, bool(value))
	}
	return append(out, "null"...)
}

// Separate appends a comma, unless an object or array has just been opened.
func Separate(out []byte) []byte {
	if last := out[len(out)-1]; last == '{' || last == '[' {
		return out
	}
	return append(out, ',')
}

// AppendName starts a member of an object.
func AppendName(out []byte, name string) []byte { return append(quote(Separate(out), name), ':') }

// AppendString is Append for a string.
func AppendString(out []byte, value string, view reads.View) []byte {
	switch {
	case len(view) == 0:
		return Append(out, nil, nil)
	case view.Depth() < reads.Size:
		return quote(out, aString)
	case resemblesMarker(value):
		value = `\` + value
	}
	return quote(out, value)
}

// AppendInteger is Append for an integer.
func AppendInteger(out []byte, value int64, view reads.View) []byte {
	if view.Depth() < reads.Whole {
		return Append(out, ast.Number("0"), view)
	}
	return strconv.AppendInt(out, value, 10)
}

// Beyond these limits, places that lack something are named less exactly.
const (
	maxPaths = 48
	maxDepth = 3
)

// Restore undoes Append as far as it can, with stand-ins of the right type. It
// also returns up to 48 paths, at or below which view reads something withheld.
func Restore(term *ast.Term, view reads.View) (*ast.Term, []reads.Path) {
	var r restorer
	term = r.restore(term, view, nil, true)
	if len(r.lacking) > maxPaths {
		for i := range r.lacking {
			r.lacking[i] = r.lacking[i][:min(1, len(r.lacking[i]))]
		}
		r.lacking = slices.CompactFunc(r.lacking, slices.Equal)
	}
	return term, r.lacking[:min(maxPaths, len(r.lacking))]
}

type restorer struct{ lacking []reads.Path }

// restore extends path only while exact is set, which ends at the first array.
func (r *restorer) restore(term *ast.Term, view reads.View, path reads.Path, exact bool) *ast.Term {
	switch value := term.Value.(type) {
	case ast.Object:
		items := make([][2]*ast.Term, 0, value.Len())
		value.Foreach(func(key, member *ast.Term) {
			name, below := string(key.Value.(ast.String)), path
			if exact && len(path) < maxDepth {
				below = append(slices.Clip(path), name)
			}
			items = append(items, ast.Item(key, r.restore(member, view.Child(name), below, exact)))
		})
		return ast.ObjectTerm(items...)
	case *ast.Array:
		items := make([]*ast.Term, value.Len())
		for i := range items {
			items[i] = r.restore(value.Elem(i), view.Child(reads.Any), path, false)
		}
		return ast.ArrayTerm(items...)
	case ast.String:
		lacks := value == anything && len(view) > 0 || value == aString && view.Depth() >= reads.Size || value == aNumber && view.Depth() == reads.Whole
		if lacks && (len(r.lacking) == 0 || !slices.Equal(r.lacking[len(r.lacking)-1], path)) {
			r.lacking = append(r.lacking, path)
		}
		if value == aNumber {
			return ast.InternedTerm(0)
		} else if resemblesMarker(string(value)) {
			return ast.StringTerm(strings.TrimPrefix(string(value), `\`))
		}
	}
	return term
}
