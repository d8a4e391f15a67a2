package upstream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"postern/gateway/internal/memory"
)

const (
	// maxHeaderBytes bounds a response's header, with those of interim responses.
	maxHeaderBytes = 256 << 10
	// A header up to freeHeaderCost is paid for by what every request takes.
	freeHeaderCost = 16 << 10

	// What a parsed header costs, with the copy that goes to the guest.
	costPerByte = 4
	costPerLine = 240
)

var errHeaderTooLarge = fmt.Errorf("the response's header is larger than %d KiB", maxHeaderBytes>>10)

// A headReader lies under a connection's buffer. While a response's header is
// read, it limits the bytes and charges for them.
type headReader struct {
	source io.Reader
	// ctx is nil between headers.
	ctx        context.Context
	size, cost int64
	err        error
}

func (h *headReader) begin(ctx context.Context) {
	*h = headReader{source: h.source, ctx: ctx}
}

func (h *headReader) end() { h.ctx = nil }

func (h *headReader) Read(p []byte) (int, error) {
	if h.ctx == nil {
		return h.source.Read(p)
	}
	if h.err == nil && h.size > maxHeaderBytes {
		h.err = errHeaderTooLarge
	}
	if h.err != nil {
		return 0, h.err
	}
	// The bytes of the last read turned out to be header.
	if h.cost > freeHeaderCost {
		h.err = memory.From(h.ctx).Take(h.ctx, memory.Stream, h.cost)
		h.cost = 0
	}
	n, err := h.source.Read(p)
	h.size += int64(n)
	h.cost += int64(n*costPerByte + bytes.Count(p[:n], []byte("\n"))*costPerLine)
	return n, err
}

// chargeHeader is for a header that was parsed already, and so cannot wait.
func chargeHeader(lease *memory.Lease, header http.Header) error {
	cost := -freeHeaderCost
	for name, values := range header {
		for _, value := range values {
			cost += (len(name)+len(value))*costPerByte/2 + costPerLine
		}
	}
	if !lease.TryTake(memory.Stream, int64(cost)) {
		return fmt.Errorf("%w for the response's large header (limits.memory)", memory.ErrNoRoom)
	}
	return nil
}
