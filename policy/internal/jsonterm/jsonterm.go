// Package jsonterm reads JSON straight into Rego values. It refuses what two
// parsers could read differently: duplicate keys and invalid UTF-8.
package jsonterm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
)

// Arithmetic is exact, so a huge number would be a way to stall a decision.
const (
	maxNumberLength   = 400
	maxExponentDigits = 3
)

// A Parser builds terms. Its zero value is ready for use.
type Parser struct {
	// Size is that of the text, if it is known. Parse then allocates at most Size.Bytes.
	Size Size
	// String, if it is set, makes the term of a string that is no key. If it
	// returns nil, the member or item is left out.
	String func(text []byte) *ast.Term
	// Step, if it is set, is called for each value, and its error ends the work.
	Step func() error

	decoder *jsontext.Decoder
	// pending holds the items, or the keys and values, of all open containers.
	pending   []*ast.Term
	unescaped []byte
}

// Parse reads one JSON value.
func Parse(text []byte) (*ast.Term, error) { return Parser{}.Parse(text) }

// Parse reads one JSON value.
func (p Parser) Parse(text []byte) (*ast.Term, error) {
	p.decoder = NewDecoder(text)
	p.pending = make([]*ast.Term, 0, p.Size.terms)
	p.unescaped = make([]byte, 0, p.Size.LongestEscaped)
	term, err := p.value()
	if errors.Is(err, io.EOF) || err == nil && term == nil {
		return nil, errors.New("there is no JSON value")
	} else if err != nil {
		return nil, err
	}
	return term, CheckEnd(p.decoder, text)
}

// NewDecoder reads text in place. It does not look for duplicate keys, which
// would take memory for each key.
func NewDecoder(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
}

// CheckEnd fails unless the decoder has read all of text.
func CheckEnd(decoder *jsontext.Decoder, text []byte) error {
	if len(bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n")) > 0 {
		return &jsontext.SyntacticError{ByteOffset: decoder.InputOffset(), Err: errors.New("more text follows the JSON value")}
	}
	return nil
}

// Unquote returns the text of a string that a decoder has accepted. The result
// is a part of quoted or of scratch.
func Unquote(quoted []byte, scratch *[]byte) []byte {
	if !IsEscaped(quoted) {
		return quoted[1 : len(quoted)-1]
	}
	*scratch, _ = jsontext.AppendUnquote((*scratch)[:0], quoted)
	return *scratch
}

// IsEscaped reports whether a JSON string holds an escape sequence.
func IsEscaped(quoted []byte) bool { return bytes.IndexByte(quoted, '\\') >= 0 }

func (p *Parser) value() (*ast.Term, error) {
	if p.Step != nil {
		if err := p.Step(); err != nil {
			return nil, err
		}
	}
	switch p.decoder.PeekKind() {
	case '{':
		return p.object()
	case '[':
		return p.array()
	}
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return nil, err
	}
	switch raw.Kind() {
	case '"':
		text := Unquote(raw, &p.unescaped)
		if p.String != nil {
			return p.String(text), nil
		}
		return ast.StringTerm(string(text)), nil
	case '0':
		if len(raw) == 1 {
			return ast.InternedTerm(int(raw[0] - '0')), nil
		}
		return ast.NewTerm(ast.Number(raw)), CheckNumber(raw)
	case 'n':
		return ast.InternedNullTerm, nil
	}
	return ast.InternedTerm(raw.Kind() == 't'), nil
}

func (p *Parser) object() (*ast.Term, error) {
	if _, err := p.decoder.ReadToken(); err != nil {
		return nil, err
	}
	first := len(p.pending)
	for p.decoder.PeekKind() != '}' {
		name, err := p.decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		key := ast.StringTerm(string(Unquote(name, &p.unescaped)))
		value, err := p.value()
		if err != nil {
			return nil, err
		}
		if value != nil {
			p.pending = append(p.pending, key, value)
		}
	}
	members := p.pending[first:]
	p.pending = p.pending[:first]
	object := ast.NewObjectWithCapacity(len(members) / 2)
	for i := 0; i < len(members); i += 2 {
		object.Insert(members[i], members[i+1])
		if object.Len() != i/2+1 {
			cause := fmt.Errorf("%w %.100q", jsontext.ErrDuplicateName, string(members[i].Value.(ast.String)))
			return nil, &jsontext.SyntacticError{ByteOffset: p.decoder.InputOffset(), Err: cause}
		}
		// Keys that were chosen to collide make insertion slow.
		if p.Step != nil {
			if err := p.Step(); err != nil {
				return nil, err
			}
		}
	}
	_, err := p.decoder.ReadToken()
	return ast.NewTerm(object), err
}

func (p *Parser) array() (*ast.Term, error) {
	if _, err := p.decoder.ReadToken(); err != nil {
		return nil, err
	}
	first := len(p.pending)
	for p.decoder.PeekKind() != ']' {
		item, err := p.value()
		if err != nil {
			return nil, err
		}
		if item != nil {
			p.pending = append(p.pending, item)
		}
	}
	items := slices.Clone(p.pending[first:])
	if len(items) == 0 {
		// An empty clone would keep all of pending alive.
		items = nil
	}
	p.pending = p.pending[:first]
	_, err := p.decoder.ReadToken()
	return ast.ArrayTerm(items...), err
}

// CheckNumber refuses a number that is too large to compute with.
func CheckNumber(text []byte) error {
	var exponent []byte
	if i := bytes.IndexAny(text, "eE"); i >= 0 {
		exponent = bytes.TrimLeft(text[i+1:], "+-0")
	}
	if len(text) > maxNumberLength || len(exponent) > maxExponentDigits {
		return fmt.Errorf("a number has at most %d characters, and its exponent %d digits", maxNumberLength, maxExponentDigits)
	}
	return nil
}
