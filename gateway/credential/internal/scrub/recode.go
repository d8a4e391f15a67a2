package scrub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

const (
	maxCodings = 3
	// A decoder's output is limited, so that a small body cannot keep the host
	// busy. The ratio is twice what gzip can reach.
	freeOutput = 64 << 20
	maxRatio   = 2048
)

var errExpands = fmt.Errorf("the response expands more than %d times, %s", maxRatio, cannotScrub)

func expandsTooMuch(encoded, decoded int64) bool { return decoded > freeOutput+maxRatio*encoded }

// parseCodings returns the names in a list of content codings, in their order.
func parseCodings(list string) (names []string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		switch name {
		case "", "identity":
		case "none", "utf-8", "utf8", "binary", "aws-chunked":
			// Object stores repeat these from careless uploads. They hide nothing.
		default:
			if _, isKnown := encodings[name]; !isKnown {
				return nil, fmt.Errorf("the response has the unknown encoding %.40q, %s", name, cannotScrub)
			}
			if len(names) == maxCodings {
				return nil, fmt.Errorf("the response has more than %d encodings, %s", maxCodings, cannotScrub)
			}
			names = append(names, name)
		}
	}
	return names, nil
}

// resources are the decoders and leased bytes that one body or message holds.
// All are leased for [memory.Stream], so that no two uses wait for each other.
type resources struct {
	bytes   *leased.Bytes
	closers []io.Closer
}

func newResources(ctx context.Context) *resources {
	return &resources{bytes: leased.NewBytes(ctx, memory.Stream)}
}

func (r *resources) release() {
	for _, c := range r.closers {
		_ = c.Close() // It only frees memory.
	}
	r.closers = nil
	r.bytes.Release()
}

// readFull returns the next size bytes of src.
func (r *resources) readFull(src io.Reader, size int64) ([]byte, error) {
	if err := r.bytes.Take(size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(src, data)
	return data, unexpected(err)
}

// decode undoes the codings. It reads nothing until it is read from.
func (r *resources) decode(src io.Reader, codings []string) (io.Reader, error) {
	encoded := &countingReader{src: src}
	src = encoded
	for _, name := range slices.Backward(codings) {
		decoder, err := coding.NewReader(name, src, r.bytes.Take)
		if err != nil {
			return nil, err
		}
		r.closers = append(r.closers, decoder)
		src = &countingReader{src: decoder, decodedFrom: encoded}
	}
	return src, nil
}

// A countingReader counts bytes. If they are decoded, it limits their expansion.
type countingReader struct {
	src         io.Reader
	size        int64
	decodedFrom *countingReader
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.src.Read(p)
	c.size += int64(n)
	if c.decodedFrom != nil && expandsTooMuch(c.decodedFrom.size, c.size) {
		return 0, errExpands
	}
	return n, err
}

// encode applies the codings, and flushes after each read of src. After an error
// the output has no proper end, so no client takes it for complete.
func (r *resources) encode(src io.Reader, codings []string) (io.Reader, error) {
	for _, name := range codings {
		if err := r.bytes.Take(outputCost + encodings[name].cost); err != nil {
			return nil, err
		}
		layer := &encodingLayer{src: src}
		encoder, err := encodings[name].open(&layer.out)
		if err != nil {
			return nil, err
		}
		layer.encoder = encoder
		src = &pieceReader{next: layer.next}
	}
	return src, nil
}

type encodingLayer struct {
	src     io.Reader
	encoder encoder
	out     bytes.Buffer
}

func (l *encodingLayer) next(room []byte) ([]byte, error) {
	n, readErr := l.src.Read(room[:min(len(room), maxEncodedPiece)])
	var err error
	if n > 0 {
		_, err = l.encoder.Write(room[:n])
	}
	finish := l.encoder.Flush
	if isEOF(readErr) {
		finish = l.encoder.Close
	}
	if err := errors.Join(err, finish()); err != nil {
		return nil, err
	}
	return l.out.Next(l.out.Len()), readErr
}
