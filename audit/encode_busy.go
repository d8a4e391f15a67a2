package audit

import (
	"strconv"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"postern/audit/internal/compact"
)

// appendBusyFields is [encodeAnyFields] without reflection over every field, for a
// record that has only what most decisions and results do. It reports whether r is one.
func appendBusyFields(b []byte, r *Record) ([]byte, bool) {
	rest := *r
	text := func(name string, value *string) {
		if *value != "" {
			b, _ = jsontext.AppendQuote(append(b, name...), *value) // Invalid UTF-8 is replaced.
			*value = ""
		}
	}
	texts := func(name string, values *[]string) {
		for _, value := range *values {
			b, _ = jsontext.AppendQuote(append(b, name...), value)
			name = ","
		}
		if len(*values) > 0 {
			b = append(b, ']')
		}
		*values = nil
	}
	number := func(name string, value int64) {
		if value != 0 {
			b = strconv.AppendInt(append(b, name...), value, 10)
		}
	}
	text(`,"id":`, &rest.ID)
	text(`,"policy":`, &rest.Policy)
	texts(`,"guardrails":[`, &rest.Guardrails)
	texts(`,"reasons":[`, &rest.Reasons)
	text(`,"decision":`, (*string)(&rest.Decision))
	text(`,"verdict":`, (*string)(&rest.Verdict))
	text(`,"by":`, (*string)(&rest.By))
	if len(r.Input) > 0 {
		var err error
		b, err = appendCompact(append(b, `,"input":`...), r.Input)
		if err != nil {
			return nil, false
		}
	}
	texts(`,"credentials":[`, &rest.Credentials)
	text(`,"socket":`, &rest.Socket)
	number(`,"status":`, int64(r.Status))
	text(`,"address":`, &rest.Address)
	number(`,"bytes_out":`, r.BytesOut)
	number(`,"bytes_in":`, r.BytesIn)
	// Outside this range, JSON has an exponent.
	if r.DurationMS >= 1e-6 && r.DurationMS < 1e21 {
		b, rest.DurationMS = strconv.AppendFloat(append(b, `,"duration_ms":`...), r.DurationMS, 'f', -1, 64), 0
	}
	text(`,"request_sha256":`, &rest.RequestSHA256)
	text(`,"response_sha256":`, &rest.ResponseSHA256)
	text(`,"response_content_sha256":`, &rest.ResponseContentSHA256)
	text(`,"model":`, &rest.Model)
	number(`,"tokens_in":`, r.TokensIn)
	number(`,"tokens_out":`, r.TokensOut)
	texts(`,"tools":[`, &rest.Tools)
	number(`,"tokens_fresh":`, r.TokensFresh)
	number(`,"tokens_cache_read":`, r.TokensCacheRead)
	number(`,"tokens_cache_write":`, r.TokensCacheWrite)
	rest.Kind, rest.Input, rest.Status, rest.BytesOut, rest.BytesIn = "", nil, 0, 0, 0
	rest.TokensIn, rest.TokensOut = 0, 0
	rest.TokensFresh, rest.TokensCacheRead, rest.TokensCacheWrite = 0, 0, 0
	return append(b, '}'), isZero(&rest)
}

// appendCompact checks value, and appends it with no white space. The gateway's inputs have none to start with.
func appendCompact(b, value []byte) ([]byte, error) {
	if compact.Members(value, func(_, _ []byte) bool { return true }) {
		return append(b, value...), nil
	}
	return jsontext.AppendFormat(b, value, jsonOptions)
}

// isZero may miss a record whose empty fields point somewhere, which only costs time.
func isZero(r *Record) bool {
	const size = unsafe.Sizeof(Record{})
	return *(*[size]byte)(unsafe.Pointer(r)) == [size]byte{}
}
