package scrub

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A decoder's output is limited, so that a small body cannot keep the host
// busy. The ratio is twice what gzip can reach.
const (
	freeOutput = 64 << 20
	maxRatio   = 2048
)

// countingReader counts the bytes of a body and keeps its error. Some decoders take an
// error between two frames for a clean end.
type countingReader struct {
	src  io.Reader
	size int64
	err  error
}

func (w *countingReader) Read(p []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.src.Read(p)
		w.size += int64(n)
	}
	return n, w.err
}

// decode undoes the codecs. It reads nothing until it is read from.
func decode(src io.Reader, codecs []codec) io.Reader {
	body := &countingReader{src: src}
	src = body
	for _, c := range slices.Backward(codecs) {
		src = decodeLayer(&countingReader{src: src}, c, body)
	}
	return src
}

func decodeLayer(src *countingReader, c codec, body *countingReader) io.Reader {
	in := bufio.NewReader(src)
	var decoder io.Reader
	var size int64
	return &pieceReader{next: func(room []byte) (_ []byte, err error) {
		if decoder == nil {
			// An empty body is often labelled as compressed.
			if _, err = in.Peek(1); err != nil {
				return nil, err
			}
			if decoder, err = c.decoder(in); err != nil {
				return nil, unexpected(err)
			}
		}
		n, err := decoder.Read(room)
		if size += int64(n); size > freeOutput+maxRatio*body.size {
			return nil, fmt.Errorf("the response expands more than %d times, %s", maxRatio, cannotScrub)
		}
		if err == io.EOF { //nolint:errorlint // Only io.EOF itself ends a stream.
			// Reading on brings in the trailers, or shows that the origin broke off.
			if _, err = in.Peek(1); err == nil {
				err = errors.New("the response goes on after its compressed data")
			}
		}
		if err != nil && src.err != nil && src.err != io.EOF { //nolint:errorlint // Only io.EOF itself ends a stream.
			err = src.err
		}
		return room[:n], err
	}}
}

// encode applies the codecs, and flushes after each read of src. After an error
// the output has no proper end, so no client takes it for complete.
func encode(src io.Reader, codecs []codec) io.Reader {
	for _, c := range codecs {
		src = encodeLayer(src, c)
	}
	return src
}

func encodeLayer(src io.Reader, c codec) io.Reader {
	var out bytes.Buffer
	var enc encoder
	plain := make([]byte, 32<<10)
	return &pieceReader{next: func([]byte) (_ []byte, err error) {
		out.Reset()
		n, readErr := src.Read(plain)
		if enc == nil {
			if enc, err = c.encoder(&out); err != nil {
				return nil, err
			}
		}
		finish := enc.Flush
		if readErr == io.EOF {
			finish = enc.Close
		}
		_, err = enc.Write(plain[:n])
		if err := errors.Join(err, finish()); err != nil {
			return nil, err
		}
		return out.Bytes(), readErr
	}}
}
