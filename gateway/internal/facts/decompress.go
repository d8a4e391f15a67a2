package facts

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// HTTP's zstd coding allows no larger window (RFC 9659).
const maxZstdWindow = 8 << 20

func contentEncoding(header http.Header) string {
	return strings.ToLower(strings.TrimSpace(strings.Join(header.Values("Content-Encoding"), ",")))
}

// IsCompressed reports whether header names a Content-Encoding, known or not.
func IsCompressed(header http.Header) bool {
	encoding := contentEncoding(header)
	return encoding != "" && encoding != "identity"
}

// Decompress undoes header's Content-Encoding as body streams. The caller
// limits the output. Closing the result leaves body open.
func Decompress(header http.Header, body io.Reader) (decoded io.ReadCloser, err error) {
	switch contentEncoding(header) {
	case "", "identity":
		decoded = io.NopCloser(body)
	case "gzip", "x-gzip":
		decoded, err = gzip.NewReader(body)
	case "deflate":
		decoded, err = zlib.NewReader(body)
	case "br":
		decoded = io.NopCloser(brotli.NewReader(body))
	case "zstd":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)); err == nil {
			decoded = decoder.IOReadCloser()
		}
	default:
		return nil, errors.New("the body's Content-Encoding cannot be read: use none, or one of gzip, deflate, br and zstd")
	}
	if err != nil {
		return nil, errCompression
	}
	return decoded, nil
}
