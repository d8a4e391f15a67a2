package carrier

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// JSONStrings returns the decoded names and strings of a document, and whether it is valid.
func JSONStrings(document []byte) (texts []string, ok bool) {
	if !jsontext.Value(document).IsValid() {
		return nil, false
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(document))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return texts, true
		}
		if token.Kind() == '"' {
			texts = append(texts, token.String())
		}
	}
}

// SwapInJSON puts value in the first of fields whose string is placeholder, with
// or without "Bearer ". A field is the names and indexes that lead to it, with
// dots between them. A document that is not valid, or repeats a name, has no fields.
func SwapInJSON(document []byte, fields []string, placeholder, value string) (swapped []byte, ok bool) {
	if !jsontext.Value(document).IsValid() {
		return nil, false
	}
	deepest := 0
	for _, field := range fields {
		deepest = max(deepest, strings.Count(field, ".")+1)
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(document))
	for {
		end := decoder.InputOffset()
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, false
		}
		if token.Kind() != '"' || decoder.StackDepth() > deepest {
			continue
		}
		scheme, found := strings.CutSuffix(token.String(), placeholder)
		if !found || scheme != "" && scheme != "Bearer " || !isAtField(decoder, fields) {
			continue
		}
		start := int(end) + bytes.IndexByte(document[end:], '"')
		quoted, err := jsontext.AppendQuote(nil, scheme+value)
		swapped = slices.Concat(document[:start], quoted, document[decoder.InputOffset():])
		return []byte(EscapeSeparators(string(swapped))), err == nil
	}
}

// EscapeSeparators keeps a server that reads JSON as a form from finding fields in its strings.
func EscapeSeparators(json string) string { return noSeparators.Replace(json) }

var noSeparators = strings.NewReplacer("&", `\u0026`, ";", `\u003b`)

// isAtField reports whether the last token is the value of one of fields.
func isAtField(decoder *jsontext.Decoder, fields []string) bool {
	if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '{' && length%2 == 1 {
		return false // It is a name.
	}
	names := slices.Collect(decoder.StackPointer().Tokens())
	return slices.ContainsFunc(fields, func(field string) bool { return slices.Equal(strings.Split(field, "."), names) })
}
