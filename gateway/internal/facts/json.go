package facts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxJSONDepth = 200
	// Rego computes with numbers of any size, so a short one can be costly.
	maxNumberLength   = 400
	maxNumberExponent = 400
)

// checkJSON accepts one JSON value that every parser reads in the same way.
func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("it is not valid UTF-8")
	}
	decoder := newDecoder(text)
	// The keys of each open object, by depth. The maps are reused.
	var keys [maxJSONDepth + 1]map[string]struct{}
	for {
		parent, index := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return syntaxError(err, decoder)
		}
		depth := decoder.StackDepth()
		switch kind := token.Kind(); {
		case depth > maxJSONDepth:
			return fmt.Errorf("it nests deeper than %d levels", maxJSONDepth)
		case kind == '{':
			if keys[depth] == nil || len(keys[depth]) > 64 {
				keys[depth] = map[string]struct{}{}
			}
			clear(keys[depth])
		case kind == '"' && parent == '{' && index%2 == 0:
			key := fold(token.String())
			if _, seen := keys[depth][key]; seen {
				return fmt.Errorf("it has a duplicate key (case is ignored) before byte %d", decoder.InputOffset())
			}
			keys[depth][key] = struct{}{}
		case kind == '0' && isHuge(token.String()):
			return fmt.Errorf("it has a number of more than %d digits before byte %d", maxNumberLength, decoder.InputOffset())
		}
		if depth == 0 {
			break
		}
	}
	if len(bytes.Trim(text[decoder.InputOffset():], " \t\r\n")) > 0 {
		return fmt.Errorf("it has trailing data after byte %d", decoder.InputOffset())
	}
	return nil
}

// newDecoder reads text in place. Duplicate keys are checkJSON's to find.
func newDecoder(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
}

// syntaxError keeps only the place, since the decoder's message quotes the text.
func syntaxError(err error, decoder *jsontext.Decoder) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errors.New("it ends too early")
	}
	offset := decoder.InputOffset()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset = syntax.ByteOffset
	}
	return fmt.Errorf("it has a syntax error at byte %d", offset)
}

func isHuge(number string) bool {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		exponent, err := strconv.Atoi(number[i+1:])
		if err != nil || exponent > maxNumberExponent || exponent < -maxNumberExponent {
			return true
		}
	}
	return len(number) > maxNumberLength
}

// fold gives one form to keys that some server takes for the same: Go and .NET
// ignore case, and C stops at a NUL.
func fold(key string) string {
	key, _, _ = strings.Cut(key, "\x00")
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, key)
}

// startsWithJSON reports whether a lenient parser, which stops after the first
// value, would find an object or an array.
func startsWithJSON(text []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	kind := decoder.PeekKind()
	return (kind == '{' || kind == '[') && decoder.SkipValue() == nil
}

// A value is JSON that passed checkJSON, or nil if it is absent.
type value []byte

func (v value) kind() jsontext.Kind { return jsontext.Value(v).Kind() }

func (v value) isSet() bool { return v != nil && v.kind() != 'n' }

func (v value) asString() (s string, ok bool) {
	ok = v.kind() == '"' && json.Unmarshal(v, &s) == nil
	return s, ok
}

// children yields an array's elements, or an object's keys and values in turn.
func (v value) children() iter.Seq[value] {
	return func(yield func(value) bool) {
		decoder := newDecoder(v)
		if _, err := decoder.ReadToken(); err != nil {
			return
		}
		for {
			child, err := decoder.ReadValue()
			end := int(decoder.InputOffset())
			if err != nil || !yield(v[end-len(child):end:end]) {
				return
			}
		}
	}
}

// members yields the keys and values of an object, and nothing for other kinds.
func (v value) members() iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		if v.kind() != '{' {
			return
		}
		var key value
		for child := range v.children() {
			if key == nil {
				key = child
				continue
			}
			if name, _ := key.asString(); !yield(name, child) {
				return
			}
			key = nil
		}
	}
}

// An object holds members by their folded keys.
type object map[string]value

func parseObject(v value) object {
	if v.kind() != '{' {
		return nil
	}
	members := object{}
	for key, member := range v.members() {
		members[fold(key)] = member
	}
	return members
}

// batchMembers yields an array's elements, or any other value itself.
func batchMembers(v value) iter.Seq[value] {
	if v.kind() == '[' {
		return v.children()
	}
	return func(yield func(value) bool) { yield(v) }
}
