package listing

import (
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Publishers write much of a list, and clients take these faults.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// A document is JSON that is read one value at a time.
type document struct {
	decoder *jsontext.Decoder
	listing *Listing
}

// An item is a member of an object or an element of an array.
type item struct {
	name string
	span
	// after is where the item before it ends. A comma lies between that and start.
	after int64
}

// readDocument calls read for each member of the one object in source, and returns them.
func (l *Listing) readDocument(source io.Reader, read func(d document, name string) error) ([]item, error) {
	w := &window{source: source, listing: l}
	d := document{jsontext.NewDecoder(w, lenient), l}
	w.parsed = d.decoder.InputOffset
	seen := map[string]bool{}
	members, err := d.object(func(name string) error {
		if seen[name] {
			return fmt.Errorf("it has the key %.40q twice", name)
		}
		seen[name] = true
		return read(d, name)
	})
	if err != nil {
		return nil, err
	}
	if _, err := d.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.Join(errors.New("it goes on after its end"), err)
	}
	return members, nil
}

// open reads the start of an object or an array.
func (d document) open(kind jsontext.Kind) error {
	token, err := d.decoder.ReadToken()
	if err == nil && token.Kind() != kind {
		return fmt.Errorf("it has %v where %v belongs, at byte %d", token.Kind(), kind, d.decoder.InputOffset())
	}
	return err
}

// object calls read at each member's value, which read must consume.
func (d document) object(read func(name string) error) ([]item, error) {
	if err := d.open('{'); err != nil {
		return nil, err
	}
	var members []item
	for d.decoder.PeekKind() != '}' {
		member := item{after: d.decoder.InputOffset()}
		quoted, err := d.decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		member.name = textOf(quoted)
		member.start = d.decoder.InputOffset() - int64(len(quoted))
		if err := d.listing.keep(member.name); err != nil {
			return nil, err
		}
		if err := read(member.name); err != nil {
			return nil, err
		}
		member.end = d.decoder.InputOffset()
		members = append(members, member)
	}
	_, err := d.decoder.ReadToken()
	return members, err
}

// array calls read with each element, which returns the item's name.
func (d document) array(read func(jsontext.Value) (string, error)) ([]item, error) {
	if err := d.open('['); err != nil {
		return nil, err
	}
	var elements []item
	for d.decoder.PeekKind() != ']' {
		element := item{after: d.decoder.InputOffset()}
		value, err := d.decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		element.end = d.decoder.InputOffset()
		element.start = element.end - int64(len(value))
		element.name, err = read(value)
		if err != nil {
			return nil, err
		}
		if err := d.listing.keep(element.name); err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	_, err := d.decoder.ReadToken()
	return elements, err
}

// skip reads a value whole, since only the buffer is paid for, and not the names of open objects.
func (d document) skip() error {
	_, err := d.decoder.ReadValue()
	return err
}

// text returns "" for a value that is no string.
func (d document) text() (string, error) {
	value, err := d.decoder.ReadValue()
	return textOf(value), err
}

func textOf(value jsontext.Value) (text string) {
	if json.Unmarshal(value, &text, lenient) != nil {
		return ""
	}
	return text
}

// remove returns the edits that take items out with their commas.
func remove(items []item, isGone func(i int) bool) (edits Edits) {
	isFirst := true
	for i, one := range items {
		switch {
		case isGone(i):
			edits = append(edits, edit{span: span{one.after, one.end}})
		case isFirst:
			edits = append(edits, edit{span: span{one.after, one.start}})
			isFirst = false
		}
	}
	return edits
}

// replace gives a member another string as its value.
func replace(member item, value string) edit {
	// An error only says that invalid UTF-8 was replaced.
	text, _ := jsontext.AppendQuote(nil, member.name)
	text, _ = jsontext.AppendQuote(append(text, ':'), value)
	return edit{member.span, string(text)}
}
