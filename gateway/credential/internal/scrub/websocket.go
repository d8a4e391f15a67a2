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

// frames masks the frames that a WebSocket server sends. A message in one frame
// keeps that frame. One in fragments is cut anew, as an intermediary may, since
// bytes that are held back must move to a later fragment.
type frames struct {
	in     *bufio.Reader
	stream stream
	out    []byte

	left       int64 // of the current frame's payload
	final      bool  // the current frame ends its message
	fragmented bool  // the current message came in fragments
	opcode     byte  // for the next fragment that goes out
}

func (s Scrubber) websocket(src io.Reader) io.Reader {
	f := &frames{in: bufio.NewReader(src), stream: stream{scrubber: s}}
	return &pieceReader{next: f.next}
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
		f.left, f.final = size, first&wsFinal != 0
		if opcode := first & wsOpcode; opcode != 0 {
			f.opcode, f.fragmented = opcode, !f.final
		}
		if !f.fragmented {
			f.out = appendFrameHeader(f.out, first, size)
		}
	}
	payload, err := f.stream.piece(f.in, room, &f.left, f.final)
	if ends := f.final && f.left == 0; f.fragmented && (ends || len(payload) > 0) {
		if ends {
			f.opcode |= wsFinal
		}
		f.out = appendFrameHeader(f.out, f.opcode, int64(len(payload)))
		f.opcode = 0
	}
	f.out = append(f.out, payload...)
	return f.out, err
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
	payload := make([]byte, size)
	if _, err := io.ReadFull(f.in, payload); err != nil {
		return nil, unexpected(err)
	}
	f.stream.scrubber.bytes(payload)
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
