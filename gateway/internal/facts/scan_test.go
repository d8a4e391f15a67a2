package facts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"postern/test/want"
)

func newParser() *parser { return &parser{ctx: context.Background(), work: &account{}} }

// libraryAccepts is the scanner's rules, written plainly on jsontext.
func libraryAccepts(text []byte) bool {
	if !jsontext.Value(text).IsValid() {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	keys := map[int]map[string]bool{}
	for {
		parent, index := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		depth := decoder.StackDepth()
		switch kind := token.Kind(); {
		case depth > maxJSONDepth, kind == '0' && isHuge(token.String()):
			return false
		case kind == '{':
			keys[depth] = map[string]bool{}
		case kind == '"' && parent == '{' && index%2 == 0:
			key := fold(token.String())
			if keys[depth][key] {
				return false
			}
			keys[depth][key] = true
		}
	}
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

// sameAsLibrary walks v while the library reads the same text.
func sameAsLibrary(v value, decoder *jsontext.Decoder) bool {
	token, _ := decoder.ReadToken()
	switch token.Kind() {
	case '{':
		for key, member := range v.members() {
			name := key.prefix(len(key.raw()))
			if !sameAsLibrary(key, decoder) || !sameAsLibrary(member, decoder) || isFolded([]byte(name)) && v.get(fold(name)) != member {
				return false
			}
		}
	case '[':
		for element := range v.elements() {
			if !sameAsLibrary(element, decoder) {
				return false
			}
		}
	case '"':
		return v.kind() == '"' && v.prefix(len(v.raw())) == token.String()
	default:
		return string(v.raw()) == token.String()
	}
	end, _ := decoder.ReadToken()
	return byte(end.Kind()) == v.raw()[len(v.raw())-1] && json.Valid(v.raw())
}

func compareWithLibrary(t rapid.TB, text []byte) {
	p := newParser()
	root, err := p.parse(text)
	if isValid := libraryAccepts(text); (err == nil) != isValid || (p.check(text) == nil) != isValid {
		t.Fatalf("%q: the scanner says %v, and the library %v", text, err, isValid)
	}
	if err == nil && !sameAsLibrary(root, jsontext.NewDecoder(bytes.NewBuffer(text))) {
		t.Fatalf("%q: the values differ", text)
	}
	lenient := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	kind := lenient.PeekKind()
	starts := (kind == '{' || kind == '[') && lenient.SkipValue() == nil
	mayBeTooDeep := bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxJSONDepth
	if got := p.startsWithJSON(text); got != starts && (starts || !mayBeTooDeep) {
		t.Fatalf("%q: starts with JSON: %v", text, got)
	}
}

func FuzzScanner(f *testing.F) {
	f.Add([]byte(`{"a":[1,-0.5e+10,true,false,null,{}],"b\u0000":"a string of more than sixteen bytes\n\ud83d\ude00é", "K":[]}`))
	f.Add([]byte(`{"\u212a":1,"k":"\ud800\u0041"} `))
	f.Add([]byte(`"` + strings.Repeat(`a line of text that is long enough\n\t\"\\`, 8) + `"`))
	f.Add([]byte(`[1e400,1E-401,00,1.]`))
	f.Fuzz(func(t *testing.T, text []byte) { compareWithLibrary(t, text) })
}

func TestScannerAgreesWithTheLibrary(t *testing.T) {
	inside := want.Pieces("a", "A", "é", "É", "\u212a", "k", `\u004b`, `\u0000`, `\ud83d`, `\ude00`, `\n`, `\"`, `\`, `\u00`, "\x1f", "\xff", "0123456789")
	scalar := want.Pieces("0", "1", "-", ".", "e", "+", "401", "true", "null", " ")
	want.Always(t, 5000, func(t *rapid.T) {
		first, second := inside.Draw(t, "first"), inside.Draw(t, "second")
		compareWithLibrary(t, []byte(`{"`+first+`":[],"`+second+`":{"`+first+`":1}}`))
		compareWithLibrary(t, []byte(`[`+scalar.Draw(t, "scalar")+`]`))
	})
}

func TestEveryByteAndEscapeIsSeenAtEveryPlaceInAString(t *testing.T) {
	pieces := []string{`\n`, `\"`, `\\`, `\\"`, `\\\"`, `\x`, `\u00e9`, `\ud83d\ude00`, `\ud83d`, "é", "\u0080\u00a2"}
	for c := range 128 {
		pieces = append(pieces, string(rune(c)))
	}
	const length = 160
	for _, piece := range pieces {
		for at := range length {
			compareWithLibrary(t, []byte(`"`+strings.Repeat("a", at)+piece+strings.Repeat("#", length-at)+`"`))
		}
	}
}

func TestADuplicateAmongManyKeysIsFound(t *testing.T) {
	many := objectWithKeys(1000)
	want.NoError(t, newParser().check([]byte(many)))
	want.Error(t, newParser().check([]byte(`{"K500":1,`+many[1:])), "duplicate key")
}

func TestFormPairsAreFoundAsByTheirPattern(t *testing.T) {
	pattern := regexp.MustCompile(`[&;] *[\w%.+\[\]-]+=`)
	want.Always(t, 5000, func(t *rapid.T) {
		text := want.Pieces("&", ";", " ", "a", "[", "%", "=", "é", `"`).Draw(t, "text")
		if got := hasFormPair([]byte(text)); got != pattern.MatchString(text) {
			t.Fatalf("%q gave %v", text, got)
		}
	})
}

// BenchmarkScanner shows what the scanner gains over the library, which here
// neither folds keys nor indexes.
func BenchmarkScanner(b *testing.B) {
	text := []byte(largeCall())
	b.Run("scanner", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			p := newParser()
			root, err := p.parse(text)
			want.NoError(b, err)
			p.free(root)
		}
	})
	b.Run("jsontext", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			if !jsontext.Value(text).IsValid() {
				b.Fatal("the call is not valid")
			}
		}
	})
}
