package coding

import (
	"bufio"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is the most that RFC 9659 lets an HTTP sender use.
	maxZstdWindow = 8 << 20
	maxZstdBlock  = 128 << 10
	// zstdStateCost covers the decoder's state, its entropy tables and the input buffer.
	zstdStateCost = 80 << 10

	zstdBlockHeaderSize = 3
	zstdChecksumSize    = 4
	zstdRunLengthBlock  = 1
	// A frame's window descriptor follows the magic number and one byte of flags.
	zstdWindowOffset = 5
	// zstdOneBlockWindow is the descriptor of a window of maxZstdBlock.
	zstdOneBlockWindow = 7 << 3
)

// zstdCost is what a decoder holds for a window. Its history has room for two
// more blocks, and it has buffers for a block's input, literals and output.
func zstdCost(window int64) int64 {
	return zstdStateCost + window + 7*min(window, maxZstdBlock)
}

type zstdDecoder struct {
	decoder *zstd.Decoder
	frames  *zstdFrames
}

func openZstd(in *bufio.Reader, reserve func(int64) error) (io.ReadCloser, error) {
	frames := &zstdFrames{in: in, reserve: reserve}
	if err := frames.startFrame(); err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(frames, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	if err != nil {
		return nil, err
	}
	return zstdDecoder{decoder, frames}, nil
}

func (d zstdDecoder) Read(p []byte) (int, error) {
	n, err := d.decoder.Read(p)
	if err != nil && d.frames.err != nil && !isEOF(d.frames.err) {
		err = d.frames.err
	}
	return n, err
}

func (d zstdDecoder) Close() error {
	d.decoder.Close()
	return nil
}

// zstdFrames passes a stream (RFC 8878) to the decoder, and reserves for each
// frame before the decoder sees its header.
type zstdFrames struct {
	in          *bufio.Reader
	reserve     func(int64) error
	reserved    int64
	left        int64 // bytes before the next header of a frame or block
	inFrame     bool  // whether that header is a block's
	hasChecksum bool
	err         error
}

func (f *zstdFrames) Read(p []byte) (int, error) {
	switch {
	case f.err != nil || f.left > 0:
	case f.inFrame:
		f.err = f.startBlock()
	default:
		f.err = f.startFrame()
	}
	if f.err != nil {
		return 0, f.err
	}
	n, err := f.in.Read(p[:min(int64(len(p)), f.left)])
	f.left -= int64(n)
	f.err = unexpected(err)
	return n, f.err
}

func (f *zstdFrames) startFrame() error {
	if _, err := f.in.Peek(1); err != nil {
		return err
	}
	header, raw, err := f.peekFrameHeader()
	if err != nil {
		return err
	}
	f.left = int64(header.HeaderSize) + int64(header.SkippableSize)
	f.inFrame = !header.Skippable
	f.hasChecksum = header.HasCheckSum

	window := header.WindowSize
	if header.SingleSegment {
		window = max(header.FrameContentSize, zstd.MinWindowSize)
	}
	if window > maxZstdWindow {
		return zstd.ErrWindowSizeExceeded
	}
	if !header.SingleSegment && header.FirstBlock.Last && window > maxZstdBlock {
		// An encoder that streams names a large window even for one block, which
		// cannot use it. The checksum does not cover the header.
		raw[zstdWindowOffset] = zstdOneBlockWindow
		window = maxZstdBlock
	}
	if more := zstdCost(int64(window)) - f.reserved; more > 0 {
		if err := f.reserve(more); err != nil {
			return err
		}
		f.reserved += more
	}
	return nil
}

// peekFrameHeader waits for no byte past the header of the frame's first block.
// raw lies in the input buffer.
func (f *zstdFrames) peekFrameHeader() (header zstd.Header, raw []byte, err error) {
	for size := zstdWindowOffset + 1; ; size++ {
		raw, err = f.in.Peek(size)
		if err != nil {
			return header, nil, unexpected(err)
		}
		err = header.Decode(raw)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			continue
		}
		if err != nil || header.Skippable || size >= header.HeaderSize+zstdBlockHeaderSize {
			return header, raw, err
		}
	}
}

func (f *zstdFrames) startBlock() error {
	raw, err := f.in.Peek(zstdBlockHeaderSize)
	if err != nil {
		return unexpected(err)
	}
	header := int64(raw[0]) | int64(raw[1])<<8 | int64(raw[2])<<16
	size := header >> 3
	if header>>1&3 == zstdRunLengthBlock {
		size = 1
	}
	f.left = zstdBlockHeaderSize + size
	f.inFrame = header&1 == 0
	if !f.inFrame && f.hasChecksum {
		f.left += zstdChecksumSize
	}
	return nil
}
