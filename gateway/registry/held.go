package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

const (
	heldChunk = 32 << 10
	// maxListBytes limits a list once it is decoded. The largest public ones are under 100 MB.
	maxListBytes = 512 << 20
)

// A heldBody is an answer as it arrived, and so mostly compressed, that can be read again.
type heldBody struct {
	chunks [][]byte
	coding string
	// body pays for the chunks, and work for reading them.
	body, work *leased.Bytes
	// decoder is the one in use, and decoderBytes what was taken for it.
	decoder      io.Closer
	decoderBytes int64
}

// holdBody reads the response's body to its end. release must follow, unless it fails.
func holdBody(response *http.Response) (*heldBody, error) {
	ctx := leased.ContextOf(response)
	h := &heldBody{coding: coding.Of(response.Header), body: leased.NewBytes(ctx, memory.Body), work: leased.NewBytes(ctx, memory.Work)}
	if h.coding != "" && h.coding != "gzip" {
		return nil, errUnaskedEncoding
	}
	for {
		if err := h.body.Take(heldChunk); err != nil {
			h.release()
			return nil, err
		}
		chunk, err := readChunk(response.Body)
		h.chunks = append(h.chunks, chunk)
		if errors.Is(err, io.EOF) {
			return h, nil
		}
		if err != nil {
			h.release()
			return nil, err
		}
	}
}

// readChunk differs from [io.ReadFull] in that a body's end cannot be taken for its breaking off.
func readChunk(source io.Reader) (chunk []byte, err error) {
	chunk = make([]byte, 0, heldChunk)
	for len(chunk) < heldChunk && err == nil {
		var n int
		n, err = source.Read(chunk[len(chunk):heldChunk])
		chunk = chunk[:len(chunk)+n]
	}
	return chunk, err
}

func (h *heldBody) raw() io.Reader {
	readers := make([]io.Reader, len(h.chunks))
	for i, chunk := range h.chunks {
		readers[i] = bytes.NewReader(chunk)
	}
	return io.MultiReader(readers...)
}

// decoded reads the content from its start, and ends the reader before it.
func (h *heldBody) decoded() (*countingReader, error) {
	if h.coding == "" {
		return &countingReader{source: h.raw()}, nil
	}
	h.closeDecoder()
	// A later decoder has the room of the first, so a response that has begun waits for none.
	var needed int64
	decoder, err := coding.NewReader(h.coding, h.raw(), func(n int64) error {
		needed += n
		more := max(0, needed-h.decoderBytes)
		h.decoderBytes += more
		return h.work.Take(more)
	})
	h.decoder = decoder
	return &countingReader{source: decoder}, err
}

func (h *heldBody) closeDecoder() {
	if h.decoder != nil {
		_ = h.decoder.Close() // It only frees memory.
	}
}

func (h *heldBody) release() {
	h.closeDecoder()
	h.chunks = nil
	h.body.Release()
	h.work.Release()
}

type countingReader struct {
	source io.Reader
	size   int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	c.size += int64(n)
	if c.size > maxListBytes {
		return 0, fmt.Errorf("it is longer than %d MiB", maxListBytes>>20)
	}
	return n, err
}
