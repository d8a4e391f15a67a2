package secrets

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
	"sync"
)

// An anchor is text at which a shape may start, as it is or in base64.
type anchor struct {
	*shape
	text      string
	isEncoded bool
	// lead is how many characters of its first group of base64 come before text.
	lead int
}

// An index finds anchors by their first four bytes.
type index struct {
	// filter is set at the hash of each key of anchors.
	filter [1 << 16]bool
	// triples is the same for their first three bytes and their last three, so one look covers two offsets.
	triples [1 << 16]bool
	anchors map[uint32][]anchor
}

var builtIn = sync.OnceValue(func() *index {
	x := &index{anchors: map[uint32][]anchor{}}
	for _, s := range shapes {
		for _, prefix := range s.prefixes {
			x.add(anchor{shape: s, text: prefix})
			x.addEncoded(s, prefix)
		}
	}
	return x
})

// addEncoded adds the characters that prefix alone decides, at each of its three places in a group.
func (x *index) addEncoded(s *shape, prefix string) {
	for before, lead := range []int{0, 2, 3} {
		padded := append(make([]byte, before), prefix...)
		text := base64.RawStdEncoding.EncodeToString(padded)[lead : len(padded)*8/6]
		x.add(anchor{s, text, true, lead})
		if forURL := strings.NewReplacer("+", "-", "/", "_").Replace(text); forURL != text {
			x.add(anchor{s, forURL, true, lead})
		}
	}
}

func (x *index) add(a anchor) {
	key := binary.LittleEndian.Uint32([]byte(a.text))
	x.anchors[key] = append(x.anchors[key], a)
	x.filter[hash(key)] = true
	x.triples[hash(key&0xffffff)] = true
	x.triples[hash(key>>8)] = true
}

func hash(key uint32) uint32 { return key * 0x9e3779b1 >> 16 }

// next returns the first offset in [from, to) at which an anchor may start, or to.
// Three more bytes of text must follow to.
func (x *index) next(text []byte, from, to int) int {
	for i := from; i < to; i += 2 {
		key := binary.LittleEndian.Uint32(text[i : i+4])
		switch {
		case !x.triples[hash(key>>8)]:
		case x.filter[hash(key)]:
			return i
		case i+1 < to && x.filter[hash(binary.LittleEndian.Uint32(text[i+1:]))]:
			return i + 1
		}
	}
	return to
}

// at returns the anchors that start as text does.
func (x *index) at(text []byte) []anchor { return x.anchors[binary.LittleEndian.Uint32(text)] }
