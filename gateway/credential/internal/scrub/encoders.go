package scrub

import (
	"encoding/binary"
	"hash"
	"hash/adler32"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Each open stream has an encoder, and its output only goes to the guest. So
// the encoders are the smallest that there are, not the best.
const (
	encoderWindowBits = 16
	// maxEncodedPiece is the most that an encoder is given between two flushes.
	maxEncodedPiece = 12 << 10
	// outputCost covers the buffer for what such a piece becomes.
	outputCost = 32 << 10
)

type encoder interface {
	io.WriteCloser
	Flush() error
}

// An encoding makes an encoder, which starts no goroutine.
type encoding struct {
	// cost is the most that the encoder holds.
	cost int64
	open func(io.Writer) (encoder, error)
}

var encodings = map[string]encoding{
	"gzip":    {0, newGzipEncoder},
	"x-gzip":  {0, newGzipEncoder},
	"deflate": {0, newZlibEncoder},
	"br":      {512 << 10, newBrotliEncoder},
	"zstd":    {1 << 20, newZstdEncoder},
}

func newGzipEncoder(w io.Writer) (encoder, error) {
	return gzip.NewWriterLevel(w, gzip.StatelessCompression)
}

func newBrotliEncoder(w io.Writer) (encoder, error) {
	return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 0, LGWin: encoderWindowBits}), nil
}

func newZstdEncoder(w io.Writer) (encoder, error) {
	return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithWindowSize(1<<encoderWindowBits), zstd.WithLowerEncoderMem(true), zstd.WithZeroFrames(true))
}

// A zlibEncoder keeps no window between writes, which the library's cannot do.
type zlibEncoder struct {
	out      io.Writer
	checksum hash.Hash32
}

func newZlibEncoder(w io.Writer) (encoder, error) {
	const header = "\x78\x01" // RFC 1950: deflate with a 32 KiB window, at the fastest level
	_, err := io.WriteString(w, header)
	return zlibEncoder{w, adler32.New()}, err
}

func (z zlibEncoder) Write(p []byte) (int, error) {
	z.checksum.Write(p)
	return len(p), flate.StatelessDeflate(z.out, p, false, nil)
}

// Flush has nothing to do, since each write is flushed.
func (zlibEncoder) Flush() error { return nil }

func (z zlibEncoder) Close() error {
	if err := flate.StatelessDeflate(z.out, nil, true, nil); err != nil {
		return err
	}
	return binary.Write(z.out, binary.BigEndian, z.checksum.Sum32())
}
