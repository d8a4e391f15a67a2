// Package scrub takes secrets out of responses as they stream by. Each byte of
// a secret becomes a [Mask], so that lengths and framing hold.
package scrub

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"postern/gateway/credential/internal/secret"
)

// Mask replaces each byte of a secret.
const Mask = '*'

// history is how many values a Dictionary keeps.
const history = 64

// A Dictionary holds the values that one credential has had. It is safe for
// concurrent use, and streams that are already open see what is added.
type Dictionary struct {
	mu      sync.Mutex     // guards values
	values  []secret.Value // the least recently used first
	matcher atomic.Pointer[matcher]
}

// Add must be called before value is sent.
func (d *Dictionary) Add(value secret.Value) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := slices.IndexFunc(d.values, func(v secret.Value) bool { return v.Reveal() == value.Reveal() })
	if at >= 0 {
		d.values = append(slices.Delete(d.values, at, at+1), value)
		return
	}
	d.values = append(d.values, value)
	d.values = d.values[max(0, len(d.values)-history):]
	var patterns []string
	for _, v := range d.values {
		patterns = append(patterns, forms(v.Reveal())...)
	}
	d.matcher.Store(newMatcher(patterns))
}

// A Scrubber looks for the values in its dictionaries.
type Scrubber []*Dictionary

func (s Scrubber) find(found []span, data []byte) []span {
	for _, d := range s {
		if m := d.matcher.Load(); m != nil {
			found = m.find(found, data)
		}
	}
	return found
}

func (s Scrubber) unfinished(data []byte) (longest int) {
	for _, d := range s {
		if m := d.matcher.Load(); m != nil {
			longest = max(longest, m.unfinished(data))
		}
	}
	return longest
}

func mask(data []byte, found []span) {
	for _, f := range found {
		for i := f.start; i < f.end; i++ {
			data[i] = Mask
		}
	}
}

func (s Scrubber) maskAll(data []byte) { mask(data, s.find(nil, data)) }

// contains is find for data of any size: it keeps no list.
func (s Scrubber) contains(data []byte) bool {
	for _, d := range s {
		if m := d.matcher.Load(); m != nil && m.contains(data) {
			return true
		}
	}
	return false
}

// Header masks the values in h.
func (s Scrubber) Header(h http.Header) {
	for _, values := range h {
		for i, value := range values {
			if s.contains([]byte(value)) {
				data := []byte(value)
				s.maskAll(data)
				values[i] = string(data)
			}
		}
	}
}

// Redact replaces each secret in text with a word, which hides its length too.
func (s Scrubber) Redact(text string) string {
	found := s.find(nil, []byte(text))
	if len(found) == 0 {
		return text
	}
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for _, f := range found {
		if f.start >= done {
			out.WriteString(text[done:f.start] + secret.Redacted)
		}
		done = max(done, f.end)
	}
	return out.String() + text[done:]
}
