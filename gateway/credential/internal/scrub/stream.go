package scrub

import (
	"io"
)

const (
	// maxJoinedPiece limits a read that has to be copied behind a stream's tail.
	maxJoinedPiece = 4 << 10
	// maxKeptSpans limits the list that a stream keeps for its next piece.
	maxKeptSpans = 64
)

// A stream masks data that comes in pieces. It holds back only a suffix that
// may turn out to be the start of a secret. Its size does not depend on the data.
type stream struct {
	scrubber Scrubber
	tail     []byte // that suffix, as it came
	held     []byte // the end of tail that has not been returned, masked
	joined   []byte
	found    []span
	masked   bool // whether any secret was found
}

// limit returns the part of room that the next piece may fill.
func (s *stream) limit(room []byte) []byte {
	if len(s.tail) > 0 {
		return room[:min(len(room), maxJoinedPiece)]
	}
	return room
}

// push returns the bytes that are now settled. It may overwrite piece, and the
// result lasts until the next call.
func (s *stream) push(piece []byte) []byte {
	returned := len(s.tail) - len(s.held)
	data := piece
	if len(s.tail) > 0 {
		s.joined = append(append(s.joined[:0], s.tail...), piece...)
		data = s.joined
	}
	tailStart := len(data) - s.scrubber.unfinished(data)
	s.tail = append(s.tail[:0], data[tailStart:]...)
	found := s.scrubber.find(s.found[:0], data)
	if cap(found) <= maxKeptSpans {
		s.found = found
	}
	s.masked = s.masked || len(found) > 0
	mask(data, found)

	// A secret that reaches into the tail will not be found again, so what it
	// covers leaves now.
	settled := max(tailStart, returned)
	for _, f := range found {
		if f.start <= tailStart {
			settled = max(settled, f.end)
		}
	}
	s.held = append(s.held[:0], data[settled:]...)
	return data[returned:settled]
}

// pushLast is push for the end of a message, where nothing may be held back. If
// a secret does go on in the next piece, the rest of it is still masked.
func (s *stream) pushLast(piece []byte) []byte {
	out := s.push(piece)
	// The held bytes still lie behind those that are settled.
	out = out[:len(out)+len(s.held)]
	s.held = s.held[:0]
	return out
}

// read masks the next piece of src. After an error, what was held back is
// dropped: it may be most of a secret.
func (s *stream) read(src io.Reader, room []byte) ([]byte, error) {
	n, err := src.Read(s.limit(room))
	if isEOF(err) {
		return s.pushLast(room[:n]), err
	}
	return s.push(room[:n]), err
}

func (s *stream) reader(src io.Reader) io.Reader {
	return &pieceReader{next: func(room []byte) ([]byte, error) { return s.read(src, room) }}
}

// A pieceReader makes a reader of a function that produces one piece at a time.
type pieceReader struct {
	// next may use room, the caller's buffer, as long as a result that lies
	// there fits there.
	next    func(room []byte) ([]byte, error)
	pending []byte
	err     error
}

func (p *pieceReader) Read(room []byte) (int, error) {
	for len(p.pending) == 0 && p.err == nil && len(room) > 0 {
		p.pending, p.err = p.next(room)
	}
	n := copy(room, p.pending)
	p.pending = p.pending[n:]
	if len(p.pending) > 0 {
		return n, nil
	}
	p.pending = nil // It may lie in room, or in a message that is done.
	return n, p.err
}

func isEOF(err error) bool {
	return err == io.EOF //nolint:errorlint // Only io.EOF itself ends a stream.
}

func unexpected(err error) error {
	if isEOF(err) {
		return io.ErrUnexpectedEOF
	}
	return err
}
