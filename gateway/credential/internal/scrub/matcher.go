package scrub

import (
	"bytes"
	"encoding/binary"
)

const (
	// gram is the size of a sample, and so of the shortest text that is found.
	gram       = 4
	maxStride  = 32
	filterBits = 18
)

// A matcher finds many patterns in one pass, at a speed that hardly depends on
// their number. It samples four bytes every stride bytes. The stride is so short
// that every occurrence holds a whole sample among its first bytes.
type matcher struct {
	patterns [][]byte
	stride   int
	filter   [1 << filterBits / 64]uint64 // rejects most samples before the map is asked
	places   map[uint32][]place
	// alphabet marks the bytes that occur in any pattern.
	alphabet [256]bool
}

// A place is where in a pattern a sample occurs.
type place struct{ pattern, offset int32 }

// A span is the half-open range of one occurrence.
type span struct{ start, end int }

func hashSample(sample uint32) uint32 { return sample * 0x9e3779b1 >> (32 - filterBits) }

func newMatcher(patterns []string) *matcher {
	m := &matcher{stride: maxStride, places: map[uint32][]place{}}
	for _, pattern := range patterns {
		m.patterns = append(m.patterns, []byte(pattern))
		m.stride = min(m.stride, len(pattern)-gram+1)
		for _, b := range []byte(pattern) {
			m.alphabet[b] = true
		}
	}
	for i, pattern := range m.patterns {
		for offset := range m.stride {
			sample := binary.LittleEndian.Uint32(pattern[offset:])
			m.filter[hashSample(sample)/64] |= 1 << (hashSample(sample) % 64)
			m.places[sample] = append(m.places[sample], place{int32(i), int32(offset)})
		}
	}
	return m
}

// find appends every occurrence, overlapping ones too.
func (m *matcher) find(found []span, data []byte) []span {
	for at := m.nextSample(data, 0); at >= 0; at = m.nextSample(data, at+m.stride) {
		found = m.findAround(found, data, at)
	}
	return found
}

func (m *matcher) contains(data []byte) bool {
	for at := m.nextSample(data, 0); at >= 0; at = m.nextSample(data, at+m.stride) {
		if m.findAround(nil, data, at) != nil {
			return true
		}
	}
	return false
}

// nextSample returns the first offset from at on whose sample passes the filter, or -1.
func (m *matcher) nextSample(data []byte, at int) int {
	for ; at+gram <= len(data); at += m.stride {
		if h := hashSample(binary.LittleEndian.Uint32(data[at:])); m.filter[h/64]&(1<<(h%64)) != 0 {
			return at
		}
	}
	return -1
}

// findAround appends the occurrences that hold the sample at an offset among their first bytes.
func (m *matcher) findAround(found []span, data []byte, at int) []span {
	for _, p := range m.places[binary.LittleEndian.Uint32(data[at:])] {
		pattern := m.patterns[p.pattern]
		start := at - int(p.offset)
		if start >= 0 && bytes.HasPrefix(data[start:], pattern) {
			found = append(found, span{start, start + len(pattern)})
		}
	}
	return found
}

// unfinished returns the length of the longest suffix of data that more data
// could make into an occurrence.
func (m *matcher) unfinished(data []byte) (longest int) {
	// Most pieces end in a line break or a bracket.
	if len(data) == 0 || !m.alphabet[data[len(data)-1]] {
		return 0
	}
	for _, pattern := range m.patterns {
		rest := data[max(0, len(data)-len(pattern)+1):]
		for len(rest) > longest {
			i := bytes.IndexByte(rest, pattern[0])
			if i < 0 {
				break
			}
			if bytes.HasPrefix(pattern, rest[i:]) {
				longest = max(longest, len(rest)-i)
			}
			rest = rest[i+1:]
		}
	}
	return longest
}
