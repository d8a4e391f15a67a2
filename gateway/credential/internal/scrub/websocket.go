package scrub

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// Bits of a WebSocket frame's first two bytes (RFC 6455, section 5.2).
const (
	wsFinal      = 0x80
	wsReserved   = 0x70
	wsControl    = 0x08
	wsOpcode     = 0x0f
	wsMasked     = 0x80
	wsMaxControl = 125
)

// maxFramePiece limits the copy of a payload that goes out behind a new header.
const maxFramePiece = 8 << 10

var errFrameOrder = errors.New("the origin's WebSocket fragments are out of order")

// frames masks the frames that a WebSocket server sends. A message in one frame
// keeps that frame. One in fragments is cut anew, as an intermediary may, since
// bytes that are held back must move to a later fragment.
type frames struct {
	in     *bufio.Reader
	stream stream
	out    []byte

	left       int64 // of the current frame's payload
	final      bool  // the last data frame ends its message
	fragmented bool  // the current message came in fragments
	opcode     byte  // for the next fragment that goes out
}

func newFrames(src io.Reader, s Scrubber) *frames {
	return &frames{in: bufio.NewReader(src), stream: stream{scrubber: s}, final: true}
}

func (f *frames) next(room []byte) ([]byte, error) {
	f.out = f.out[:0]
	if f.left == 0 {
		first, size, err := f.readHeader()
		if err != nil {
			return nil, err
		}
		if first&wsControl != 0 {
			return f.control(first, size)
		}
		if err := f.startData(first, size); err != nil {
			return nil, err
		}
	}
	if !f.fragmented && len(f.out) == 0 {
		return f.payload(room)
	}
	payload, err := f.payload(room[:min(len(room), maxFramePiece)])
	ends := f.final && f.left == 0
	if f.fragmented && (ends || len(payload) > 0) {
		if ends {
			f.opcode |= wsFinal
		}
		f.out = appendFrameHeader(f.out, f.opcode, int64(len(payload)))
		f.opcode = 0
	}
	f.out = append(f.out, payload...)
	return f.out, err
}

func (f *frames) startData(first byte, size int64) error {
	opcode := first & wsOpcode
	startsMessage := opcode != 0
	if startsMessage != f.final {
		return errFrameOrder
	}
	f.left = size
	f.final = first&wsFinal != 0
	if startsMessage {
		f.opcode = opcode
		f.fragmented = !f.final
	}
	if !f.fragmented {
		f.out = appendFrameHeader(f.out, first, size)
	}
	return nil
}

// payload reads on in the current frame, and returns the bytes that are settled.
func (f *frames) payload(room []byte) ([]byte, error) {
	var n int
	var err error
	if f.left > 0 {
		n, err = f.in.Read(f.stream.limit(room[:min(int64(len(room)), f.left)]))
	}
	f.left -= int64(n)
	if f.left > 0 {
		return f.stream.push(room[:n]), unexpected(err)
	}
	if isEOF(err) {
		err = nil // The next header meets it again.
	}
	if f.final {
		return f.stream.pushLast(room[:n]), err
	}
	return f.stream.push(room[:n]), err
}

func (f *frames) readHeader() (first byte, size int64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(f.in, head[:]); err != nil {
		return 0, 0, err
	}
	if head[0]&wsReserved != 0 || head[1]&wsMasked != 0 {
		return 0, 0, errors.New("a WebSocket frame is compressed or masked, " + cannotScrub)
	}
	var long [8]byte
	switch head[1] {
	case 126:
		_, err = io.ReadFull(f.in, long[6:])
	case 127:
		_, err = io.ReadFull(f.in, long[:])
	default:
		long[7] = head[1]
	}
	size = int64(binary.BigEndian.Uint64(long[:]))
	if size < 0 || head[0]&wsControl != 0 && size > wsMaxControl {
		return 0, 0, errors.New("a WebSocket frame has an invalid length")
	}
	return head[0], size, unexpected(err)
}

func (f *frames) control(first byte, size int64) ([]byte, error) {
	// Each is masked by itself, so fragments of one could spell a secret.
	if first&wsFinal == 0 {
		return nil, errors.New("a WebSocket control frame is fragmented, " + cannotScrub)
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(f.in, payload); err != nil {
		return nil, unexpected(err)
	}
	f.stream.scrubber.maskAll(payload)
	return append(appendFrameHeader(f.out, first, size), payload...), nil
}

func appendFrameHeader(out []byte, first byte, size int64) []byte {
	switch {
	case size < 126:
		return append(out, first, byte(size))
	case size <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(out, first, 126), uint16(size))
	}
	return binary.BigEndian.AppendUint64(append(out, first, 127), uint64(size))
}
