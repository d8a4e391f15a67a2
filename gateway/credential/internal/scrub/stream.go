package scrub

import (
	"io"
	"slices"
)

// A stream masks data that comes in pieces. It holds back only a suffix that
// may turn out to be the start of a secret.
type stream struct {
	scrubber Scrubber
	tail     []byte // that suffix, as it came
	held     []byte // the end of tail that has not been returned, masked
	joined   []byte
	found    []span
	masked   bool // whether any secret was found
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
	s.found = s.scrubber.find(s.found[:0], data)
	s.masked = s.masked || len(s.found) > 0
	mask(data, s.found)

	// A secret that reaches into the tail will not be found again, so what it
	// covers leaves now.
	settled := max(tailStart, returned)
	for _, f := range s.found {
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
	if len(s.held) > 0 {
		out = append(slices.Clip(out), s.held...)
		s.held = s.held[:0]
	}
	return out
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
	if p.pending = p.pending[n:]; len(p.pending) > 0 {
		return n, nil
	}
	return n, p.err
}

// reader masks src. After an error, what was held back is dropped: it may be
// most of a secret.
func (s *stream) reader(src io.Reader) io.Reader {
	return &pieceReader{next: func(room []byte) ([]byte, error) {
		n, err := src.Read(room)
		if err == io.EOF {
			return s.pushLast(room[:n]), err
		}
		return s.push(room[:n]), err
	}}
}

// piece reads up to *left bytes of a message, and returns those that are
// settled. If last is set, the message ends when nothing is left.
func (s *stream) piece(src io.Reader, room []byte, left *int64, last bool) ([]byte, error) {
	var n int
	var err error
	if *left > 0 {
		n, err = src.Read(room[:min(int64(len(room)), *left)])
	}
	if *left -= int64(n); *left > 0 {
		return s.push(room[:n]), unexpected(err)
	}
	if err == io.EOF {
		err = nil // The next header meets it again.
	}
	if last {
		return s.pushLast(room[:n]), err
	}
	return s.push(room[:n]), err
}

func unexpected(err error) error {
	if err == io.EOF { //nolint:errorlint // Only io.EOF itself ends a stream.
		return io.ErrUnexpectedEOF
	}
	return err
}
