package audit

import (
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

func checkDecoding(t rapid.TB, text []byte) {
	var ours, library Record
	err := decodeRecord(text, &ours)
	libraryErr := json.Unmarshal(text, &library, jsonOptions)
	isRecord := libraryErr == nil && library.V != 0 && library.Kind != ""
	if (err == nil) != isRecord || isRecord && !reflect.DeepEqual(ours, library) {
		t.Fatalf("in %s\nwe read %+v, %v\nand the library %+v, %v", text, ours, err, library, libraryErr)
	}
	if !isRecord {
		return
	}
	target := Target{Host: library.Host, Port: library.Port}
	_ = json.Unmarshal(library.Input, &target, jsonOptions) // Target keeps what could be read.
	if ours.Target() != target {
		t.Fatalf("in %s\nwe read %+v\nand the library %+v", ours.Input, ours.Target(), target)
	}
}

// oddValues are near the edge of what some field can hold.
var oddValues = []string{
	"0", "-0", "01", "-1", "1.0", "1.", "1e2", "65535", "65536", "999999999999999999", "9223372036854775808", "18446744073709551617",
	strings.Repeat("9", 400), "true", "false", "null", "tru", `""`, `"a"`, `"\u0061"`, `"\u00"`, "\"\xff\"", "\"\t\"", `"1"`,
	"[]", `["a"]`, `["a","b"]`, `["a",1]`, `["a",]`, `[["a"]]`, "[null]", "{}", `{"a":"b"}`, `{"host":1}`, `{"port":65536,"host":"a"}`, " 1",
	`"2026-01-02T03:04:05.000006Z"`, `"2026-02-30T03:04:05.000006Z"`, `"2026-01-02T24:04:05.000006Z"`, `"2026-01-02T3:04:05.0000006Z"`,
	`"2026-01-02t03:04:05.000006Z"`, `"2026-01-02T03:04:05,000006Z"`, `"2026-01-02T03:04:05.00000\u0036Z"`,
}

func TestAnyValueInAnyFieldIsReadAsTheLibraryReadsIt(t *testing.T) {
	for field := range reflect.TypeFor[Record]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		for _, first := range []string{"", `,"` + name + `":["x","y"]`, `,"` + name + `":{"x":"y"}`, `,"` + name + `":true`} {
			for _, value := range oddValues {
				checkDecoding(t, []byte(`{"v":1,"kind":"http"`+first+`,"`+name+`":`+value+"}"))
			}
		}
	}
}

func TestADamagedLineIsReadAsTheLibraryReadsIt(t *testing.T) {
	want.Always(t, 3000, func(t *rapid.T) {
		r := rapid.SampledFrom([]Record{typicalDecision(), typicalResult()}).Draw(t, "record")
		text := string(fixture.Must(encodeLine(&r)))
		from := rapid.IntRange(0, len(text)).Draw(t, "from")
		to := min(from+rapid.IntRange(0, 2).Draw(t, "cut"), len(text))
		put := rapid.SampledFrom([]string{"", `"`, `\`, ",", ":", "{", "}", "[", "]", "0", "-", ".", "e", " ", "\x00", "\xff"}).Draw(t, "put")
		checkDecoding(t, []byte(text[:from]+put+text[to:]))
	})
}

func FuzzALineIsReadAsTheLibraryReadsIt(f *testing.F) {
	for _, r := range []Record{typicalDecision(), typicalResult()} {
		f.Add(fixture.Must(encodeLine(&r)))
	}
	f.Fuzz(func(t *testing.T, text []byte) { checkDecoding(t, text) })
}
