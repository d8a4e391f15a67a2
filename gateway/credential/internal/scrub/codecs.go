package scrub

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const (
	maxCodings = 3
	// maxZstdWindow is the most that RFC 9659 lets an HTTP sender use.
	maxZstdWindow = 8 << 20
	// The encoders' windows are small, since each open stream has one.
	encoderWindowBits = 17
)

type encoder interface {
	io.WriteCloser
	Flush() error
}

// A codec is one content coding. Its decoder returns what the sender flushed
// without waiting for more, and neither half starts a goroutine.
type codec struct {
	decoder func(*bufio.Reader) (io.Reader, error)
	encoder func(io.Writer) (encoder, error)
}

var knownCodecs = map[string]codec{
	"gzip":    {newGzipDecoder, newGzipEncoder},
	"x-gzip":  {newGzipDecoder, newGzipEncoder},
	"deflate": {newDeflateDecoder, func(w io.Writer) (encoder, error) { return zlib.NewWriterLevel(w, zlib.BestSpeed) }},
	"br": {
		func(r *bufio.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
		func(w io.Writer) (encoder, error) {
			return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 1, LGWin: encoderWindowBits}), nil
		},
	},
	"zstd": {
		func(r *bufio.Reader) (io.Reader, error) {
			return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		},
		func(w io.Writer) (encoder, error) {
			return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
				zstd.WithWindowSize(1<<encoderWindowBits), zstd.WithZeroFrames(true))
		},
	},
}

// parseCodings reads Content-Encoding values, and keeps their order.
func parseCodings(values []string) (codecs []codec, err error) {
	for name := range strings.SplitSeq(strings.ToLower(strings.Join(values, ",")), ",") {
		switch name = strings.TrimSpace(name); name {
		case "", "identity":
		case "none", "utf-8", "utf8", "binary", "aws-chunked":
			// Object stores repeat these from careless uploads. They hide nothing.
		default:
			c, ok := knownCodecs[name]
			if !ok {
				return nil, fmt.Errorf("the response has the unknown encoding %.40q, %s", name, cannotScrub)
			}
			codecs = append(codecs, c)
		}
	}
	if len(codecs) > maxCodings {
		return nil, fmt.Errorf("the response has more than %d encodings, %s", maxCodings, cannotScrub)
	}
	return codecs, nil
}

func newGzipEncoder(w io.Writer) (encoder, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) }

// newGzipDecoder goes from member to member itself: gzip.Reader would keep the
// end of one back until the next begins.
func newGzipDecoder(in *bufio.Reader) (io.Reader, error) {
	var member gzip.Reader
	between := true
	return &pieceReader{next: func(room []byte) ([]byte, error) {
		if between {
			if _, err := in.Peek(1); err != nil {
				return nil, err
			}
			if err := member.Reset(in); err != nil {
				return nil, unexpected(err)
			}
			member.Multistream(false)
		}
		n, err := member.Read(room)
		if between = err == io.EOF; between { //nolint:errorlint // Only io.EOF itself ends a stream.
			err = nil
		}
		return room[:n], err
	}}, nil
}

// newDeflateDecoder also takes the bare stream that some servers send.
func newDeflateDecoder(in *bufio.Reader) (io.Reader, error) {
	head, err := in.Peek(2)
	if err != nil {
		return nil, unexpected(err)
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(in)
	}
	return flate.NewReader(in), nil
}
