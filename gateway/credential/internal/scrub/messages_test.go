//nolint:bodyclose // These responses are made in memory.
package scrub

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"postern/gateway/internal/memory"
	"postern/test/want"
)

func envelope[T string | []byte](flags byte, payload T) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload))), payload...)
}

func grpcResponse(t testing.TB, budget *memory.Budget, body io.Reader, coding string) *http.Response {
	return newResponse(t, budget, body, "Content-Type", "application/grpc+proto", "Grpc-Encoding", coding)
}

func TestOnlyAMessageWithAnEchoIsUncompressed(t *testing.T) {
	for _, f := range formats {
		clean := envelope(flagCompressed, f.encode("clean"))
		sent := slices.Concat(clean, envelope(flagCompressed, f.encode("a"+key[:4], key[4:]+"b")), envelope(0, ""), envelope(0, key), clean)
		expected := slices.Concat(clean, envelope(0, "a"+stars+"b"), envelope(0, ""), envelope(0, stars), clean)
		for _, src := range []io.Reader{bytes.NewReader(sent), iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(sent)))} {
			resp := withLength(grpcResponse(t, nil, src, f.name), len(sent))
			got, err := scrubAll(resp)
			want.NoError(t, err)
			want.Equal(t, got, expected)
			want.Equal(t, resp.ContentLength, -1)
		}
	}
}

func TestCompressedTrailerMessagesKeepTheirOtherFlags(t *testing.T) {
	for flag, header := range map[byte][]string{
		0x80: {"Content-Type", "application/grpc-web+proto", "Grpc-Encoding", "gzip"},
		0x02: {"Content-Type", "Application/Connect+json; charset=utf-8", "Connect-Content-Encoding", "GZIP"},
	} {
		got, err := scrubAll(newResponse(t, nil, bytes.NewReader(envelope(flag|flagCompressed, gzipFormat.encode(key))), header...))
		want.NoError(t, err)
		want.Equal(t, got, envelope(flag, stars))
	}
}

func TestUncompressedMessagesKeepTheLength(t *testing.T) {
	for _, coding := range []string{"", "identity"} {
		sent := envelope(0, key)
		resp := withLength(grpcResponse(t, nil, bytes.NewReader(sent), coding), len(sent))
		got, err := scrubAll(resp)
		want.NoError(t, err)
		want.Equal(t, got, envelope(0, stars))
		want.Equal(t, resp.ContentLength, int64(len(sent)))
	}
}

func TestAMessageThatEndsLikeASecretDoesNotWait(t *testing.T) {
	for contentType, message := range map[string][]byte{
		"application/grpc":                   envelope(0, "a"+key[:6]),
		"application/vnd.amazon.eventstream": append([]byte{0, 0, 0, 10}, key[:6]...),
	} {
		var origin openBody
		resp := newResponse(t, nil, &origin, "Content-Type", contentType)
		want.NoError(t, scrubberOf(key).Response(resp))
		for range 2 {
			origin.Write(message)
			want.Equal(t, readNext(t, resp.Body, len(message)), string(message))
		}
	}
}

func TestAnIdleStreamOfMessagesHoldsNoLease(t *testing.T) {
	var origin openBody
	budget := memory.NewBudget(128<<20, nil)
	resp := grpcResponse(t, budget, &origin, "gzip")
	want.NoError(t, scrubberOf(key).Response(resp))
	origin.Write(envelope(flagCompressed, gzipFormat.encode(key)))
	readNext(t, resp.Body, envelopeSize)
	want.Equal(t, budget.Held() > 0, true)
	want.Equal(t, readNext(t, resp.Body, len(key)), stars)
	want.Equal(t, budget.Held(), 0)
}

func TestAMessageHoldsNoMoreThanItLeased(t *testing.T) {
	for label, content := range map[string]string{"large": noise(1 << 20), "all echoes": strings.Repeat(key, 200_000)} {
		sent := envelope(flagCompressed, gzipFormat.encode(content))
		checkHeld(t, label, grpcResponse(t, memory.NewBudget(128<<20, nil), bytes.NewReader(sent), "gzip"))
	}
}

func TestAMessageThatCannotBeCheckedEndsTheStream(t *testing.T) {
	zeros := func(size int) []byte {
		return envelope(flagCompressed, brotliFormat.encode(strings.Repeat("\x00", size)))
	}
	for _, c := range []struct {
		coding string
		sent   []byte
		cause  string
	}{
		{"snappy", envelope(flagCompressed, "x"), "unknown encoding"},
		{"gzip", envelope(flagCompressed, key), "invalid header"},
		{"gzip", envelope(flagCompressed, gzipFormat.encode(key))[:20], "unexpected EOF"},
		{"gzip", []byte{flagCompressed, 1, 0, 0, 1}, "larger than 16 MiB"},
		{"br", zeros(maxMessage + 1), "larger than 16 MiB"},
	} {
		got, err := scrubAll(grpcResponse(t, nil, bytes.NewReader(c.sent), c.coding))
		want.Error(t, err, c.cause)
		want.Equal(t, len(got), 0)
	}
	_, err := scrubAll(grpcResponse(t, nil, bytes.NewReader(bytes.Repeat(zeros(maxMessage), 8)), "br"))
	want.Error(t, err, "expands")

	_, err = scrubAll(grpcResponse(t, memory.NewBudget(4<<20, nil), bytes.NewReader([]byte{flagCompressed, 0, 255, 0, 0}), "gzip"))
	want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
}

func FuzzMessages(f *testing.F) {
	f.Add(slices.Concat(envelope(0, key), envelope(flagCompressed, gzipFormat.encode(key))), false)
	f.Add([]byte("not framed: "+key), true)
	f.Fuzz(func(t *testing.T, sent []byte, isEventStream bool) {
		budget := memory.NewBudget(128<<20, nil)
		resp := grpcResponse(t, budget, bytes.NewReader(sent), "gzip")
		if isEventStream {
			resp.Header.Set("Content-Type", "application/vnd.amazon.eventstream")
		}
		got, _ := scrubAll(resp)
		want.Lacks(t, string(got), key)
		want.Equal(t, budget.Held(), 0)
	})
}
