package workspace

import (
	"fmt"
	"io"
	"strings"
)

// DefaultLimit is the size limit that a limit of 0 stands for.
const DefaultLimit = 2 << 30

const (
	maxEntries   = 1_000_000
	maxDepth     = 128
	maxPath      = 4095
	maxName      = 255
	maxAllPaths  = 128 << 20 // with maxEntries, this bounds the host's memory
	maxHeader    = 64 << 10
	maxDiscarded = 16 << 30 // content that is read past: excluded or refused
)

// treeSize holds a tree to the limits on its shape.
type treeSize struct{ entries, bytes int }

func (t *treeSize) add(name, target string) error {
	t.entries++
	t.bytes += len(name) + len(target)
	switch {
	case t.entries > maxEntries:
		return fmt.Errorf("more than %d files, folders and links", maxEntries)
	case t.bytes > maxAllPaths:
		return fmt.Errorf("more than %d MiB of paths", maxAllPaths>>20)
	case len(name) > maxPath || len(target) > maxPath:
		return fmt.Errorf("a path of more than %d bytes, at %.60q", maxPath, name)
	case strings.Count(name, "/") >= maxDepth:
		return fmt.Errorf("folders nested more than %d deep, at %.60q", maxDepth, name)
	}
	return nil
}

var errLongHeader = fmt.Errorf("a header of more than %d KiB", maxHeader>>10)

// budgetReader reads no more than it has been allowed, and notices the end of input,
// which archive/tar does not tell from the end of an archive.
type budgetReader struct {
	r       io.Reader
	allowed int64
	hitEnd  bool
}

func (m *budgetReader) Read(p []byte) (int, error) {
	if m.allowed <= 0 {
		return 0, errLongHeader
	}
	n, err := m.r.Read(p[:min(int64(len(p)), m.allowed)])
	m.allowed -= int64(n)
	m.hitEnd = m.hitEnd || err != nil && n < len(p)
	return n, err
}
