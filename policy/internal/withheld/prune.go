package withheld

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
)

const (
	// Markers, with the keys that only they bring, may take so many bytes more
	// than the whole text did, and never more than maxMarkerBytes.
	spareMarkerBytes = 512
	maxMarkerBytes   = 32 << 10

	maxNesting = 256
)

var errTooManyMarkers = errors.New("the markers would take too much room")

// A Document is JSON text, and what is read of it. Prune it in two steps:
// Measure, which allocates next to nothing, and then Write.
type Document struct {
	Source []byte
	View   *reads.Cursor
	// Marked says that Source has been pruned before, so that its markers are real.
	Marked bool

	// Text is the result, as a record keeps it. It has the markers that [Append] writes.
	Text []byte
	// Terse says that Text has one marker for all that was left out.
	Terse bool
	// Size is that of Text's terms.
	Size jsonterm.Size

	length int
}

// Measure checks the source. If the result fits in the capacity of room, it sets Text
// too, and returns what is left of room. It calls step for each value that it looks at.
func (d *Document) Measure(room []byte, step func() error) ([]byte, error) {
	p, err := d.prune(room, nil, step)
	if errors.Is(err, errTooManyMarkers) {
		d.Terse = true
		p, err = d.prune(room, nil, step)
	}
	if err != nil {
		return room, err
	}
	d.Size, d.length = p.size, p.length
	if p.full {
		return room, nil
	}
	d.Text, d.Source = p.out[:len(p.out):len(p.out)], nil
	return p.out[len(p.out):], nil
}

// WriteBytes is at least what Write allocates.
func (d *Document) WriteBytes() int64 {
	if d.Text != nil {
		return 0
	}
	return jsonterm.Rounded(d.length+1) + jsonterm.Rounded(d.Size.LongestEscaped)
}

// Write sets Text, unless Measure has.
func (d *Document) Write(step func() error) error {
	if d.Text != nil {
		return nil
	}
	p, err := d.prune(make([]byte, 0, d.length+1), make([]byte, 0, d.Size.LongestEscaped), step)
	if err == nil {
		d.Text, d.Source = p.out, nil
	}
	return err
}

// AppendPruned appends what view reads of text, which [Append] has written.
func AppendPruned(out, text []byte, view reads.View) []byte {
	d := Document{Source: text, View: view.Cursor(), Marked: true}
	noLimit := func() error { return nil }
	// Append writes only what can be read again.
	_, _ = d.Measure(nil, noLimit)
	_ = d.Write(noLimit)
	return append(out, d.Text...)
}

func (d *Document) prune(room, scratch []byte, step func() error) (*pruner, error) {
	p := &pruner{
		decoder: jsonterm.NewDecoder(d.Source), step: step, marked: d.Marked, terse: d.Terse, out: room, scratch: scratch,
		markerRoom: min(len(d.Source)+spareMarkerBytes, maxMarkerBytes),
	}
	if err := p.value(d.View); err != nil {
		return nil, err
	}
	return p, jsonterm.CheckEnd(p.decoder, d.Source)
}

type pruner struct {
	decoder       *jsontext.Decoder
	step          func() error
	marked, terse bool
	markerRoom    int
	// longestKey is the longest of the outermost keys that could be the last marker's.
	longestKey int

	// out never grows. Once it is full, only length does.
	out, scratch []byte
	full         bool
	length       int
	size         jsonterm.Size
}

// fits counts n more bytes, and reports whether out has room for them.
func (p *pruner) fits(n int) bool {
	p.length += n
	p.full = p.full || len(p.out)+n > cap(p.out)
	return !p.full
}

func (p *pruner) write(text string) {
	if p.fits(len(text)) {
		p.out = append(p.out, text...)
	}
}

func (p *pruner) writeRaw(raw []byte) {
	if p.fits(len(raw)) {
		p.out = append(p.out, raw...)
	}
}

// writeString spells a string in the one way in which a search for secrets finds it.
func (p *pruner) writeString(quoted []byte, isValue bool) {
	escapeMarker := isValue && !p.marked
	if !jsonterm.IsEscaped(quoted) && (!escapeMarker || !textResemblesMarker(quoted[1:])) {
		p.writeRaw(quoted)
		return
	}
	p.size.LongestEscaped = max(p.size.LongestEscaped, len(quoted))
	// That spelling is never longer, but for the backslash before a false marker.
	if !p.fits(len(quoted) + 2) {
		return
	}
	if cap(p.scratch) < len(quoted) {
		p.scratch = make([]byte, 0, max(len(quoted), 2*cap(p.scratch)))
	}
	text := jsonterm.Unquote(quoted, &p.scratch)
	if !escapeMarker || !textResemblesMarker(text) {
		p.out, _ = jsontext.AppendQuote(p.out, text)
		return
	}
	start := len(p.out)
	p.out, _ = jsontext.AppendQuote(append(p.out, `"\`...), text)
	// This turns the second opening quote into the rest of an escaped backslash.
	p.out[start+2] = '\\'
}

// withhold writes a marker, or in terse text a stand-in.
func (p *pruner) withhold(marker, standIn string) error {
	p.size.AddShared()
	if p.terse {
		p.write(standIn)
		return nil
	}
	p.write(`"`)
	p.write(marker)
	p.write(`"`)
	return p.spend(len(marker) + len(`"",`))
}

func (p *pruner) spend(n int) error {
	p.markerRoom -= n
	if p.markerRoom < 0 && !p.terse {
		return errTooManyMarkers
	}
	return nil
}

func (p *pruner) value(at *reads.Cursor) error {
	if err := p.step(); err != nil {
		return err
	}
	kind := p.decoder.PeekKind()
	if at != nil && (kind == '{' || kind == '[') {
		return p.container(kind, at)
	}
	raw, err := p.decoder.ReadValue()
	switch {
	case err != nil:
		return err
	case at == nil:
		return p.withhold(anything, "0")
	case kind == '"' && at.Depth < reads.Size && (!p.marked || !bytes.HasPrefix(raw[1:], []byte(prefix))):
		return p.withhold(aString, `""`)
	case kind == '0' && at.Depth < reads.Whole:
		return p.withhold(aNumber, "0")
	}
	p.size.AddScalar(raw)
	if kind == '"' {
		p.writeString(raw, true)
		return nil
	}
	p.writeRaw(raw)
	if kind == '0' {
		return jsonterm.CheckNumber(raw)
	}
	return nil
}

func (p *pruner) container(kind jsontext.Kind, at *reads.Cursor) error {
	depth := p.decoder.StackDepth() + 1
	if depth > maxNesting {
		return fmt.Errorf("it nests deeper than %d levels", maxNesting)
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	read, brackets := p.item, "[]"
	if kind == '{' {
		read, brackets = p.member, "{}"
		p.size.AddObject(depth)
	} else {
		p.size.AddArray(depth)
	}
	p.write(brackets[:1])
	separator := ""
	for !isAtEnd(p.decoder) {
		written, err := read(at, separator)
		if err != nil {
			return err
		}
		if written {
			separator = ","
		}
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	if p.terse && depth == 1 {
		p.markRest(kind, separator)
	}
	p.write(brackets[1:])
	return nil
}

// leavesOut reports whether a child of the container can go without a trace.
func (p *pruner) leavesOut(container, child *reads.Cursor) bool {
	return p.terse && child == nil && container.Depth < reads.Keys
}

func (p *pruner) skip() error {
	if _, err := p.decoder.ReadValue(); err != nil {
		return err
	}
	return p.step()
}

func (p *pruner) item(array *reads.Cursor, separator string) (written bool, err error) {
	if p.leavesOut(array, array.Other()) {
		return false, p.skip()
	}
	p.write(separator)
	return true, p.value(array.Other())
}

func (p *pruner) member(object *reads.Cursor, separator string) (written bool, err error) {
	key, err := p.decoder.ReadValue()
	if err != nil {
		return false, err
	}
	child := object.Other()
	// An escape sequence has at most six bytes for one.
	if len(key) <= 6*object.LongestName+2 {
		child = object.Member(jsonterm.Unquote(key, &p.scratch))
	}
	if p.leavesOut(object, child) {
		return false, p.skip()
	}
	if child == nil && object.Depth < reads.Keys {
		if err := p.spend(len(key)); err != nil {
			return false, err
		}
	}
	if p.terse && p.decoder.StackDepth() == 1 && (jsonterm.IsEscaped(key) || textResemblesMarker(key[1:])) {
		p.longestKey = max(p.longestKey, len(key))
	}
	p.size.AddKey(key)
	p.write(separator)
	p.writeString(key, false)
	p.write(":")
	return true, p.value(child)
}

func (p *pruner) markRest(kind jsontext.Kind, separator string) {
	p.write(separator)
	if kind == '{' {
		// The padding makes the key differ from every real one.
		p.write(`"` + anything)
		for range p.longestKey {
			p.write("+")
		}
		p.write(`":`)
		p.size.AddDroppedKey(len(anything) + p.longestKey)
	}
	p.write(`"` + theRest + `"`)
}
