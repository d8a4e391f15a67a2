// Package plain makes text that a guest chose fit for a record, a terminal or a response.
package plain

import (
	"strings"
	"unicode"
)

// Shorten cuts text after limit bytes, and keeps no reference to the rest.
func Shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Printable keeps a client that shows the text from driving a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
