// Package compact walks JSON objects in the form that Postern writes them, several
// times faster than a general decoder. It gives up on anything else, such as white
// space or deep nesting, and its callers then use a general decoder. What it does
// accept is valid JSON.
package compact

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

const maxDepth = 32

// Members calls visit with the name and the raw value of each member of an object.
// It reports false if it gave up, or visit did.
func Members(object []byte, visit func(name, value []byte) bool) bool {
	if len(object) < 2 || object[0] != '{' {
		return false
	}
	for i := 1; ; {
		colon := skipString(object, i)
		if !is(object, colon, ':') {
			return false
		}
		end := skipValue(object, colon+1, 0)
		name := object[i+1 : colon-1]
		if end < 0 || bytes.IndexByte(name, '\\') >= 0 || !visit(name, object[colon+1:end]) {
			return false
		}
		if !is(object, end, ',') {
			return end == len(object)-1 && object[end] == '}'
		}
		i = end + 1
	}
}

// String reads a value from [Members] that is a string with no escapes.
func String[T ~string](value []byte, into *T) bool {
	if value[0] != '"' || bytes.IndexByte(value, '\\') >= 0 || !utf8.Valid(value) {
		return false
	}
	*into = T(value[1 : len(value)-1])
	return true
}

// Whole reads a value from [Members] that is a number from 0 up that T can hold.
func Whole[T int | int64 | uint16 | uint64](value []byte, into *T) bool {
	var n uint64
	for _, c := range value {
		if c-'0' > 9 {
			return false
		}
		n = 10*n + uint64(c-'0')
	}
	*into = T(n)
	return len(value) <= 18 && uint64(*into) == n
}

// Strings reads a value from [Members] that is a list of strings.
func Strings(value []byte, into *[]string) bool {
	*into = nil
	for i := 1; value[0] == '['; {
		var s string
		end := skipString(value, i)
		if end < 0 || !String(value[i:end], &s) {
			break
		}
		*into = append(*into, s)
		if value[end] == ']' {
			return true
		}
		i = end + 1
	}
	return false
}

func is(text []byte, i int, c byte) bool { return uint(i) < uint(len(text)) && text[i] == c }

// The skip functions return the index after what starts at i, or -1.

func skipValue(text []byte, i, depth int) int {
	if i >= len(text) {
		return -1
	}
	switch text[i] {
	case '"':
		return skipString(text, i)
	case '{':
		return skipContainer(text, i, '}', depth+1)
	case '[':
		return skipContainer(text, i, ']', depth+1)
	case 't':
		return skipWord(text, i, "true")
	case 'f':
		return skipWord(text, i, "false")
	case 'n':
		return skipWord(text, i, "null")
	}
	return skipNumber(text, i)
}

func skipContainer(text []byte, i int, closer byte, depth int) int {
	if is(text, i+1, closer) {
		return i + 2
	}
	for depth <= maxDepth {
		if closer == '}' {
			i = skipString(text, i+1)
			if !is(text, i, ':') {
				break
			}
		}
		i = skipValue(text, i+1, depth)
		if is(text, i, closer) {
			return i + 1
		} else if !is(text, i, ',') {
			break
		}
	}
	return -1
}

func skipWord(text []byte, i int, word string) int {
	if end := i + len(word); end <= len(text) && string(text[i:end]) == word {
		return end
	}
	return -1
}

func skipNumber(text []byte, i int) int {
	if is(text, i, '-') {
		i++
	}
	if is(text, i, '0') {
		i++
	} else {
		i = skipDigits(text, i)
	}
	if is(text, i, '.') {
		return skipDigits(text, i+1)
	}
	return i
}

func skipDigits(text []byte, start int) int {
	i := start
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	if i == start {
		return -1
	}
	return i
}

func skipString(text []byte, i int) int {
	if !is(text, i, '"') {
		return -1
	}
	for i++; ; {
		i = nextSpecial(text, i)
		switch {
		case is(text, i, '"'):
			return i + 1
		case !is(text, i, '\\') || i+1 == len(text):
			return -1
		case bytes.IndexByte([]byte(`"\/bfnrt`), text[i+1]) >= 0:
			i += 2
		case text[i+1] == 'u' && i+6 <= len(text) && len(bytes.TrimLeft(text[i+2:i+6], "0123456789abcdefABCDEF")) == 0:
			i += 6
		default:
			return -1
		}
	}
}

// nextSpecial finds a quote, a backslash or a control byte, eight bytes at a time.
func nextSpecial(text []byte, i int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(text); i += 8 {
		word := binary.LittleEndian.Uint64(text[i:])
		// A byte borrows, and so gains its high bit, only if it is one of those.
		found := (((word ^ '"'*ones) - ones) | ((word ^ '\\'*ones) - ones) | (word - ' '*ones)) &^ word & highBits
		if found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}
