package line

import (
	"encoding/binary"
	"encoding/hex"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape rewrites valid, compact JSON so that it holds nothing that a terminal
// or an editor would act on. JSON itself escapes only the C0 controls. The value
// stays the same, except that invalid UTF-8 becomes U+FFFD, as it does when read.
func Escape(text []byte) []byte {
	if isPlain(text) {
		return text
	}
	out := make([]byte, 0, len(text)+64)
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		text = text[size:]
		switch {
		case r < ' ': // only white space between tokens
		case r < 0x7f || !unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp):
			out = utf8.AppendRune(out, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				out = hex.AppendEncode(append(out, `\u`...), []byte{byte(unit >> 8), byte(unit)})
			}
		}
	}
	return out
}

// isPlain reports whether text is all printable ASCII, eight bytes at a time.
func isPlain(text []byte) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		if (word|(word+ones)|(word-' '*ones))&highBits != 0 {
			return false
		}
	}
	for _, c := range text {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return true
}
