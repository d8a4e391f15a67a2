package secrets

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// decoderCost covers a decoder's history and tables, and a gzip header.
const decoderCost = 160 << 10

// An inflater unpacks one archive. Of a damaged one it keeps what came before the damage.
type inflater struct {
	*search
	out     []byte
	deflate io.ReadCloser
}

func (f *inflater) gzip(text []byte) int {
	source := bytes.NewReader(text)
	decoder, err := gzip.NewReader(source)
	if err != nil {
		return 0
	}
	decoder.Multistream(false)
	if !f.appendFrom(decoder) {
		return 0
	}
	return len(text) - source.Len()
}

// zipEntry leaves a stored file to the search of the text around it.
func (f *inflater) zipEntry(text []byte) int {
	const headerBytes, stored, deflated, encrypted = 30, 0, 8, 1
	if len(text) < headerBytes || text[5] != 0 || text[9] != 0 {
		return 0
	}
	start := headerBytes + int(binary.LittleEndian.Uint16(text[26:])) + int(binary.LittleEndian.Uint16(text[28:]))
	switch method := text[8]; {
	case text[6]&encrypted != 0, method != stored && method != deflated:
		return f.unknown(text)
	case method == stored, start > len(text):
		return 0
	}
	source := bytes.NewReader(text[start:])
	if !f.appendDeflated(source) {
		return 0
	}
	return len(text) - source.Len()
}

// percentEncoded decodes an archive exactly once, since [unescape] would take some of its bytes for more escapes.
func (f *inflater) percentEncoded(text []byte) int {
	if end := bytes.IndexAny(text, " \"\r\n"); end >= 0 {
		text = text[:end]
	}
	if !f.take(len(text)) {
		return 0
	}
	defer f.meter.Give(int64(len(text)))
	buffer := make([]byte, 0, len(text))
	// A plus is itself in a path, and a space in a form.
	f.appendFrom(bytes.NewReader(appendPercentDecoded(buffer, text, '+')))
	if bytes.IndexByte(text, '+') >= 0 {
		f.appendFrom(bytes.NewReader(appendPercentDecoded(buffer, text, ' ')))
	}
	return len(text)
}

func (f *inflater) unknown([]byte) int {
	f.kinds[Unreadable] = true
	return 0
}

// gitPack follows gitformat-pack(5).
func (f *inflater) gitPack(text []byte) int {
	const headerBytes = 12
	if len(text) < headerBytes {
		return 0
	}
	source := bytes.NewReader(text[headerBytes:])
	for range binary.BigEndian.Uint32(text[8:]) {
		if !f.appendGitObject(source) {
			return f.unknown(text)
		}
	}
	return len(text) - source.Len()
}

func (f *inflater) appendGitObject(source *bytes.Reader) bool {
	const offsetDelta, namedDelta, zlibHeader, zlibChecksum = 6, 7, 2, 4
	first, _ := source.ReadByte()
	if first >= 0x80 {
		skipNumber(source)
	}
	kind := first >> 4 & 7
	switch kind {
	case offsetDelta:
		skipNumber(source)
	case namedDelta:
		skipObjectName(source)
	}
	start := len(f.out)
	skip(source, zlibHeader)
	if !f.appendDeflated(source) {
		return false
	}
	skip(source, zlibChecksum)
	if kind == offsetDelta || kind == namedDelta {
		f.out = f.out[:start+keepInsertions(f.out[start:])]
	}
	// Each read leaves room for this.
	f.out = append(f.out, 0)
	return true
}

func skip(source *bytes.Reader, n int64) { _, _ = source.Seek(n, io.SeekCurrent) }

func skipNumber(source *bytes.Reader) {
	for c := byte(0x80); c >= 0x80; {
		c, _ = source.ReadByte()
	}
}

// skipObjectName tells SHA-1 from SHA-256 by where a zlib header follows.
func skipObjectName(source *bytes.Reader) {
	skip(source, 20)
	var header [2]byte
	n, _ := source.Read(header[:])
	skip(source, -int64(n))
	if header[0]&0x8f != 8 || binary.BigEndian.Uint16(header[:])%31 != 0 {
		skip(source, 12)
	}
}

// keepInsertions moves the text that a delta adds to its start, and returns its length.
// A line break stands for each part that it copies from its base.
func keepInsertions(delta []byte) (length int) {
	source := bytes.NewReader(delta)
	skipNumber(source)
	skipNumber(source)
	for source.Len() > 0 {
		instruction, _ := source.ReadByte()
		if instruction >= 0x80 {
			skip(source, int64(bits.OnesCount8(instruction)-1))
			delta[length] = '\n'
			length++
			continue
		}
		n, _ := source.Read(delta[length:min(len(delta), length+int(instruction))])
		length += n
	}
	return length
}

func (f *inflater) appendDeflated(source *bytes.Reader) bool {
	if f.deflate == nil {
		f.deflate = flate.NewReader(source)
	} else if f.deflate.(flate.Resetter).Reset(source, nil) != nil {
		return false
	}
	return f.appendFrom(f.deflate)
}

// appendFrom reports whether the decoder reached its end.
func (f *inflater) appendFrom(decoder io.Reader) bool {
	for f.makeRoom() {
		n, err := decoder.Read(f.out[len(f.out) : cap(f.out)-1])
		f.out = f.out[:len(f.out)+n]
		f.room -= int64(n)
		if f.room < 0 {
			f.fail(ErrTooLarge)
		}
		if err != nil {
			return errors.Is(err, io.EOF)
		}
	}
	return false
}

// makeRoom reports whether the search goes on, with two or more bytes free in out.
func (f *inflater) makeRoom() bool {
	if !f.goOn() || cap(f.out)-len(f.out) >= 2 {
		return f.err == nil
	}
	size := len(f.out) + 2 + int(min(int64(max(len(f.out), 4<<10)), f.room))
	if !f.take(size) {
		return false
	}
	f.meter.Give(int64(cap(f.out)))
	f.out = append(make([]byte, 0, size), f.out...)
	return true
}
