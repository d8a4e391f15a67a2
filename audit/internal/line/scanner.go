package line

import (
	"bytes"
	"errors"
	"io"
)

// ErrTooLong is the error for a line over the limit. The next call skips it.
var ErrTooLong = errors.New("line is too long")

const scanBuffer = 32 << 10

// A Scanner reads whole lines from a file that may still grow.
type Scanner struct {
	file  io.ReaderAt
	limit int
	// Offset is where the next line starts.
	Offset int64
	// Torn is set at the end of the file if an unfinished line is left.
	Torn bool

	buffer   []byte
	unread   []byte
	skipping bool
}

// NewScanner starts at offset. The limit on a line includes its line feed.
func NewScanner(file io.ReaderAt, offset int64, limit int) *Scanner {
	return &Scanner{file: file, Offset: offset, limit: limit}
}

// Next returns a line without its line feed, valid until the next call. After
// [io.EOF] it can be called again for what was appended.
func (s *Scanner) Next() ([]byte, error) {
	for {
		end := bytes.IndexByte(s.unread, '\n')
		if end < 0 {
			if err := s.fill(); err != nil {
				return nil, err
			}
			continue
		}
		line := s.unread[:end:end]
		s.unread = s.unread[end+1:]
		s.Offset += int64(end) + 1
		if !s.skipping {
			return line, nil
		}
		s.skipping = false
	}
}

// fill reads until unread holds a line feed. It always starts again at Offset,
// because a writer takes back an unfinished line after a failed write.
func (s *Scanner) fill() error {
	s.unread = nil
	for size := min(scanBuffer, s.limit); ; size = min(4*size, s.limit) {
		if len(s.buffer) != size {
			s.buffer = make([]byte, size)
		}
		n, err := s.file.ReadAt(s.buffer, s.Offset)
		if bytes.IndexByte(s.buffer[:n], '\n') >= 0 {
			s.unread = s.buffer[:n]
			return nil
		}
		if n < size {
			s.Torn = n > 0 || s.skipping
			return err
		}
		if size == s.limit {
			s.Offset += int64(n)
			if !s.skipping {
				s.skipping = true
				return ErrTooLong
			}
		}
	}
}
