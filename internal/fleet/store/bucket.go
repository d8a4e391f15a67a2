// Package store reaches the object store of a fleet, which is S3 or a folder.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"strings"
	"time"
)

// maxRead bounds an object that is read into memory.
const maxRead = 64 << 20

// ErrChanged says that another writer came first.
var ErrChanged = errors.New("the object has changed in the store")

// ErrTooLarge is wrapped by Read.
var ErrTooLarge = fmt.Errorf("larger than %d MiB", maxRead>>20)

// An Object is what a listing says of one.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
	// Version changes whenever the content does.
	Version string
}

// A Bucket holds objects, whose names are paths with slashes. No part of a name starts with a dot. A reader sees the whole of
// one write, or none of it. The error for an object that is not there is [fs.ErrNotExist], and a store that is out of reach never gives that.
type Bucket interface {
	// Put writes an object, whether or not it exists. If ctx ends, content may still be read after it has returned.
	Put(ctx context.Context, name string, content io.Reader) error
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// Read returns an object of up to 64 MiB.
	Read(ctx context.Context, name string) (content []byte, version string, err error)
	// Swap writes an object only if it still has that version, or for "" does not exist. Otherwise the error is [ErrChanged].
	// After any other error, the write may or may not have happened.
	Swap(ctx context.Context, name string, content []byte, version string) (newVersion string, err error)
	Stat(ctx context.Context, name string) (Object, error)
	// List returns, in order, all objects below a folder whose names sort after the name after. A folder ends in a slash.
	List(ctx context.Context, folder, after string) ([]Object, error)
	// Folders returns the folders directly in one, each as a whole path that ends in a slash.
	Folders(ctx context.Context, folder string) ([]string, error)
	// Delete passes over an object that is not there.
	Delete(ctx context.Context, name string) error
}

// IsURL tells the address of a store from the path of a folder.
func IsURL(address string) bool { return strings.Contains(address, "://") }

// FolderOf returns the path of a file:// store, or "" for any other.
func FolderOf(bucket Bucket) string {
	path, _ := bucket.(folder)
	return string(path)
}

// Open checks an address, and sends nothing yet.
func Open(address string) (Bucket, error) {
	const forms = "write s3://BUCKET[/PREFIX][?endpoint=URL&region=REGION] or file:///PATH"
	parsed, err := url.Parse(address)
	switch {
	case err != nil:
		return nil, errors.New("the store's address is no URL: " + forms)
	case parsed.User != nil:
		return nil, errors.New("the store's address holds a user or a password: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
	case parsed.Scheme == "s3" && parsed.Host != "":
		return openS3(parsed)
	case parsed.Scheme == "file" && parsed.Host == "" && parsed.RawQuery == "" && strings.HasPrefix(parsed.Path, "/"):
		return folder(parsed.Path), nil
	default:
		return nil, fmt.Errorf("%.100q is not a store's address: %s", address, forms)
	}
}

func checkName(name string) error {
	if !fs.ValidPath(name) || strings.Contains("/"+name, "/.") {
		return fmt.Errorf("%.100q cannot name an object", name)
	}
	return nil
}

func readAll(name string, content io.Reader) ([]byte, error) {
	all, err := io.ReadAll(io.LimitReader(content, maxRead+1))
	if len(all) > maxRead {
		return nil, fmt.Errorf("%s is %w", name, ErrTooLarge)
	}
	return all, err
}
