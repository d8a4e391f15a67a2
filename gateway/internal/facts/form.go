package facts

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/internal/coding"
	"postern/policy"
)

const (
	urlEncoded    = "application/x-www-form-urlencoded"
	multipartForm = "multipart/form-data"

	maxFormValues = 10_000
	maxFormName   = 1024
	// formValueCost covers a value's place in the form's tables, without its name and text.
	formValueCost = 512
)

var errNotForm = errors.New("policy reads this body as a form: send it as " + urlEncoded + " or " + multipartForm)

// A form is a body's fields, in the order in which their names first appear.
type form struct {
	*parser
	names  []string
	values map[string][]formValue
	count  int
	// spellings has, for the loose form of each name, the one way in which it is written.
	spellings map[string]string
	// isNested says, for the loose form of each name up to its first bracket, whether it has brackets.
	isNested map[string]bool
	json     []byte
}

// A formValue is a field's text, or a file's name and size.
type formValue struct {
	text   []byte
	isFile bool
	size   int
}

// takesForm reports whether the body is to be read as a form. A policy that reads
// one type of body refuses the other, which would escape its rules.
func (r *bodyReader) takesForm(need policy.BodyFacts) (bool, error) {
	if need&(policy.BodyForm|policy.BodyJSONOrForm) == 0 {
		return false, nil
	}
	if err := r.body.readAll(r.ctx); err != nil || len(r.body.raw) == 0 {
		return false, err
	}
	mediaType, _, _ := strings.Cut(strings.ToLower(r.header.Get("Content-Type")), ";")
	mediaType = strings.TrimSpace(mediaType)
	// curl labels JSON as a form, unless it is told otherwise.
	isForm := mediaType == multipartForm || mediaType == urlEncoded && !r.startsWithJSON(r.body.raw)
	switch needsJSON := need&fromJSON != 0; {
	case need&policy.BodyForm == 0:
		return isForm && !needsJSON, nil
	case needsJSON:
		return false, errors.New("one rule reads this body only as a form and another only as JSON, so no body can pass: the operator must make them read both")
	case !isForm:
		return false, errNotForm
	}
	return true, nil
}

// readForm sets in.Form.
func (r *bodyReader) readForm(in *policy.Input) error {
	if r.form == nil {
		r.form = &form{parser: r.parser, values: map[string][]formValue{}, spellings: map[string]string{}, isNested: map[string]bool{}}
		if err := cmp.Or(r.form.read(r.header, r.body.raw), r.err); err != nil {
			return fmt.Errorf("policy reads this body as a form, but %w", err)
		}
	}
	for name := range in.Query {
		base, _, _ := strings.Cut(looseName(name), "[")
		if _, isInForm := r.form.isNested[base]; isInForm {
			return errors.New("a field is in both the URL's query and the form, and servers differ on which counts: send it once")
		}
	}
	for _, override := range r.form.values[r.form.spellings["_method"]] {
		if !strings.EqualFold(string(override.text), in.Method) {
			return errors.New("the form's _method names another method: send the request with that method")
		}
	}
	in.Form = r.form.json
	return nil
}

func (f *form) read(header http.Header, text []byte) error {
	contentType := header.Get("Content-Type")
	if len(contentType) > maxContentType || len(header.Values("Content-Type")) != 1 {
		return errors.New("its Content-Type is repeated or too long")
	}
	mediaType, parameters, err := mime.ParseMediaType(contentType)
	switch {
	case err != nil:
		return errors.New("its Content-Type is malformed")
	case coding.Of(header) != "":
		return errors.New("many servers would not undo its Content-Encoding: send it uncompressed")
	case !namesOnlyUTF8(strings.ToLower(contentType)):
		return errCharset
	case mediaType == urlEncoded:
		err = f.readPairs(text)
	case strings.Contains(contentType, "*") || len(boundaryParameter.FindAllString(contentType, 2)) != 1:
		err = errBoundary
	default:
		err = f.readParts(text, parameters["boundary"])
	}
	if err != nil {
		return err
	}
	for _, charset := range f.values[f.spellings["_charset_"]] {
		if !strings.EqualFold(string(charset.text), "utf-8") {
			return errCharset
		}
	}
	f.encode()
	return nil
}

var errCharset = errors.New("it names another charset: send UTF-8")

func (f *form) readPairs(text []byte) error {
	if bytes.Contains(text, []byte(";")) {
		return errors.New("it has a semicolon, at which some servers split: write it as %3B")
	}
	if !f.reserve(len(text)) {
		return f.err
	}
	decoded := make([]byte, 0, len(text))
	for pair := range bytes.SplitSeq(text, []byte("&")) {
		if !f.step() {
			return f.err
		}
		if len(pair) == 0 {
			continue
		}
		name, value, _ := bytes.Cut(pair, []byte("="))
		name, nameErr := appendUnescaped(decoded, name)
		value, valueErr := appendUnescaped(name[len(name):], value)
		decoded = value[len(value):]
		if err := cmp.Or(nameErr, valueErr); err != nil {
			return err
		}
		if err := f.add(name, formValue{text: value}); err != nil {
			return err
		}
	}
	return nil
}

func appendUnescaped(out, text []byte) ([]byte, error) {
	for i := 0; i < len(text); i++ {
		c := [1]byte{text[i]}
		switch c[0] {
		case '+':
			c[0] = ' '
		case '%':
			if n, _ := hex.Decode(c[:], text[i+1:min(i+3, len(text))]); n != 1 {
				return out, errors.New("it has a % that starts no escape: write it as %25")
			}
			i += 2
		}
		out = append(out, c[0])
	}
	return out, nil
}

func (f *form) add(written []byte, value formValue) error {
	f.count++
	switch {
	case f.count > maxFormValues:
		return fmt.Errorf("%w: a form has at most %d values", ErrTooLarge, maxFormValues)
	case len(written) > maxFormName:
		return fmt.Errorf("%w: a field's name has at most %d bytes", ErrTooLarge, maxFormName)
	case !utf8.Valid(written) || !utf8.Valid(value.text):
		return errors.New("a field is not valid UTF-8: send other bytes as a file")
	case !f.reserve(formValueCost + 4*len(written)):
		return f.err
	}
	name := string(written)
	if f.values[name] == nil {
		if err := f.addName(name); err != nil {
			return err
		}
	}
	f.values[name] = append(f.values[name], value)
	return nil
}

func (f *form) addName(name string) error {
	loose := looseName(name)
	base, _, isNested := strings.Cut(loose, "[")
	wasNested, isKnown := f.isNested[base]
	switch {
	case base == "" || name[0] == '[' || name != strings.TrimSpace(name) || strings.ContainsFunc(name, isInvisible) || !hasPlainBrackets(name):
		return errors.New("a field's name is empty, or has stray brackets, outer spaces or control characters")
	case f.spellings[loose] != "", isKnown && wasNested != isNested:
		return errors.New("two of its fields have names that some servers take for the same: keep one")
	}
	f.spellings[loose] = name
	f.isNested[base] = isNested
	f.names = append(f.names, name)
	return nil
}

func isInvisible(r rune) bool { return unicode.IsControl(r) || r == '\uFEFF' }

// hasPlainBrackets accepts a and a[b][], but not a] or a[b]c, which Rails and PHP tidy into other names.
func hasPlainBrackets(name string) bool {
	parts := strings.Split(name, "[")
	for _, part := range parts[1:] {
		if part == "" || strings.Index(part, "]") != len(part)-1 {
			return false
		}
	}
	return !strings.Contains(parts[0], "]")
}

// PHP reads a dot or a space in a name as an underscore.
var underscores = strings.NewReplacer(".", "_", " ", "_")

// looseName gives one form to names that some server takes for the same.
func looseName(name string) string { return underscores.Replace(fold(strings.TrimLeft(name, " []"))) }

// encode sets json, unless there is no room for it.
func (f *form) encode() {
	size := len("{}")
	for _, name := range f.names {
		size += quotedSize([]byte(name)) + len(":[],")
		for _, value := range f.values[name] {
			size += quotedSize(value.text) + len(`{"filename":,"size":1234567890123},`)
		}
	}
	if !f.reserve(size) {
		return
	}
	out := append(make([]byte, 0, size), '{')
	for _, name := range f.names {
		out = append(appendQuoted(out, []byte(name)), ":["...)
		for _, value := range f.values[name] {
			out = append(value.appendJSON(out), ',')
		}
		out = append(out[:len(out)-1], "],"...)
	}
	f.json = append(bytes.TrimSuffix(out, []byte(",")), '}')
}

func (v formValue) appendJSON(out []byte) []byte {
	if !v.isFile {
		return appendQuoted(out, v.text)
	}
	out = appendQuoted(append(out, `{"filename":`...), v.text)
	return append(strconv.AppendInt(append(out, `,"size":`...), int64(v.size), 10), '}')
}

func appendQuoted(out, text []byte) []byte {
	out, _ = jsontext.AppendQuote(out, text) // The text is valid UTF-8.
	return out
}

// quotedSize is at least the length of text as a JSON string.
func quotedSize(text []byte) int {
	size := len(text) + len(`""`)
	for _, c := range text {
		if c < ' ' || c == '"' || c == '\\' {
			size += len(`u0000`)
		}
	}
	return size
}
