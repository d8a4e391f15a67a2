// Package withheld writes values as JSON with their unread parts replaced by
// markers, and reads them back.
package withheld

import (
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
	// theRest is the last item, or the value of the last member, of a value that
	// has no other marker, since those would have taken too much room. Below it,
	// what is not read is left out, or is 0 or "" where its place or type is read.
	theRest = prefix + " rest]"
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
