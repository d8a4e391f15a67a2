package scrub

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"postern/gateway/credential/internal/secret"
	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

const key = "sk-live/0123456789+abcdefghij"

var stars = strings.Repeat("*", len(key))

func scrubberOf(values ...string) Scrubber {
	d := new(Dictionary)
	for _, value := range values {
		d.Add(secret.New(value))
	}
	return Scrubber{d}
}

// A format is a coding as an origin writes it, and as a client reads it.
type format struct {
	label, name string
	writer      func(io.Writer) encoder
	reader      func(io.Reader) io.Reader
}

func readZlib(r io.Reader) io.Reader { return fixture.Must(zlib.NewReader(r)) }

var (
	gzipFormat = format{"gzip", "gzip",
		func(w io.Writer) encoder { return gzip.NewWriter(w) },
		func(r io.Reader) io.Reader { return fixture.Must(gzip.NewReader(r)) }}
	brotliFormat = format{"br", "br",
		func(w io.Writer) encoder { return brotli.NewWriterLevel(w, 2) },
		func(r io.Reader) io.Reader { return brotli.NewReader(r) }}
	formats = []format{
		gzipFormat, brotliFormat,
		{"zlib", "deflate", func(w io.Writer) encoder { return zlib.NewWriter(w) }, readZlib},
		{"bare deflate", "deflate", func(w io.Writer) encoder { return fixture.Must(flate.NewWriter(w, 6)) }, readZlib},
		{"zstd", "zstd",
			func(w io.Writer) encoder {
				return fixture.Must(zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
			},
			func(r io.Reader) io.Reader { return fixture.Must(zstd.NewReader(r, zstd.WithDecoderConcurrency(1))) }},
	}
)

// encode flushes between the pieces.
func (f format) encode(pieces ...string) []byte {
	var out bytes.Buffer
	w := f.writer(&out)
	for i, piece := range pieces {
		if i > 0 {
			_ = w.Flush()
		}
		_, _ = io.WriteString(w, piece)
	}
	_ = w.Close()
	return out.Bytes()
}

var errWouldWait = errors.New("the origin has sent no more yet")

// An openBody is a body whose origin has not finished. A read that would wait fails.
type openBody struct{ bytes.Buffer }

func (o *openBody) Read(p []byte) (int, error) {
	if o.Len() == 0 {
		return 0, errWouldWait
	}
	return o.Buffer.Read(p)
}

// newResponse takes pairs of header names and values. Its request has a lease on the budget.
func newResponse(t testing.TB, budget *memory.Budget, body io.Reader, header ...string) *http.Response {
	ctx := t.Context()
	if budget != nil {
		ctx = memory.With(ctx, budget.NewLease())
	}
	resp := &http.Response{
		StatusCode: http.StatusOK, ContentLength: -1, Header: http.Header{}, Body: io.NopCloser(body),
		Request: new(http.Request).WithContext(ctx),
	}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return resp
}

func scrubAll(resp *http.Response) ([]byte, error) {
	if err := scrubberOf(key).Response(resp); err != nil {
		return nil, err
	}
	return io.ReadAll(resp.Body)
}

func readNext(t *testing.T, r io.Reader, size int) string {
	t.Helper()
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	want.NoError(t, err)
	return string(data)
}
