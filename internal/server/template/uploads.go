//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"postern/internal/machine/image/oci"
	"postern/internal/stored"
)

const (
	maxUploadBytes = 8 << 30
	// maxUploads is how many of one key's are written at once. Others wait.
	maxUploads = 4
	uploadFile = "files"
)

var validHash = regexp.MustCompile(`^[0-9a-f]{8,128}$`)

func uploadKey(hash string) string { return "upload " + hash }

// HasUpload reports whether the files of that hash are here. The hash is the caller's own word, which is why keys share none.
func (c *Catalog) HasUpload(hash string) (bool, error) {
	if !validHash.MatchString(hash) {
		return false, Error{Invalid, "the hash of some files has 8 to 128 lower-case hex digits"}
	}
	_, found := c.cache.Find(uploadKey(hash))
	return found, nil
}

// Upload keeps a tar for later builds, unread.
func (c *Catalog) Upload(ctx context.Context, hash string, content io.Reader) error {
	select {
	case c.uploads <- struct{}{}:
		defer func() { <-c.uploads }()
	case <-ctx.Done():
		return ctx.Err()
	}
	room := max(min(c.cache.Room(), maxUploadBytes), 0)
	return c.cache.Put(uploadKey(hash), func(dir string) error {
		file, err := os.Create(filepath.Join(dir, uploadFile))
		if err != nil {
			return err
		}
		size, err := io.Copy(file, io.LimitReader(content, room+1))
		if size > room {
			err = Error{NoRoom, fmt.Sprintf("the files are larger than %d MiB: one copy takes up to %d GiB, within what --template-disk leaves", room>>20, maxUploadBytes>>30)}
		}
		return errors.Join(err, file.Close())
	})
}

// holdUpload links an upload into dir, so that the cache cannot drop it during a build.
func (c *Catalog) holdUpload(hash, dir string) (open func() (io.ReadCloser, error), err error) {
	if _, err := c.HasUpload(hash); err != nil {
		return nil, err
	}
	held := filepath.Join(dir, hash)
	if entry, found := c.cache.Find(uploadKey(hash)); found {
		_ = stored.Share(held, filepath.Join(entry, uploadFile)) // It may be held already.
	}
	if _, err := os.Stat(held); err != nil {
		return nil, errors.New("its files were not uploaded, or have left the cache: build it again")
	}
	return func() (io.ReadCloser, error) { return oci.OpenArchive(held) }, nil
}
