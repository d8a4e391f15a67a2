package coding

import (
	"bufio"
	"io"
	"math/bits"

	"github.com/andybalholm/brotli"
)

const (
	// brotliStateCost covers the decoder's state, its context maps and the input buffers.
	brotliStateCost = 96 << 10
	brotliMaxTrees  = 256
	// What the decoder allocates for one Huffman tree of each kind: a slice
	// header, and four bytes for each entry of the largest table.
	literalTreeCost  = 24 + 4*630
	commandTreeCost  = 24 + 4*1080
	distanceTreeCost = 24 + 4*822
)

func openBrotli(in *bufio.Reader, reserve func(int64) error) (io.ReadCloser, error) {
	header := brotliHeader{in: in}
	cost := header.cost()
	if header.err != nil {
		return nil, header.err
	}
	if err := reserve(brotliStateCost + cost); err != nil {
		return nil, err
	}
	d := &brotliDecoder{src: stickyReader{src: in}}
	d.decoder = brotli.NewReader(&d.src)
	return io.NopCloser(d), nil
}

type brotliDecoder struct {
	src     stickyReader
	decoder *brotli.Reader
}

// Read corrects the library, which reports excessive input if a stream's last
// code is split between two reads. Given no more input, it says io.EOF only if
// the stream is complete and nothing is left over.
func (d *brotliDecoder) Read(p []byte) (int, error) {
	n, err := d.decoder.Read(p)
	if err != nil && d.src.err == nil {
		d.src.err = io.EOF
		if _, end := d.decoder.Read(nil); isEOF(end) {
			return n, io.EOF
		}
	}
	return n, err
}

// A brotliHeader reads the start of a stream (RFC 7932, section 9) without
// consuming it. It waits only for bits that come before any output.
type brotliHeader struct {
	in     *bufio.Reader
	offset int // in bits
	err    error
}

// cost returns the size of the ring buffer and the Huffman trees. Only a stream
// of one meta-block tells them: later ones cannot be found without decoding.
func (h *brotliHeader) cost() int64 {
	window := int64(1) << h.windowBits()
	// While the ring buffer grows, its last size is held as well.
	worst := window + window/2 + treesCost(brotliMaxTrees, brotliMaxTrees, brotliMaxTrees)

	isLast := h.read(1) == 1
	if isLast && h.read(1) == 1 {
		return 0 // The stream is empty.
	}
	nibbles := 4 + h.read(2)
	if nibbles == 7 {
		return worst // The meta-block holds only metadata.
	}
	length := 1 + h.read(4*nibbles)
	ring := min(window, int64(1)<<bits.Len(uint(length-1)))
	if isLast {
		return ring + h.trees()
	}
	isUncompressed := h.read(1) == 1
	if isUncompressed && h.endsAfter(length) {
		return ring
	}
	return worst
}

func (h *brotliHeader) windowBits() int {
	if h.read(1) == 0 {
		return 16
	}
	if n := h.read(3); n != 0 {
		return 17 + n
	}
	if n := h.read(3); n != 0 {
		return 8 + n
	}
	return 17
}

// trees returns the cost of a meta-block's trees. A count above one is followed
// by Huffman codes, so the counts after it are taken to be the largest.
func (h *brotliHeader) trees() int64 {
	literalTypes := h.count()
	if literalTypes > 1 {
		return treesCost(brotliMaxTrees, brotliMaxTrees, brotliMaxTrees)
	}
	commands := h.count()
	if commands > 1 || h.count() > 1 {
		return treesCost(brotliMaxTrees, commands, brotliMaxTrees)
	}
	h.read(2 + 4 + 2) // NPOSTFIX, NDIRECT and the context mode
	literals := h.count()
	if literals > 1 {
		return treesCost(literals, commands, brotliMaxTrees)
	}
	return treesCost(literals, commands, h.count())
}

func treesCost(literals, commands, distances int) int64 {
	cost := int64(literals*literalTreeCost + commands*commandTreeCost + distances*distanceTreeCost)
	return cost + cost/8 // The allocator rounds up.
}

// endsAfter reports whether an empty last meta-block has arrived behind length uncompressed bytes.
func (h *brotliHeader) endsAfter(length int) bool {
	const lastAndEmpty = 0b11
	arrived, _ := h.in.Peek(h.in.Buffered())
	next := (h.offset+7)/8 + length
	return next < len(arrived) && arrived[next] == lastAndEmpty
}

// count reads a number of block types or of trees.
func (h *brotliHeader) count() int {
	if h.read(1) == 0 {
		return 1
	}
	n := h.read(3)
	return 1 + 1<<n + h.read(n)
}

// read returns the next n bits, or zero after an error.
func (h *brotliHeader) read(n int) (value int) {
	if h.err != nil {
		return 0
	}
	data, err := h.in.Peek((h.offset + n + 7) / 8)
	if err != nil {
		h.err = err
		return 0
	}
	for i := range n {
		value |= int(data[h.offset/8]>>(h.offset%8)&1) << i
		h.offset++
	}
	return value
}
