//go:build linux

package sandbox

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"postern/audit"
)

// A digestTree has the digest of each file and link at or below a path, by its name from there.
type digestTree map[string]string

// changesTo lists added files last, so that many of them push no other change off the list.
func (before digestTree) changesTo(now digestTree) (changes []audit.File) {
	for _, name := range slices.Sorted(maps.Keys(before)) {
		switch now[name] {
		case before[name]:
		case "":
			changes = append(changes, audit.File{Path: name, Change: audit.Deleted})
		default:
			changes = append(changes, audit.File{Path: name, Change: audit.Changed})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if before[name] == "" {
			changes = append(changes, audit.File{Path: name, Change: audit.Added})
		}
	}
	return changes
}

var errTreeTooLarge = fmt.Errorf("it has more than %d files and folders, %d MiB, or a name of more than %d bytes", maxProtectedFiles, maxProtectedBytes>>20, maxProtectedName)

// digestTar hashes on the host, and keeps no content. With an error, it returns what it had read.
func digestTar(packed io.Reader) (digestTree, error) {
	tree := digestTree{}
	stream := &io.LimitedReader{R: packed, N: 2 * maxProtectedBytes}
	archive := tar.NewReader(stream)
	// A sparse file is larger than its bytes in the stream.
	left := int64(maxProtectedBytes)
	for entries := 0; ; entries++ {
		header, err := archive.Next()
		switch {
		case stream.N == 0:
			return tree, errTreeTooLarge
		case errors.Is(err, io.EOF):
			return tree, nil
		case err != nil:
			return tree, err
		case entries == maxProtectedFiles || len(header.Name) > maxProtectedName || header.Size > left:
			return tree, errTreeTooLarge
		case header.Typeflag == tar.TypeDir:
			continue
		}
		hash := sha256.New()
		fmt.Fprintf(hash, "%c %o %q\n", header.Typeflag, header.Mode, header.Linkname)
		size, err := io.Copy(hash, archive)
		if err != nil {
			return tree, err
		}
		left -= size
		// A stored State is JSON, which would not keep other bytes. The clone frees the header.
		name := strings.Clone(path.Clean(header.Name))
		if !utf8.ValidString(name) {
			name = strconv.Quote(name)
		}
		tree[name] = hex.EncodeToString(hash.Sum(nil))
	}
}
