package withheld

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
)

var (
	anythingTerm = ast.StringTerm(anything)
	aStringTerm  = ast.StringTerm(aString)
	emptyTerm    = ast.StringTerm("")
)

// Restore parses text that has markers, with stand-ins of the right type for them.
func Restore(text []byte, parser jsonterm.Parser) (*ast.Term, error) {
	parser.String = restoreString
	return parser.Parse(text)
}

func restoreString(text []byte) *ast.Term {
	switch string(text) {
	case "":
		return emptyTerm
	case anything:
		return anythingTerm
	case aString:
		return aStringTerm
	case aNumber:
		return ast.InternedTerm(0)
	case theRest:
		return nil
	}
	if textResemblesMarker(text) {
		text = bytes.TrimPrefix(text, []byte(`\`))
	}
	return ast.StringTerm(string(text))
}

func textResemblesMarker(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(text, `\`), []byte(prefix))
}

// Beyond these limits, places that lack something are named less exactly.
const (
	maxPaths = 48
	maxDepth = 3
)

// Lacking returns paths at or below which view reads something that was withheld.
// The text is that of the value at path, and [Restore] has accepted it.
func Lacking(text []byte, path reads.Path, view reads.View) []reads.Path {
	s := search{decoder: jsonterm.NewDecoder(text)}
	s.value(view.Cursor(), path, true)
	return s.found
}

// Shorten returns at most 48 paths that cover the given ones, which name fields of the input.
func Shorten(paths []reads.Path) []reads.Path {
	if len(paths) <= maxPaths {
		return paths
	}
	var fields []reads.Path
	for _, path := range paths {
		fields = addPath(fields, path[:min(1, len(path))])
	}
	return fields[:min(maxPaths, len(fields))]
}

func addPath(paths []reads.Path, path reads.Path) []reads.Path {
	if slices.ContainsFunc(paths, func(known reads.Path) bool { return slices.Equal(known, path) }) {
		return paths
	}
	return append(paths, path)
}

type search struct {
	decoder *jsontext.Decoder
	scratch []byte
	found   []reads.Path
}

func (s *search) note(path reads.Path) {
	if len(s.found) > maxPaths {
		path = path[:min(1, len(path))]
	}
	if len(s.found) <= 2*maxPaths {
		s.found = addPath(s.found, path)
	}
}

// value extends path only while exact is set, which ends at the first array.
// It reports whether the value is the marker for the rest of its container.
func (s *search) value(at *reads.Cursor, path reads.Path, exact bool) (isTheRest bool) {
	kind := s.decoder.PeekKind()
	if at != nil && (kind == '{' || kind == '[') {
		s.container(kind, at, path, exact)
		return false
	}
	raw, _ := s.decoder.ReadValue()
	if kind != '"' || len(raw) > 6*len(aString)+2 {
		return false
	}
	marker := jsonterm.Unquote(raw, &s.scratch)
	switch {
	case string(marker) == theRest:
		return true
	case at == nil:
	case string(marker) == anything, string(marker) == aString && at.Depth >= reads.Size, string(marker) == aNumber && at.Depth == reads.Whole:
		s.note(path)
	}
	return false
}

func (s *search) container(kind jsontext.Kind, at *reads.Cursor, path reads.Path, exact bool) {
	_, _ = s.decoder.ReadToken()
	for !isAtEnd(s.decoder) {
		child, below := at.Other(), path
		if kind == '{' {
			quoted, _ := s.decoder.ReadValue()
			name := jsonterm.Unquote(quoted, &s.scratch)
			child = at.Member(name)
			if child != nil && exact && len(path) < maxDepth {
				below = append(slices.Clip(path), string(name))
			}
		}
		if s.value(child, below, exact && kind == '{') && at.LooksInside() {
			s.note(path)
		}
	}
	_, _ = s.decoder.ReadToken()
}

// isAtEnd is also true after an error, which the next read returns.
func isAtEnd(decoder *jsontext.Decoder) bool {
	kind := decoder.PeekKind()
	return kind == '}' || kind == ']' || kind == 0
}
