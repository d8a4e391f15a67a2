package jsonterm

import "bytes"

// What OPA's values take, with room for the allocator's rounding.
const (
	// A term is pending, and then has a place and a hash in its container.
	placeBytes  = 32
	scalarBytes = 24 + 16 + 16
	arrayBytes  = 24 + 64 + 16
	objectBytes = 24 + 64 + 48 + 160
	memberBytes = 72
	// A decoder takes parserBytes, and levelBytes for each level of nesting.
	parserBytes = 1024
	levelBytes  = 64
)

// A Size adds up what it takes to parse a text, before any of that is allocated.
type Size struct {
	// LongestEscaped is the length of the longest string with an escape sequence.
	LongestEscaped int

	terms, depth int
	bytes        int64
}

// Bytes is at least what [Parser.Parse] allocates.
func (s *Size) Bytes() int64 {
	return parserBytes + int64(s.depth)*levelBytes + s.bytes + Rounded(s.LongestEscaped)
}

// Rounded is at least what the allocator takes for n bytes.
func Rounded(n int) int64 { return int64(n + min(n/4, 8192) + 16) }

// AddShared counts a value whose term exists already.
func (s *Size) AddShared() { s.add(0) }

// AddScalar counts a string, a number, a Boolean or null.
func (s *Size) AddScalar(raw []byte) {
	switch {
	case raw[0] == '"':
		if len(raw) > s.LongestEscaped && IsEscaped(raw) {
			s.LongestEscaped = len(raw)
		}
		s.add(scalarBytes + Rounded(len(raw)))
	case len(raw) == 1 || raw[0] > '9':
		s.AddShared()
	case len(raw) > 300 || bytes.ContainsAny(raw, ".eE"):
		// Hashing tries to convert it, and a failure allocates an error with a copy of it.
		s.add(4 * (scalarBytes + Rounded(len(raw))))
	default:
		s.add(scalarBytes + Rounded(len(raw)))
	}
}

// AddKey counts the key of an object's member.
func (s *Size) AddKey(raw []byte) {
	s.AddScalar(raw)
	s.bytes += memberBytes
}

// AddDroppedKey counts the key of a member that [Parser.String] leaves out.
func (s *Size) AddDroppedKey(length int) { s.bytes += scalarBytes + Rounded(length) }

// AddArray counts an array that is nested so deep, without its items.
func (s *Size) AddArray(depth int) {
	s.depth = max(s.depth, depth)
	s.add(arrayBytes)
}

// AddObject counts an object that is nested so deep, without its members.
func (s *Size) AddObject(depth int) {
	s.depth = max(s.depth, depth)
	s.add(objectBytes)
}

func (s *Size) add(bytes int64) {
	s.terms++
	s.bytes += placeBytes + bytes
}
