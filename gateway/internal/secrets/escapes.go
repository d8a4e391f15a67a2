package secrets

import (
	"bytes"
	"encoding/base64"
	"strings"
	"unicode"
)

// isBase64 covers the standard alphabet and the one for URLs.
var isBase64 = func() (table [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_" {
		table[c] = true
	}
	return table
}()

// hexValues is above 15 for what is no digit.
var hexValues = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(strings.IndexRune("0123456789abcdef", unicode.ToLower(rune(c))))
	}
	return table
}()

var mayChange = [256]bool{'%': true, '\\': true, '\n': true, '\r': true}

// wrappedLine is the shortest line at which a program breaks base64.
const wrappedLine = 60

// unescape appends text without percent-encoding and JSON's escapes, however deep they nest, and with
// wrapped lines of base64 joined. It stops once out has n bytes, for which it must have room, and says
// how much of text it has used.
func unescape(out, text []byte, n int) (_ []byte, used int) {
	length := len(out)
	out = out[:max(n, length)]
	for {
		copied := copyPlain(out[length:], text[used:])
		length += copied
		used += copied
		if length == len(out) || used == len(text) {
			return out[:length], used
		}
		var c byte
		c, used = unescapeAt(text, used)
		if c != '\n' && c != '\r' || !endsInWrappedLine(out[:length]) {
			out[length] = c
			length++
		}
	}
}

// copyPlain copies up to the first byte that unescaping may change.
func copyPlain(out, text []byte) int {
	text = text[:min(len(text), len(out))]
	out = out[:len(text)]
	for i, c := range text {
		if mayChange[c] {
			return i
		}
		out[i] = c
	}
	return len(text)
}

func endsInWrappedLine(text []byte) bool {
	for i := 1; i <= wrappedLine; i++ {
		if i > len(text) || !isBase64[text[len(text)-i]] {
			return false
		}
	}
	return true
}

// unescapeAt returns the byte that is written at i, and the offset after it.
func unescapeAt(text []byte, i int) (c byte, end int) {
	c, end = percentAt(text, i)
	for c == '\\' && end < len(text) {
		escaped, after := percentAt(text, end)
		switch escaped {
		case 'n':
			return '\n', after
		case 'r':
			return '\r', after
		case 't':
			return '\t', after
		case '\\', '/', '"':
			c, end = escaped, after
		case 'u':
			value, ok := hexAt(text, after+2)
			if !ok || text[after] != '0' || text[after+1] != '0' {
				return c, end
			}
			c, end = value, after+4
		default:
			return c, end
		}
	}
	return c, end
}

func percentAt(text []byte, i int) (c byte, end int) {
	c, end = text[i], i+1
	for c == '%' {
		value, ok := hexAt(text, end)
		if !ok {
			break
		}
		c, end = value, end+2
	}
	return c, end
}

func appendPercentDecoded(out, text []byte, plus byte) []byte {
	for i := 0; i < len(text); i++ {
		c := text[i]
		if value, ok := hexAt(text, i+1); ok && c == '%' {
			c = value
			i += 2
		} else if c == '+' {
			c = plus
		}
		out = append(out, c)
	}
	return out
}

func hexAt(text []byte, i int) (byte, bool) {
	if i+2 > len(text) {
		return 0, false
	}
	high, low := hexValues[text[i]], hexValues[text[i+1]]
	return high<<4 | low, high|low < 16
}

func mayHaveEscapes(text []byte) bool {
	return bytes.IndexByte(text, '\\') >= 0 || bytes.IndexByte(text, '%') >= 0 || bytes.IndexByte(text, '\n') >= 0
}

// base64Run returns the base64 with which text starts.
func base64Run(text []byte) []byte {
	for i, c := range text {
		if !isBase64[c] {
			return text[:i]
		}
	}
	return text
}

// decodeBase64 takes either alphabet. It allocates less than twice len(run).
func decodeBase64(run []byte) []byte {
	standard := bytes.Clone(run)
	for i, c := range standard {
		switch c {
		case '-':
			standard[i] = '+'
		case '_':
			standard[i] = '/'
		}
	}
	// The only fault can be one character too many, and all before it is decoded.
	decoded, _ := base64.RawStdEncoding.AppendDecode(nil, standard)
	return decoded
}
