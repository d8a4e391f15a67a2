package fleet

import (
	"errors"
	"io"
)

// KeepEOF is for a request's body that a proxy passes on. net/http's client reads once more after the last byte, and its server
// closes the body when the answer begins. If the answer comes first, that read would fail and cut the answer short.
func KeepEOF(body io.ReadCloser) io.ReadCloser {
	if body == nil {
		return nil
	}
	return &keptEOF{ReadCloser: body}
}

type keptEOF struct {
	io.ReadCloser
	hasEnded bool
}

func (b *keptEOF) Read(p []byte) (int, error) {
	if b.hasEnded {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p)
	b.hasEnded = errors.Is(err, io.EOF)
	return n, err
}
