package audit

import (
	"encoding/json"
	"reflect"
	"time"

	"pgregory.net/rapid"

	"postern/test/want"
)

var texts = want.Pieces("a", "eight by", `"`, `\`, "\n", "\x7f", "\xff", "é", "\u202e", "\U000e0001", "<", `"prev":""`, " ")

// drawJSON returns a value in any of JSON's spellings. One in fifty is invalid.
func drawJSON(t *rapid.T, depth int) string {
	if rapid.IntRange(0, 49).Draw(t, "invalid") == 25 {
		return rapid.SampledFrom([]string{`{"a":}`, `{"a":01}`, `{"a":"\x"}`, "{\"a\":\"\n\"}", `{"a":1}}`, `{"a":1,}`, `{"a":1.}`, "tru"}).Draw(t, "fault")
	}
	text := func() string {
		return `"` + want.Pieces("a", "host", `\"`, `\\`, `\/`, `\u0041`, `\ud800`, "\xff", "\u202e", "<", " ").Draw(t, "string") + `"`
	}
	switch rapid.IntRange(max(0, depth-1), 4).Draw(t, "shape") {
	case 0, 1:
		return "{" + text() + ":" + drawJSON(t, depth+1) + `,"host":` + drawJSON(t, depth+1) + "}"
	case 2:
		return "[" + drawJSON(t, depth+1) + "]"
	case 3:
		return text()
	}
	return rapid.SampledFrom([]string{"0", "-1.50", "1e3", "65536", "true", "null", "{}", "[]", " [ 1 ]\n"}).Draw(t, "scalar")
}

// fill gives value any content of its type. It fails for a type that it does not know, so no field
// of Record goes untested.
func fill(t *rapid.T, value reflect.Value) {
	switch {
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.UnixMicro(rapid.Int64Range(0, 1<<55).Draw(t, "time")).UTC()))
	case value.Type() == reflect.TypeFor[json.RawMessage]():
		value.SetBytes([]byte(drawJSON(t, 0)))
	case value.Kind() == reflect.String:
		value.SetString(texts.Draw(t, "text"))
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.CanInt():
		value.SetInt(rapid.Int64().Draw(t, "integer"))
	case value.CanUint():
		value.SetUint(rapid.Uint64().Draw(t, "integer"))
	case value.CanFloat():
		value.SetFloat(rapid.Float64().Draw(t, "float"))
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(t, value.Elem())
	case value.Kind() == reflect.Struct:
		for i := range value.NumField() {
			fill(t, value.Field(i))
		}
	case value.Kind() == reflect.Slice:
		length := rapid.IntRange(0, 3).Draw(t, "length")
		value.Set(reflect.MakeSlice(value.Type(), length, length))
		for i := range length {
			fill(t, value.Index(i))
		}
	case value.Kind() == reflect.Map:
		key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		fill(t, key)
		fill(t, element)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	default:
		t.Fatalf("teach fill to make a %s", value.Type())
	}
}

// callersFields returns the names of the fields of Record that the stream does not fill in.
func callersFields() []string {
	var names []string
	for field := range reflect.TypeFor[Record]().Fields() {
		switch field.Name {
		case "V", "Seq", "Time", "Sandbox", "Kind", "Prev", "Sig":
		default:
			names = append(names, field.Name)
		}
	}
	return names
}

// drawRecord fills the named field of a typical record, and at times one more.
func drawRecord(t *rapid.T, field string) Record {
	r := rapid.SampledFrom([]Record{typicalDecision(), typicalResult()}).Draw(t, "record")
	for _, name := range append(rapid.SliceOfN(rapid.SampledFrom(callersFields()), 0, 1).Draw(t, "other"), field) {
		fill(t, reflect.ValueOf(&r).Elem().FieldByName(name))
	}
	return r
}
