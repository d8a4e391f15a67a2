package audit

import (
	"bytes"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"postern/audit/internal/line"
	"postern/test/want"
)

func TestBusyRecordsAreEncodedAsAnyOther(t *testing.T) {
	for _, r := range []Record{typicalDecision(), typicalResult()} {
		_, isBusy := appendBusyFields(nil, &r)
		want.Equal(t, isBusy, true)
	}
	texts := want.Pieces("a", `"`, "\n", "\xff", "\u202e", "<", `{"a": 1}`, " ")
	want.Always(t, 3000, func(t *rapid.T) {
		r := rapid.SampledFrom([]Record{typicalDecision(), typicalResult()}).Draw(t, "record")
		// Any one field after the header, so that a new field is covered too.
		fields := reflect.ValueOf(&r).Elem()
		switch field := fields.Field(rapid.IntRange(6, fields.NumField()-2).Draw(t, "field")); {
		case field.Kind() == reflect.String:
			field.SetString(texts.Draw(t, "text"))
		case field.CanInt():
			field.SetInt(rapid.Int64().Draw(t, "integer"))
		case field.CanFloat():
			field.SetFloat(rapid.Float64().Draw(t, "float"))
		case field.Type() == reflect.TypeOf(r.Reasons):
			field.Set(reflect.ValueOf(rapid.SliceOfN(texts, 0, 3).Draw(t, "texts")))
		case field.Type() == reflect.TypeOf(r.Input):
			field.SetBytes([]byte(texts.Draw(t, "JSON")))
		}
		if busy, isBusy := appendBusyFields(nil, &r); isBusy {
			if usual, err := encodeAnyFields(new(bytes.Buffer), &r); err != nil || !bytes.Equal(line.Escape(busy), usual) {
				t.Fatalf("%s\n%s\n%v", busy, usual, err)
			}
		}
	})
}
