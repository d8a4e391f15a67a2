package parse

import (
	"bytes"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// namesField also finds a name in brackets, as in user[pin].
func (m Masks) namesField(name string) bool {
	isBracket := func(r rune) bool { return r == '[' || r == ']' }
	return m.names(name) || slices.ContainsFunc(strings.FieldsFunc(name, isBracket), m.names)
}

var partName = regexp.MustCompile(`(?i)[; ]name="?([^";\r\n]*)`)

// fieldsIn masks the named fields of what looks like a form or its start, and returns other content as it is.
func (m Masks) fieldsIn(content []byte) []byte {
	if firstLine, _, found := bytes.Cut(content, []byte("\r\n")); found && bytes.HasPrefix(firstLine, []byte("--")) {
		return replacePieces(content, firstLine, m.part)
	}
	return replacePieces(content, []byte("&"), m.pair)
}

func replacePieces(content, separator []byte, replace func([]byte) []byte) []byte {
	out := make([]byte, 0, len(content)+len(separator))
	for piece := range bytes.SplitSeq(content, separator) {
		out = append(append(out, replace(piece)...), separator...)
	}
	return out[:len(out)-len(separator)]
}

func (m Masks) part(part []byte) []byte {
	head, _, found := bytes.Cut(part, []byte("\r\n\r\n"))
	if name := partName.FindSubmatch(head); !found || name == nil || !m.namesField(string(name[1])) {
		return part
	}
	return slices.Concat(head, []byte("\r\n\r\n"+masked+"\r\n"))
}

func (m Masks) pair(pair []byte) []byte {
	written, _, found := bytes.Cut(pair, []byte("="))
	if !found {
		return pair
	}
	if name, err := url.QueryUnescape(string(written)); err != nil || !m.namesField(name) {
		return pair
	}
	return slices.Concat(written, []byte("="+masked))
}
