package secrets

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

const masked = "[masked]"

// What the masking of one text may do. If that is not enough, all of it is masked.
const (
	maxMaskingChecks   = 2_500
	maxMaskingUnpacked = 1 << 20
)

// A checkCounter is a meter that needs no clock.
type checkCounter struct{ left int }

func (*checkCounter) Take(int64) error { return nil }
func (*checkCounter) Give(int64)       {}

func (c *checkCounter) Check() error {
	c.left--
	if c.left < 0 {
		return errors.New("too much looks like a secret")
	}
	return nil
}

func (f *Finder) newMasking(meter *checkCounter) *search {
	s := f.newSearch(meter, maxMaskingUnpacked)
	s.wantsSpans = true
	return s
}

// Mask replaces each secret in text, or else the base64 or archive that holds it.
func (f *Finder) Mask(text []byte) []byte {
	return f.newMasking(&checkCounter{left: maxMaskingChecks}).mask(text)
}

func (s *search) mask(text []byte) []byte {
	spans := s.scan(Text{Bytes: text})
	if s.err != nil {
		return []byte(masked)
	}
	if len(spans) == 0 {
		return text
	}
	var out []byte
	done := 0
	for _, found := range merged(spans) {
		out = append(append(out, text[done:found.start]...), masked...)
		done = found.end
	}
	return append(out, text[done:]...)
}

// merged sorts spans, and joins those that touch.
func merged(spans []span) (joined []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, next := range spans {
		if last := len(joined) - 1; last >= 0 && next.start <= joined[last].end {
			joined[last].end = max(joined[last].end, next.end)
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

// spansBeforeUnescaping finds in text the spans of its unescaped form. It overwrites room, which held that.
func spansBeforeUnescaping(spans []span, text, room []byte) []span {
	spans = merged(spans)
	out, offset := room[:0], 0
	locate := func(unescaped int) int {
		var used int
		out, used = unescape(out, text[offset:], unescaped)
		offset += used
		return offset
	}
	for i, found := range spans {
		spans[i] = span{locate(found.start), locate(found.end)}
	}
	return spans
}

// MaskJSON masks each string of a valid document by itself, so that its structure stays.
// If kept names some members of the outermost object, they stay whole, and so do all of its keys.
func (f *Finder) MaskJSON(document []byte, kept ...string) []byte {
	meter := &checkCounter{left: maxMaskingChecks}
	m := jsonMasking{search: f.newMasking(meter), meter: meter, kept: kept, decoder: jsontext.NewDecoder(bytes.NewBuffer(document), lenient...)}
	var out []byte
	done := 0
	for {
		written, clean, err := m.next()
		switch {
		case errors.Is(err, io.EOF) && out == nil:
			return document
		case errors.Is(err, io.EOF):
			return append(out, document[done:]...)
		case err != nil:
			return []byte(`"` + masked + `"`)
		case clean != nil:
			end := int(m.decoder.InputOffset())
			out, _ = jsontext.AppendQuote(append(out, document[done:end-len(written)]...), clean)
			done = end
		}
	}
}

var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

type jsonMasking struct {
	*search
	meter   *checkCounter
	kept    []string
	decoder *jsontext.Decoder
	// isInKey is set within a private key that is spread over the strings of a list, as in a path's segments.
	isInKey    bool
	maskedKeys int
}

// next reads a token. If it is a string, it returns that as it is written, and what replaces it, if anything.
func (m *jsonMasking) next() (written, clean []byte, err error) {
	if m.decoder.PeekKind() != '"' {
		m.isInKey = false
		_, err = m.decoder.ReadToken()
		return nil, nil, err
	}
	written, err = m.decoder.ReadValue()
	if err != nil {
		return nil, nil, err
	}
	text, _ := jsontext.AppendUnquote(nil, written) // What is not UTF-8 is replaced.
	container, length := m.decoder.StackIndex(m.decoder.StackDepth())
	isName := container == '{' && length%2 == 1
	if isName && m.decoder.StackDepth() == 1 && len(m.kept) > 0 {
		if slices.Contains(m.kept, string(text)) {
			err = m.decoder.SkipValue()
		}
		return nil, nil, err
	}
	// The passes over an ordinary string are free, so it stays whatever the strings before it cost.
	// What it leaves of them is not saved up.
	shared := max(m.meter.left, 0)
	m.meter.left = shared + 2 + 3*len(m.Patterns)
	m.room = max(m.room, 0)
	m.err = nil
	clean = m.mask(text)
	m.meter.left = min(m.meter.left, shared)
	if container == '[' && m.isPartOfKey(text) {
		clean = []byte(masked)
	}
	switch {
	case bytes.Equal(clean, text):
		return written, nil, nil
	case isName:
		// An object's names must differ.
		m.maskedKeys++
		clean = fmt.Appendf(clean, " %d", m.maskedKeys)
	}
	return written, clean, nil
}

func (m *jsonMasking) isPartOfKey(text []byte) bool {
	wasInKey := m.isInKey
	opens := bytes.Contains(text, []byte("BEGIN")) && anyLabel().Match(text)
	m.isInKey = (wasInKey || opens) && !bytes.Contains(text, endLabel)
	return wasInKey || m.isInKey
}
