package facts

import (
	"bytes"
	"iter"
	"strings"
)

// A document is JSON that passed the scanner, with the place of each key and value.
type document struct {
	text []byte
	// nodes is in the order of the text, so a node's children come right after it.
	nodes []node
}

type node struct {
	start, end uint32
	// next is the index of the first node that is not inside this one.
	next uint32
}

// A value is a part of a document. The zero value is absent.
type value struct {
	*document
	index uint32
}

func (v value) exists() bool { return v.document != nil }

// isSet reports whether v exists and is not null.
func (v value) isSet() bool { return v.exists() && v.kind() != 'n' }

// kind returns v's first byte, or 0 if it is absent.
func (v value) kind() byte {
	if !v.exists() {
		return 0
	}
	return v.text[v.nodes[v.index].start]
}

// raw returns v as it is written.
func (v value) raw() []byte {
	n := v.nodes[v.index]
	return v.text[n.start:n.end:n.end]
}

// written returns what is between a string's quotes.
func (v value) written() []byte {
	raw := v.raw()
	return raw[1 : len(raw)-1]
}

// prefix returns a copy of a string's first n bytes, and of the rest of the
// character that they end in. It returns "" for any other value.
func (v value) prefix(n int) string {
	if v.kind() != '"' {
		return ""
	}
	written := v.written()
	var text strings.Builder
	text.Grow(min(n, len(written)))
	for len(written) > 0 && text.Len() < n {
		r, size := decodeRune(written)
		text.WriteRune(r)
		written = written[size:]
	}
	return text.String()
}

// maxWord is above the length of every key and constant that a protocol defines.
const maxWord = 128

// word returns a string for comparison with such constants, mostly with no copy.
// It returns nil for any other value.
func (v value) word() []byte {
	if v.kind() != '"' {
		return nil
	}
	if written := v.written(); len(written) <= maxWord && bytes.IndexByte(written, '\\') < 0 {
		return written
	}
	return []byte(v.prefix(maxWord))
}

func (v value) is(word string) bool { return string(v.word()) == word }

// isEmpty reports whether v has nothing inside it.
func (v value) isEmpty() bool { return v.nodes[v.index].next == v.index+1 }

// elements yields an array's elements, or any other value itself.
func (v value) elements() iter.Seq[value] {
	return func(yield func(value) bool) {
		if v.kind() != '[' {
			yield(v)
			return
		}
		for i := v.index + 1; i < v.nodes[v.index].next; i = v.nodes[i].next {
			if !yield(value{v.document, i}) {
				return
			}
		}
	}
}

// members yields the keys and values of an object, and nothing for other kinds.
func (v value) members() iter.Seq2[value, value] {
	return func(yield func(key, member value) bool) {
		if v.kind() != '{' {
			return
		}
		for i := v.index + 1; i < v.nodes[v.index].next; i = v.nodes[i+1].next {
			if !yield(value{v.document, i}, value{v.document, i + 1}) {
				return
			}
		}
	}
}

// get returns the member whose key folds to name.
func (v value) get(name string) value {
	for key, member := range v.members() {
		if foldsTo(key.written(), name) {
			return member
		}
	}
	return value{}
}
