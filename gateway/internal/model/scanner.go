package model

import "bytes"

const (
	// maxToken is how much of a name or a number is kept.
	maxToken = 256
	// maxDepth is at least the depth of the deepest place.
	maxDepth = 10
)

// A scanner walks JSON that arrives in pieces, and tells a reader of the values that
// have a place. It has a fixed size, which a decoder that returns tokens cannot have,
// since one string may be as long as the answer. It does not check the syntax.
type scanner struct {
	reader *reader

	// open holds the objects and arrays that have been entered.
	open  [maxDepth]container
	depth int
	// skipped is the depth within a value that is not entered.
	skipped int
	// current is the place of the value that is being read, or that comes next in an object.
	current *place

	state   scanState
	isKey   bool
	escaped bool
	token   [maxToken]byte
	length  int
}

type container struct {
	place    *place
	isObject bool
}

type scanState uint8

const (
	betweenTokens scanState = iota
	inString
	inNumber
)

// reset drops what is left of a document that was cut short.
func (s *scanner) reset() {
	if s.depth > 0 {
		s.reader.endEvent()
	}
	s.depth, s.skipped = 0, 0
	s.state = betweenTokens
	s.isKey, s.escaped = false, false
}

func (s *scanner) write(p []byte) {
	for len(p) > 0 {
		var n int
		switch {
		case s.skipped > 0:
			n = s.skip(p)
		case s.state == inString:
			n = s.readString(p)
		case s.state == inNumber:
			n = s.readNumber(p)
		default:
			n = s.readStructure(p)
		}
		p = p[n:]
	}
}

// readStructure reads up to the start of a string, a number or a value to skip.
func (s *scanner) readStructure(p []byte) int {
	for i, c := range p {
		switch c {
		case '"':
			s.begin(inString)
			return i + 1
		case ',':
			s.isKey = s.depth > 0 && s.open[s.depth-1].isObject
		case '{', '[':
			s.enter(c == '{')
			if s.skipped > 0 {
				return i + 1
			}
		case '}', ']':
			s.leave()
		case 't': // Outside strings, only true has this letter.
			s.begin(betweenTokens)
			if s.current != nil {
				s.reader.setTrue(s.current.field)
			}
		case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
			s.begin(inNumber)
			return i
		}
	}
	return len(p)
}

// begin finds the place of the value that starts here.
func (s *scanner) begin(state scanState) {
	s.state = state
	s.length = 0
	switch {
	case s.depth == 0:
		s.current = document
	case !s.open[s.depth-1].isObject:
		s.current = s.open[s.depth-1].place.element
	case s.isKey:
		s.current = nil
	}
}

func (s *scanner) enter(isObject bool) {
	s.begin(betweenTokens)
	at := s.current
	s.isKey = false
	if at == nil {
		s.skipped = 1
		return
	}
	if isObject {
		s.reader.beginObject(at.field)
	} else {
		s.reader.beginArray(at.field)
	}
	if isObject && at.members == nil || !isObject && at.element == nil {
		s.skipped = 1
		return
	}
	s.open[s.depth] = container{place: at, isObject: isObject}
	s.depth++
	s.isKey = isObject
	s.current = nil
}

func (s *scanner) leave() {
	s.isKey = false
	s.current = nil
	if s.depth == 0 {
		return
	}
	s.depth--
	if left := s.open[s.depth]; left.isObject {
		s.reader.endObject(left.place.field)
	}
}

var isStructural = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true}

// skip reads up to the end of an object or array that is not entered.
func (s *scanner) skip(p []byte) int {
	i := 0
	for i < len(p) && s.skipped > 0 {
		if s.state == inString {
			i += s.passString(p[i:])
			continue
		}
		for i < len(p)-1 && !isStructural[p[i]] {
			i++
		}
		switch p[i] {
		case '"':
			s.state = inString
		case '{', '[':
			s.skipped++
		case '}', ']':
			s.skipped--
		}
		i++
	}
	if s.current != nil && s.current.isGenerated {
		s.reader.addGenerated(i)
	}
	return i
}

// passString returns how much of p belongs to the string, with its closing quote.
func (s *scanner) passString(p []byte) int {
	for start := 0; ; {
		if s.escaped {
			if start == len(p) {
				return start
			}
			s.escaped = false
			start++
		}
		quote := bytes.IndexByte(p[start:], '"')
		if quote < 0 {
			s.escaped = endsInEscape(p[start:])
			return len(p)
		}
		quote += start
		if !endsInEscape(p[start:quote]) {
			s.state = betweenTokens
			return quote + 1
		}
		s.escaped = true
		start = quote
	}
}

// endsInEscape reports whether text ends in an odd number of backslashes.
func endsInEscape(text []byte) bool {
	end := len(text)
	for end > 0 && text[end-1] == '\\' {
		end--
	}
	return (len(text)-end)%2 == 1
}

func (s *scanner) readString(p []byte) int {
	n := s.passString(p)
	text := p[:n]
	isWhole := s.state == betweenTokens
	if isWhole {
		text = p[:n-1]
	}
	switch {
	case s.isKey && isWhole:
		s.current = s.open[s.depth-1].place.member(s.whole(text))
		s.isKey = false
	case s.isKey:
		s.keep(text)
	case s.current == nil:
	case s.current.isGenerated:
		s.reader.addGenerated(len(text))
	case isWhole:
		s.reader.setString(s.current.field, s.whole(text))
	default:
		s.keep(text)
	}
	return n
}

func (s *scanner) readNumber(p []byte) int {
	for i, c := range p {
		if '0' <= c && c <= '9' || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E' {
			continue
		}
		s.state = betweenTokens
		if s.current != nil {
			s.reader.setNumber(s.current.field, s.whole(p[:i]))
		}
		return i
	}
	s.keep(p)
	return len(p)
}

func (s *scanner) keep(piece []byte) { s.length += copy(s.token[s.length:], piece) }

// whole returns the token that ends with last, cut to maxToken.
func (s *scanner) whole(last []byte) []byte {
	if s.length == 0 {
		return last[:min(len(last), maxToken)]
	}
	s.keep(last)
	return s.token[:s.length]
}
