package coding

import (
	"bufio"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
)

const (
	// flateCost covers the history, the Huffman tables and the input buffer.
	flateCost = 96 << 10
	// gzipExtraCost is the largest "extra" field of a gzip header.
	gzipExtraCost = 64 << 10
	gzipExtraFlag = 1 << 2
)

// Only gzip is pooled: it is the common coding, and its decoder has one small size.
var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

// A gzipDecoder goes from member to member itself, since gzip.Reader would keep
// the end of one back until the next begins.
type gzipDecoder struct {
	in            *bufio.Reader
	reserve       func(int64) error
	member        *gzip.Reader
	inMember      bool
	reservedExtra bool
}

func openGzip(in *bufio.Reader, reserve func(int64) error) (io.ReadCloser, error) {
	if err := reserve(flateCost); err != nil {
		return nil, err
	}
	return &gzipDecoder{in: in, reserve: reserve, member: gzipReaders.Get().(*gzip.Reader)}, nil
}

func (d *gzipDecoder) Read(p []byte) (int, error) {
	if !d.inMember {
		if err := d.startMember(); err != nil {
			return 0, err
		}
	}
	n, err := d.member.Read(p)
	if isEOF(err) {
		d.inMember = false
		return n, nil
	}
	return n, err
}

func (d *gzipDecoder) startMember() error {
	head, err := d.in.Peek(4)
	if len(head) == 0 {
		return err
	}
	if err != nil {
		return unexpected(err)
	}
	if head[3]&gzipExtraFlag != 0 && !d.reservedExtra {
		if err := d.reserve(gzipExtraCost); err != nil {
			return err
		}
		d.reservedExtra = true
	}
	if err := d.member.Reset(d.in); err != nil {
		return unexpected(err)
	}
	d.member.Multistream(false)
	d.inMember = true
	return nil
}

func (d *gzipDecoder) Close() error {
	// The pooled reader still points at in, which must not keep the body alive.
	d.in.Reset(nil)
	d.member.Header = gzip.Header{}
	gzipReaders.Put(d.member)
	return nil
}

// openDeflate also takes the stream without a zlib header that some servers send.
func openDeflate(in *bufio.Reader, reserve func(int64) error) (io.ReadCloser, error) {
	head, err := in.Peek(2)
	if err != nil {
		return nil, err
	}
	if err := reserve(flateCost); err != nil {
		return nil, err
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(in)
	}
	return flate.NewReader(in), nil
}
