package audit

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"postern/audit/internal/line"
)

// ErrTooLarge is the error for a record over [MaxRecord]. The stream stays
// usable, so the caller can record a refusal in fewer bytes.
var ErrTooLarge = fmt.Errorf("the record is larger than %d MiB", MaxRecord>>20)

// A guest's bytes must never make a record unwritable, so invalid UTF-8 is
// replaced, and names that become equal that way are let through.
var jsonOptions = json.JoinOptions(
	jsontext.AllowInvalidUTF8(true),
	jsontext.AllowDuplicateNames(true),
	jsonv1.OmitEmptyWithLegacySemantics(true),
	json.Deterministic(true),
)

var buffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, 4096)) }}

// keptBuffer is the largest buffer worth keeping for the next record.
const keptBuffer = 64 << 10

// usualFields is room for the fields of a usual record, but for its input.
const usualFields = 1 << 10

func releaseBuffer(b *bytes.Buffer) {
	if b.Cap() <= keptBuffer {
		b.Reset()
		buffers.Put(b)
	}
}

// encodeFields returns what follows the header in r's line. It is the costly
// part, and needs no lock because it does not depend on the record's place.
func encodeFields(b *bytes.Buffer, r *Record) ([]byte, error) {
	r.Prev, r.Sig = "", ""
	// Room for the input is made in b, so that the pool keeps it for the next record.
	b.Grow(len(r.Input) + usualFields)
	if fields, isBusy := appendBusyFields(b.AvailableBuffer(), r); isBusy {
		return escape(fields)
	}
	return encodeAnyFields(b, r)
}

func encodeAnyFields(b *bytes.Buffer, r *Record) ([]byte, error) {
	if err := json.MarshalWrite(b, r, jsonOptions); err != nil {
		return nil, err
	}
	_, fields, _ := bytes.Cut(b.Bytes(), []byte(`"prev":""`))
	return escape(fields)
}

// escape refuses what is too large already, since escapes can make it six times larger.
func escape(fields []byte) ([]byte, error) {
	if len(fields) > MaxRecord {
		return nil, ErrTooLarge
	}
	return line.Escape(fields), nil
}

// appendHeader starts a line with the fields that every record has. None of
// them needs escaping.
func appendHeader(b []byte, r *Record) []byte {
	b = strconv.AppendInt(append(b, `{"v":`...), int64(r.V), 10)
	b = strconv.AppendUint(append(b, `,"seq":`...), r.Seq, 10)
	b = appendTime(append(b, `,"time":"`...), r.Time)
	b = append(append(b, `","sandbox":"`...), r.Sandbox...)
	b = append(append(b, `","kind":"`...), r.Kind...)
	b = append(append(b, `","prev":"`...), r.Prev...)
	return append(b, '"')
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// appendTime writes a UTC time with six decimals, so that times sort as text.
func appendTime(b []byte, t time.Time) []byte {
	b = t.AppendFormat(b, time.RFC3339)
	point := len(b) - 1
	b = strconv.AppendInt(b[:point], int64(1e6+t.Nanosecond()/1e3), 10)
	b[point] = '.'
	return append(b, 'Z')
}
