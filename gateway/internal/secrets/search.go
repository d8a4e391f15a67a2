// Package secrets finds private keys, well-known tokens and an operator's own
// patterns in text, through escapes, base64 and archives, and masks them.
package secrets

import (
	"bytes"
	"errors"
	"maps"
	"regexp"
	"slices"
)

const (
	// maxDepth is how many archives and layers of base64 may be around a secret.
	maxDepth = 6
	// So many bytes are searched between two looks at the meter.
	stride = 128 << 10
	// maxOwnMatch is the longest match of an operator's pattern that is sure to be found.
	maxOwnMatch = 4 << 10
)

// ErrTooLarge says that the archives in a text unpack to more than the limit, or nest too deeply.
var ErrTooLarge = errors.New("the archives in it are too large or too deeply nested to search for secrets")

// A Meter pays for a search.
type Meter interface {
	Take(bytes int64) error
	Give(bytes int64)
	// Check says why there is no time left, or is nil.
	Check() error
}

// A Finder is safe for concurrent use. The zero value finds the built-in kinds.
type Finder struct {
	// Patterns are the operator's, by kind.
	Patterns map[string]*regexp.Regexp
	// Placeholders are no secrets.
	Placeholders [][]byte
}

// A Text is something to search.
type Text struct {
	Bytes []byte
	// IsPacked says that its unpacked form is searched too, so archives in it are left alone.
	IsPacked bool
}

// Find returns the sorted kinds of secret in texts. It unpacks at most limit bytes.
func (f *Finder) Find(meter Meter, limit int64, texts ...Text) ([]string, error) {
	s := f.newSearch(meter, limit)
	for _, text := range texts {
		s.scan(text)
	}
	return slices.Sorted(maps.Keys(s.kinds)), s.err
}

type search struct {
	*Finder
	meter Meter
	// room is how many more bytes may be unpacked.
	room  int64
	depth int
	// wantsSpans is set if it matters where each secret is.
	wantsSpans bool

	kinds map[string]bool
	err   error
}

// A span is where a secret is, or a wrapper that holds one.
type span struct{ start, end int }

func (f *Finder) newSearch(meter Meter, limit int64) *search {
	return &search{Finder: f, meter: meter, room: limit, kinds: map[string]bool{}}
}

func (s *search) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *search) goOn() bool {
	s.fail(s.meter.Check())
	return s.err == nil
}

func (s *search) take(n int) bool {
	if s.err == nil {
		s.err = s.meter.Take(int64(n))
	}
	return s.err == nil
}

// seeks reports whether one more secret of the kind would be news.
func (s *search) seeks(kind string) bool { return s.wantsSpans || !s.kinds[kind] }

// scan searches a text as it is, and again without its escapes, since undoing them can break a secret too.
func (s *search) scan(text Text) []span {
	plain := text.Bytes
	if slices.ContainsFunc(s.Placeholders, func(p []byte) bool { return bytes.Contains(plain, p) }) {
		if !s.take(len(plain)) {
			return nil
		}
		defer s.meter.Give(int64(len(plain)))
		plain = bytes.Clone(plain)
		s.blankPlaceholders(plain)
	}
	mayBeForm := len(s.Patterns) > 0 && bytes.IndexByte(plain, '+') >= 0
	hasSecondPass := mayBeForm || mayHaveEscapes(plain)
	first := pass{search: s, text: plain, opensArchives: !text.IsPacked, opensEncodedArchives: !hasSecondPass}
	first.matchShapes()
	first.matchPatterns()
	if !hasSecondPass || !s.take(len(plain)) {
		return first.spans
	}
	defer s.meter.Give(int64(len(plain)))
	unescaped, _ := unescape(make([]byte, 0, len(plain)), plain, len(plain))
	s.blankPlaceholders(unescaped)
	second := pass{search: s, text: unescaped, opensEncodedArchives: true}
	second.matchShapes()
	second.matchPatterns()
	if mayBeForm {
		replaceAll(unescaped, []byte("+"), ' ')
		second.matchPatterns()
	}
	return append(first.spans, spansBeforeUnescaping(second.spans, plain, unescaped)...)
}

func (s *search) blankPlaceholders(text []byte) {
	for _, placeholder := range s.Placeholders {
		replaceAll(text, placeholder, ' ')
	}
}

// replaceAll overwrites each byte of each old in text.
func replaceAll(text, old []byte, with byte) {
	for at := bytes.Index(text, old); at >= 0; at = bytes.Index(text, old) {
		for i := range old {
			text[at+i] = with
		}
		text = text[at+len(old):]
	}
}

// scanInside reports whether there is a span in what a wrapper holds.
func (s *search) scanInside(content []byte) bool {
	if s.depth == maxDepth {
		s.fail(ErrTooLarge)
		return false
	}
	s.depth++
	defer func() { s.depth-- }()
	return len(s.scan(Text{Bytes: content})) > 0
}
