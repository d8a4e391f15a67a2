//go:build linux

package envd

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/server/e2b"
)

const (
	attributePrefix = "user.e2b."
	// maxAttributeName and maxAttributeList are the kernel's limits.
	maxAttributeName = 255
	maxAttributeList = 64 << 10
	// maxMetadata is the block in which ext4 keeps a file's attributes.
	maxMetadata = 4096
)

// metadata is a caller's own labels on a file. They are extended attributes, so they move with it.
type metadata map[string]string

func metadataOf(header http.Header) (metadata, error) {
	labels := metadata{}
	size := 0
	for name, values := range header {
		key, isLabel := strings.CutPrefix(name, e2b.MetadataHeader)
		if !isLabel {
			continue
		}
		value := values[0]
		if key == "" || len(attributePrefix+key) > maxAttributeName || !isPrintable(value) {
			return nil, &e2b.Error{Code: e2b.InvalidArgument, Message: fmt.Sprintf("the metadata %.64q needs a key of 1 to 246 bytes, and a value of printable ASCII", key)}
		}
		labels[strings.ToLower(key)] = value
		size += len(attributePrefix + key + value)
	}
	if size > maxMetadata {
		return nil, &e2b.Error{Code: e2b.InvalidArgument, Message: "the file's metadata is larger than 4 KiB"}
	}
	return labels, nil
}

func isPrintable(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}

// replace makes m all the metadata that the file at path has.
func (m metadata) replace(path string) error {
	var err error
	for _, key := range metadataKeys(path) {
		err = errors.Join(err, unix.Removexattr(path, attributePrefix+key))
	}
	for key, value := range m {
		err = errors.Join(err, unix.Setxattr(path, attributePrefix+key, []byte(value), 0))
	}
	if err != nil {
		return &os.PathError{Op: "set the metadata of", Path: path, Err: err}
	}
	return nil
}

// readMetadata leaves out what it cannot read, and values that no upload could have set.
func readMetadata(path string) metadata {
	labels := metadata{}
	for _, key := range metadataKeys(path) {
		var value [maxMetadata]byte
		if n, err := unix.Getxattr(path, attributePrefix+key, value[:]); err == nil {
			labels[key] = string(value[:n])
		}
	}
	return labels
}

func metadataKeys(path string) (keys []string) {
	size, err := unix.Listxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	names := make([]byte, min(size, maxAttributeList))
	size, err = unix.Listxattr(path, names)
	if err != nil {
		return nil
	}
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		if key, ours := strings.CutPrefix(name, attributePrefix); ours {
			keys = append(keys, key)
		}
	}
	return keys
}
