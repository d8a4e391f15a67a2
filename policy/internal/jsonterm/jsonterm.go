// Package jsonterm reads JSON straight into Rego values. It refuses what two
// parsers could read differently: duplicate keys and invalid UTF-8.
package jsonterm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
)

// Arithmetic is exact, so a huge number would be a way to stall a decision.
const (
	maxNumberLength   = 400
	maxExponentDigits = 3
)

// Parse reads one JSON value.
func Parse(text []byte) (*ast.Term, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	term, err := read(decoder)
	if errors.Is(err, io.EOF) {
		return nil, errors.New("there is no JSON value")
	} else if err != nil {
		return nil, err
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, &jsontext.SyntacticError{ByteOffset: decoder.InputOffset(), Err: errors.New("more text follows the JSON value")}
	}
	return term, nil
}

func read(decoder *jsontext.Decoder) (*ast.Term, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{':
		return readObject(decoder)
	case '[':
		return readArray(decoder)
	case '"':
		return ast.StringTerm(token.String()), nil
	case '0':
		return number(token.String())
	case 'n':
		return ast.NullTerm(), nil
	}
	return ast.InternedTerm(token.Bool()), nil
}

func readObject(decoder *jsontext.Decoder) (*ast.Term, error) {
	object := ast.NewObject()
	for decoder.PeekKind() != '}' {
		key, err := read(decoder)
		if err != nil {
			return nil, err
		}
		value, err := read(decoder)
		if err != nil {
			return nil, err
		}
		object.Insert(key, value)
	}
	_, err := decoder.ReadToken()
	return ast.NewTerm(object), err
}

func readArray(decoder *jsontext.Decoder) (*ast.Term, error) {
	var items []*ast.Term
	for decoder.PeekKind() != ']' {
		item, err := read(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return ast.ArrayTerm(items...), err
}

func number(text string) (*ast.Term, error) {
	exponent := ""
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		exponent = strings.TrimLeft(text[i+1:], "+-0")
	}
	if len(text) > maxNumberLength || len(exponent) > maxExponentDigits {
		return nil, fmt.Errorf("a number has at most %d characters, and its exponent %d digits", maxNumberLength, maxExponentDigits)
	}
	return ast.NewTerm(ast.Number(text)), nil
}
