package workspace

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"
)

var errChanged = errors.New("it changed after it was checked")

// Open returns what Pack writes.
func (s *Snapshot) Open() io.ReadCloser { return piped(s.Pack) }

func piped(pack func(io.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(pack(writer)) }()
	return reader
}

// Pack writes the snapshot as a tar stream with relative names and no owners.
// If a file has changed since Scan, it fails before writing any of the new bytes.
func (s *Snapshot) Pack(w io.Writer) error {
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	buffered := bufio.NewWriterSize(w, 256<<10)
	archive := tar.NewWriter(buffered)
	for _, name := range s.order {
		e := s.entries[name]
		header := &tar.Header{Name: name, Mode: int64(e.mode), ModTime: e.modified.Truncate(time.Second)}
		if name == s.single {
			header.Name = "."
		}
		switch e.kind {
		case kindDir:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case kindLink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.target
		default:
			header.Typeflag, header.Size = tar.TypeReg, e.size
		}
		err := archive.WriteHeader(header)
		if err == nil && e.size > 0 {
			err = e.copyChecked(archive, root, name)
		}
		if errors.Is(err, errChanged) {
			return fmt.Errorf("cannot copy %q into the guest, as %w: try again%s", name, err, s.role.orExclude())
		} else if err != nil {
			return fmt.Errorf("cannot copy %q into the guest: %w", name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// copyChecked writes each chunk only once it has proved to be what Scan saw.
func (e *entry) copyChecked(w io.Writer, root *os.Root, name string) error {
	if e.made != "" {
		_, err := io.WriteString(w, e.made)
		return err
	}
	file, err := e.open(root, name)
	if err != nil {
		return fmt.Errorf("%w (%w)", errChanged, cause(err))
	}
	defer file.Close()
	buffer := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(buffer)
	hash, left := sha256.New(), e.size
	for _, want := range e.prefixes {
		chunk := buffer[:min(left, chunkSize)]
		if _, err := io.ReadFull(file, chunk); err != nil {
			return fmt.Errorf("%w (%w)", errChanged, cause(err))
		}
		hash.Write(chunk)
		if digest(hash.Sum(nil)) != want {
			return errChanged
		}
		if _, err := w.Write(chunk); err != nil {
			return err
		}
		left -= int64(len(chunk))
	}
	return nil
}

func (e *entry) open(root *os.Root, name string) (*os.File, error) {
	if e.source == "" {
		return openRegular(root, name)
	}
	outside, err := os.OpenRoot(path.Dir(e.source))
	if err != nil {
		return nil, err
	}
	defer outside.Close()
	return openRegular(outside, path.Base(e.source))
}
