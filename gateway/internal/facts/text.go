package facts

import (
	"encoding/hex"
	"iter"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// fold gives one form to keys that some server takes for the same: Go and .NET
// ignore case, and C stops at a NUL.
func fold(key string) string {
	key, _, _ = strings.Cut(key, "\x00")
	return strings.Map(foldRune, key)
}

func foldRune(r rune) rune {
	if 'a' <= r && r <= 'z' {
		return r
	}
	return unicode.ToLower(unicode.ToUpper(r))
}

// isFolded reports whether the inside of a JSON string is surely its own folded form.
func isFolded(written []byte) bool {
	for _, c := range written {
		if c >= utf8.RuneSelf || c == '\\' || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return true
}

// foldedRunes is fold for the inside of a JSON string, with no copy.
func foldedRunes(written []byte) iter.Seq[rune] {
	return func(yield func(rune) bool) {
		for len(written) > 0 {
			r, size := decodeRune(written)
			if r == 0 || !yield(foldRune(r)) {
				return
			}
			written = written[size:]
		}
	}
}

// foldsTo reports whether the inside of a JSON string folds to name, which is ASCII.
func foldsTo(written []byte, name string) bool {
	for r := range foldedRunes(written) {
		if name == "" || r != rune(name[0]) {
			return false
		}
		name = name[1:]
	}
	return name == ""
}

// decodeRune reads the first character inside a JSON string that passed the scanner.
func decodeRune(written []byte) (r rune, size int) {
	if written[0] != '\\' {
		return utf8.DecodeRune(written)
	}
	if written[1] == 'u' {
		return decodeUnicodeEscape(written)
	}
	const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	return rune(meanings[strings.IndexByte(escapes, written[1])]), 2
}

// decodeUnicodeEscape reads \uXXXX, or a surrogate pair of them. The size is 0 if there is neither.
func decodeUnicodeEscape(written []byte) (r rune, size int) {
	r, size = decodeCodeUnit(written)
	if utf16.IsSurrogate(r) {
		low, lowSize := decodeCodeUnit(written[size:])
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return pair, size + lowSize
		}
	}
	return r, size
}

func decodeCodeUnit(written []byte) (r rune, size int) {
	size = len(`\uXXXX`)
	if len(written) < size || written[0] != '\\' || written[1] != 'u' {
		return 0, 0
	}
	var unit [2]byte
	if _, err := hex.Decode(unit[:], written[2:size]); err != nil {
		return 0, 0
	}
	return rune(unit[0])<<8 | rune(unit[1]), size
}
