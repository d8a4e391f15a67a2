package registry

import (
	"bufio"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
)

var algorithms = map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// A verifier holds back the end of a download until its hash is known to be
// right, so that no client ever has the whole of a wrong one.
type verifier struct {
	io.Closer
	source  *bufio.Reader
	allowed []string
	running map[string]hash.Hash
	differs func() error
	err     error
}

func newVerifier(body io.ReadCloser, allowed []string, differs func() error) *verifier {
	v := &verifier{Closer: body, source: bufio.NewReader(body), allowed: allowed, running: map[string]hash.Hash{}, differs: differs}
	for _, entry := range allowed {
		if name, _, _ := strings.Cut(entry, ":"); algorithms[name] != nil {
			v.running[name] = algorithms[name]()
		}
	}
	return v
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err := v.source.Read(p)
	for _, running := range v.running {
		running.Write(p[:n])
	}
	if err == nil {
		_, err = v.source.Peek(1)
	}
	if errors.Is(err, io.EOF) && !v.matches() {
		err = v.differs()
	}
	v.err = err
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return n, err
}

func (v *verifier) matches() bool {
	for name, running := range v.running {
		if slices.Contains(v.allowed, fmt.Sprintf("%s:%x", name, running.Sum(nil))) {
			return true
		}
	}
	return false
}
