// Package coding undoes HTTP content codings, and says what each decoder will
// hold before it allocates.
package coding

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// ErrUnknown is wrapped by the error for a coding that has no decoder.
var ErrUnknown = errors.New("the Content-Encoding is not one of gzip, deflate, br and zstd")

var (
	errTrailingData = errors.New("the body goes on after its compressed data")
	errClosed       = errors.New("the decoder is closed")
)

// inputBuffer is the size of the buffer through which a decoder reads.
const inputBuffer = 4 << 10

// Of returns header's list of content codings in lower case, or "" if it names
// none or only identity.
func Of(header http.Header) string {
	list := strings.ToLower(strings.TrimSpace(strings.Join(header["Content-Encoding"], ",")))
	if list == "identity" {
		return ""
	}
	return list
}

// An opener returns a decoder for in, which is not empty. No decoder starts a goroutine.
type opener func(in *bufio.Reader, reserve func(int64) error) (io.ReadCloser, error)

var openers = map[string]opener{
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openDeflate,
	"br":      openBrotli,
	"zstd":    openZstd,
}

// NewReader undoes one coding. It fails only if the coding is unknown: nothing
// is read or reserved before the first Read.
//
// Read calls reserve with the further bytes that the decoder is about to hold,
// perhaps more than once, and returns the errors of reserve and of src as they
// are. It returns what the sender has flushed without waiting for more. An
// empty src decodes to nothing, and data after the stream's end is an error.
//
// The caller limits the output, and gives the reserved bytes back after Close.
// Close leaves src open, and must not run during a Read.
func NewReader(name string, src io.Reader, reserve func(bytes int64) error) (io.ReadCloser, error) {
	open := openers[name]
	if open == nil {
		return nil, fmt.Errorf("%w: it is %.40q", ErrUnknown, name)
	}
	return &reader{open: open, src: stickyReader{src: src}, reserve: reserve}, nil
}

type reader struct {
	open    opener
	src     stickyReader
	reserve func(int64) error
	in      *bufio.Reader
	decoder io.ReadCloser
	ended   bool // whether the decoder has reached the end of its stream
	err     error
}

func (r *reader) Read(p []byte) (n int, err error) {
	for n == 0 && r.err == nil && len(p) > 0 {
		n, r.err = r.step(p)
	}
	// Some decoders take a failure of their source for the end of the data.
	if r.err != nil && r.src.err != nil && !isEOF(r.src.err) {
		r.err = r.src.err
	}
	return n, r.err
}

func (r *reader) step(p []byte) (int, error) {
	switch {
	case r.decoder == nil:
		return 0, r.start()
	case r.ended:
		// Reading on brings in a body's trailers, or shows that its sender broke off.
		if _, err := r.in.Peek(1); err != nil {
			return 0, err
		}
		return 0, errTrailingData
	}
	n, err := r.decoder.Read(p)
	if isEOF(err) {
		r.ended = true
		return n, nil
	}
	return n, err
}

func (r *reader) start() error {
	r.in = bufio.NewReaderSize(&r.src, inputBuffer)
	if _, err := r.in.Peek(1); err != nil {
		return err
	}
	decoder, err := r.open(r.in, r.reserve)
	if err != nil {
		return unexpected(err)
	}
	r.decoder = decoder
	return nil
}

func (r *reader) Close() error {
	if r.decoder != nil {
		_ = r.decoder.Close() // It would only repeat an error of Read.
	}
	*r = reader{err: errClosed}
	return nil
}

// A stickyReader keeps its source's first error.
type stickyReader struct {
	src io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.src.Read(p)
	}
	return n, s.err
}

func isEOF(err error) bool {
	return err == io.EOF //nolint:errorlint // Only io.EOF itself ends a stream.
}

func unexpected(err error) error {
	if isEOF(err) {
		return io.ErrUnexpectedEOF
	}
	return err
}
