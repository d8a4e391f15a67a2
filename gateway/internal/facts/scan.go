package facts

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	maxJSONDepth = 200
	// Rego computes with numbers of any size, so a short one can be costly.
	maxNumberLength   = 400
	maxNumberExponent = 400
	// maxOpenKeys bounds the keys of an object, with those of the objects around it.
	maxOpenKeys = 1_000_000
	// maxNodes bounds the keys and values of a body in which a protocol is looked for.
	maxNodes = 2_000_000
)

var (
	keySeed  = maphash.MakeSeed()
	keyPool  slicePool[uint64]
	nodePool slicePool[node]

	errEndsEarly = errors.New("it ends too early")
	errTooDeep   = fmt.Errorf("it nests deeper than %d levels", maxJSONDepth)
)

// A scanner checks JSON in one pass, and can index it on the way. BenchmarkScanner
// shows its gain over jsontext, and FuzzScanner holds it to that library.
//
// Its methods take an offset, and return the offset after what they have read,
// or failed.
type scanner struct {
	*parser
	text []byte
	// isLenient leaves out the checks that some parsers do not make.
	isLenient bool
	// isIndexing fills nodes.
	isIndexing bool
	nodes      []node
	// keys holds a hash of each folded key of the objects that are open.
	keys []uint64
	// fault says what is wrong with the text.
	fault error
}

const failed = -1

// check accepts one JSON value that every parser reads in the same way.
func (p *parser) check(text []byte) error {
	s := scanner{parser: p, text: text}
	return s.scan()
}

// parse is check, and also returns the value, which is valid until it is freed.
func (p *parser) parse(text []byte) (value, error) {
	s := scanner{parser: p, text: text, isIndexing: true}
	if err := s.scan(); err != nil {
		nodePool.free(p.work, s.nodes)
		return value{}, err
	}
	return value{document: &document{text: text, nodes: s.nodes}}, nil
}

// free takes back what parse returned. Slices of its text stay valid.
func (p *parser) free(root value) {
	if root.document != nil {
		nodePool.free(p.work, root.nodes)
		root.nodes = nil
	}
}

// startsWithJSON reports whether a lenient parser, which stops after the first
// value, might find an object or an array.
func (p *parser) startsWithJSON(text []byte) bool {
	s := scanner{parser: p, text: text, isLenient: true}
	start := s.skipSpace(0)
	if first := s.at(start); first != '{' && first != '[' {
		return false
	}
	return s.value(start, 0) != failed || errors.Is(s.fault, errTooDeep)
}

func (s *scanner) scan() error {
	if !utf8.Valid(s.text) {
		return errors.New("it is not valid UTF-8")
	}
	end := s.value(s.skipSpace(0), 0)
	keyPool.free(s.work, s.keys)
	switch {
	case s.err != nil:
		return s.err
	case end == failed:
		return s.fault
	case s.skipSpace(end) < len(s.text):
		return fmt.Errorf("it has trailing data after byte %d", end)
	}
	return nil
}

// at returns 0, which is valid nowhere, past the end.
func (s *scanner) at(i int) byte {
	if i < len(s.text) {
		return s.text[i]
	}
	return 0
}

func (s *scanner) refuse(fault error) int {
	s.fault = fault
	return failed
}

func (s *scanner) unexpected(i int) int {
	if i >= len(s.text) {
		return s.refuse(errEndsEarly)
	}
	return s.refuse(fmt.Errorf("it has a syntax error at byte %d", i))
}

func (s *scanner) skipSpace(i int) int {
	for {
		if c := s.at(i); c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return i
		}
		i++
	}
}

func (s *scanner) value(start, depth int) (end int) {
	index := len(s.nodes)
	if !s.step() || s.isIndexing && !s.addNode() {
		return failed
	}
	switch s.at(start) {
	case '"':
		end = s.string(start)
	case '{':
		end = s.object(start, depth+1)
	case '[':
		end = s.array(start, depth+1)
	case 't':
		end = s.literal(start, "true")
	case 'f':
		end = s.literal(start, "false")
	case 'n':
		end = s.literal(start, "null")
	default:
		end = s.number(start)
	}
	if s.isIndexing && end != failed {
		s.nodes[index] = node{start: uint32(start), end: uint32(end), next: uint32(len(s.nodes))}
	}
	return end
}

func (s *scanner) addNode() bool {
	if len(s.nodes) == cap(s.nodes) {
		if len(s.nodes) >= maxNodes || int64(len(s.text)) > math.MaxUint32 {
			s.fail(fmt.Errorf("%w: its JSON has more than %d keys and values", ErrTooLarge, maxNodes))
			return false
		}
		const usualBytesPerNode = 64
		size := min(max(2*len(s.nodes), len(s.text)/usualBytesPerNode), maxNodes)
		s.nodes, s.err = nodePool.grow(s.ctx, s.work, s.nodes, size)
		if s.err != nil {
			return false
		}
	}
	s.nodes = s.nodes[:len(s.nodes)+1]
	return true
}

func (s *scanner) array(start, depth int) int {
	if depth > maxJSONDepth {
		return s.refuse(errTooDeep)
	}
	i := s.skipSpace(start + 1)
	if s.at(i) == ']' {
		return i + 1
	}
	for {
		i = s.value(i, depth)
		if i == failed {
			return failed
		}
		i = s.skipSpace(i)
		switch s.at(i) {
		case ',':
			i = s.skipSpace(i + 1)
		case ']':
			return i + 1
		default:
			return s.unexpected(i)
		}
	}
}

func (s *scanner) object(start, depth int) int {
	if depth > maxJSONDepth {
		return s.refuse(errTooDeep)
	}
	i := s.skipSpace(start + 1)
	if s.at(i) == '}' {
		return i + 1
	}
	outerKeys := len(s.keys)
	for {
		i = s.member(i, depth)
		if i == failed {
			return failed
		}
		i = s.skipSpace(i)
		switch s.at(i) {
		case ',':
			i = s.skipSpace(i + 1)
		case '}':
			if hasDuplicate(s.keys[outerKeys:]) {
				return s.refuse(fmt.Errorf("it has a duplicate key (case is ignored) in the object at byte %d", start))
			}
			s.keys = s.keys[:outerKeys]
			return i + 1
		default:
			return s.unexpected(i)
		}
	}
}

func (s *scanner) member(start, depth int) int {
	if s.at(start) != '"' {
		return s.unexpected(start)
	}
	end := s.value(start, depth)
	if end == failed || !s.isLenient && !s.addKey(s.text[start+1:end-1]) {
		return failed
	}
	colon := s.skipSpace(end)
	if s.at(colon) != ':' {
		return s.unexpected(colon)
	}
	return s.value(s.skipSpace(colon+1), depth)
}

func (s *scanner) addKey(key []byte) bool {
	if len(s.keys) == maxOpenKeys {
		s.fail(fmt.Errorf("%w: a JSON object has more than %d keys", ErrTooLarge, maxOpenKeys))
		return false
	}
	if len(s.keys) == cap(s.keys) {
		s.keys, s.err = keyPool.grow(s.ctx, s.work, s.keys, 2*len(s.keys))
		if s.err != nil {
			return false
		}
	}
	s.keys = append(s.keys, hashFolded(key))
	return true
}

// hashFolded takes a key as it is written. The seed is secret, so two keys that
// differ have the same hash only by a chance of one in 2⁶⁴.
func hashFolded(key []byte) uint64 {
	if isFolded(key) {
		return maphash.Bytes(keySeed, key)
	}
	var hash maphash.Hash
	hash.SetSeed(keySeed)
	var encoded [utf8.UTFMax]byte
	for r := range foldedRunes(key) {
		_, _ = hash.Write(utf8.AppendRune(encoded[:0], r)) // It never fails.
	}
	return hash.Sum64()
}

// hasDuplicate may reorder hashes.
func hasDuplicate(hashes []uint64) bool {
	const fewKeys = 32
	if len(hashes) > fewKeys {
		slices.Sort(hashes)
		return len(slices.Compact(hashes)) < len(hashes)
	}
	for i, hash := range hashes {
		if slices.Contains(hashes[:i], hash) {
			return true
		}
	}
	return false
}

func (s *scanner) literal(start int, word string) int {
	for i := range len(word) {
		if s.at(start+i) != word[i] {
			return s.unexpected(start + i)
		}
	}
	return start + len(word)
}

func (s *scanner) number(start int) int {
	i := start
	if s.at(i) == '-' {
		i++
	}
	if s.at(i) == '0' {
		i++
	} else {
		i = s.digits(i)
	}
	if i != failed && s.at(i) == '.' {
		i = s.digits(i + 1)
	}
	var exponent []byte
	if i != failed && (s.at(i) == 'e' || s.at(i) == 'E') {
		first := i + 1
		if s.at(first) == '+' || s.at(first) == '-' {
			first++
		}
		i = s.digits(first)
		exponent = s.text[first:max(first, i)]
	}
	if i != failed && !s.isLenient && (i-start > maxNumberLength || isHugeExponent(exponent)) {
		return s.refuse(fmt.Errorf("it has a number of more than %d digits at byte %d", maxNumberLength, start))
	}
	return i
}

func (s *scanner) digits(start int) int {
	i := start
	for '0' <= s.at(i) && s.at(i) <= '9' {
		i++
	}
	if i == start {
		return s.unexpected(i)
	}
	return i
}

func isHugeExponent(digits []byte) bool {
	n := 0
	for _, digit := range digits {
		n = 10*n + int(digit-'0')
		if n > maxNumberExponent {
			return true
		}
	}
	return false
}

var isShortEscape = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

func (s *scanner) string(start int) int {
	i := start + 1
	for {
		i = skipPlain(s.text, i)
		switch c := s.at(i); {
		case c == '"':
			return i + 1
		case c != '\\':
			return s.unexpected(i)
		case isShortEscape[s.at(i+1)]:
			i += 2
		default:
			i = s.unicodeEscape(i)
			if i == failed {
				return failed
			}
		}
	}
}

func (s *scanner) unicodeEscape(start int) int {
	r, size := decodeUnicodeEscape(s.text[start:])
	if size == 0 || utf16.IsSurrogate(r) && !s.isLenient {
		if !bytes.Contains(s.text[start:], []byte{'"'}) {
			return s.refuse(errEndsEarly)
		}
		return s.unexpected(start)
	}
	return start + size
}
