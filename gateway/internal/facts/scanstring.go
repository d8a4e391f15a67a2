package facts

import (
	"encoding/binary"
	"math/bits"
)

// skipPlain passes over the inside of a string, which is most of a model call.
// It stops at a quote, a control character or the end, and at any escape that it
// leaves to its caller.
func skipPlain(text []byte, i int) int {
	// Most strings are short.
	for end := i + 24; i < end && i+8 <= len(text); i += 8 {
		if special := specialBytes(text[i:]); special != 0 {
			return i + bits.TrailingZeros64(special)
		}
	}
	const size = 64
	for i+size < len(text) {
		block := (*[size + 1]byte)(text[i:])
		special := specialBytes(block[0:]) | specialBytes(block[8:])<<8 | specialBytes(block[16:])<<16 | specialBytes(block[24:])<<24 |
			specialBytes(block[32:])<<32 | specialBytes(block[40:])<<40 | specialBytes(block[48:])<<48 | specialBytes(block[56:])<<56
		next := i + size
		for special != 0 {
			at := bits.TrailingZeros64(special)
			if block[at] != '\\' || !isShortEscape[block[at+1]] {
				return i + at
			}
			special &^= 0b11 << at
			if at == size-1 {
				next++
			}
		}
		i = next
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

// specialBytes has a bit for each of text's first eight bytes, which is set for
// a quote, a backslash or a control character.
func specialBytes(text []byte) uint64 {
	const eachByte = 0x0101010101010101
	word := binary.LittleEndian.Uint64(text)
	low := word & (eachByte * 0x7f)
	// Each sum carries into a byte's top bit unless the byte is sought. Flipping
	// one bit first puts the quote right after the control characters.
	isOther := ((low^eachByte*0x02)+eachByte*0x5f)&((low^eachByte*'\\')+eachByte*0x7f) | word
	// The product gathers the eight top bits in one byte.
	return (eachByte * 0x80 &^ isOther) * 0x0002040810204081 >> 56
}
