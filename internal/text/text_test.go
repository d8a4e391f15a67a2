package text_test

import (
	"testing"

	"postern/internal/text"
	"postern/test/want"
)

func TestWhatATerminalWouldActOnIsEscaped(t *testing.T) {
	for given, shown := range map[string]string{
		"plain é 語":  "plain é 語",
		"a\r\nb\x7f": `a\r\nb\x7f`,
		"\u009b2J":   `\u009b2J`,
		"a\u202eb":   `a\u202eb`,
		"\xff":       `\xff`,
	} {
		want.Equal(t, text.Line(given), shown)
	}
	want.Equal(t, text.SafeJSON([]byte("\"é\u202e\U000e0041\"")), `"é\u202e\udb40\udc41"`)
}

func TestShortenSplitsNoCharacter(t *testing.T) {
	for given, short := range map[string]string{"": "", "abcd": "abcd", "abcde": "abcd...", "abcé": "abc...", "語語": "語..."} {
		want.Equal(t, text.Shorten(given, 4), short)
	}
}
