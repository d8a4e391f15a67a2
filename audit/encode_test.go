package audit

import (
	"bytes"
	stdjson "encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"

	"postern/audit/internal/compact"
	"postern/audit/internal/line"
	"postern/test/fixture"
	"postern/test/want"
)

// encodeLine is what a stream does to a record, which it leaves with its header filled in.
func encodeLine(r *Record) ([]byte, error) {
	fields, err := encodeFields(new(bytes.Buffer), r)
	r.V, r.Seq, r.Sandbox, r.Prev = Version, 7, "box", line.Hash(nil)
	r.Time = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
	return append(appendHeader(nil, r), fields...), err
}

// meaning is what the standard library, which shares no code with ours, reads in JSON.
func meaning(text []byte) any {
	decoder := stdjson.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	return value
}

func checkEncoding(t rapid.TB, r Record) {
	ours, err := encodeLine(&r)
	library, libraryErr := json.Marshal(&r, jsonOptions)
	if (err == nil) != (libraryErr == nil) {
		t.Fatalf("our error is %v, and the library's %v", err, libraryErr)
	}
	if err != nil {
		return
	}
	if !stdjson.Valid(ours) || !reflect.DeepEqual(meaning(ours), meaning(library)) {
		t.Fatalf("we write\n%s\nand the library\n%s", ours, library)
	}
	if !utf8.Valid(ours) || bytes.ContainsFunc(ours, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }) {
		t.Fatalf("a terminal would act on %q", ours)
	}
	checkDecoding(t, ours)
}

func TestEveryFieldIsWrittenAndReadAsTheLibraryDoesIt(t *testing.T) {
	for _, field := range callersFields() {
		t.Run(field, func(t *testing.T) {
			want.Always(t, 60, func(t *rapid.T) { checkEncoding(t, drawRecord(t, field)) })
		})
	}
}

func TestAnInputInAnySpellingKeepsItsMeaning(t *testing.T) {
	want.Always(t, 2000, func(t *rapid.T) { checkEncoding(t, drawRecord(t, "Input")) })
}

func TestBusyFieldsAreInTheLibrarysOrder(t *testing.T) {
	for _, field := range slices.DeleteFunc(callersFields(), func(name string) bool { return name == "Input" }) {
		want.Always(t, 20, func(t *rapid.T) {
			r := drawRecord(t, field)
			r.Input = typicalDecision().Input
			if busy, isBusy := appendBusyFields(nil, &r); isBusy {
				if usual, err := encodeAnyFields(new(bytes.Buffer), &r); err != nil || !bytes.Equal(line.Escape(busy), usual) {
					t.Fatalf("%s\n%s\n%v", busy, usual, err)
				}
			}
		})
	}
}

func TestTypicalRecordsTakeTheQuickWay(t *testing.T) {
	for _, r := range []Record{typicalDecision(), typicalResult()} {
		_, isBusy := appendBusyFields(nil, &r)
		want.Equal(t, isBusy, true)
		want.Equal(t, compact.Members(fixture.Must(encodeLine(&r)), new(Record).setCommon), true)
	}
}

func TestTimesAreWrittenWithSixDecimals(t *testing.T) {
	want.Always(t, 200, func(t *rapid.T) {
		moment := time.UnixMicro(rapid.Int64Range(0, 1<<55).Draw(t, "time")).UTC()
		if got := string(appendTime(nil, moment)); got != moment.Format("2006-01-02T15:04:05.000000Z") {
			t.Fatalf("%s is written as %s", moment, got)
		}
	})
}

func FuzzARecordIsWrittenAsTheLibraryWritesIt(f *testing.F) {
	f.Add("a\u202e\xff", []byte(typicalDecision().Input), int64(-1), 1e-7)
	f.Add("\x7f", []byte(strings.Repeat(`{"a":`, 40)+"1"+strings.Repeat("}", 40)), int64(1), 12.5)
	f.Fuzz(func(t *testing.T, text string, input []byte, count int64, duration float64) {
		checkEncoding(t, Record{Kind: KindHTTP, ID: text, Reasons: []string{text}, Input: input, BytesIn: count, DurationMS: duration})
	})
}
