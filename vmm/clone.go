//go:build linux

package vmm

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Clone makes the file at target a copy of source. On a file system with
// reflinks, such as btrfs and XFS, they share their blocks. Elsewhere the copy is sparse.
func Clone(target, source string) error {
	return copyFile(target, source, func(to, from *os.File) error {
		if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
			return nil
		}
		return copySparse(to, from)
	})
}

func copyFile(target, source string, fill func(to, from *os.File) error) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	// A monitor reads it as another user, whatever the umask. Its folder keeps it private.
	return errors.Join(fill(to, from), to.Chmod(0o644), to.Close())
}

// copySparse skips holes, and blocks that hold only zeros.
func copySparse(to, from *os.File) error {
	const blockSize = 64 << 10
	info, err := from.Stat()
	if err != nil {
		return err
	}
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	for offset := int64(0); offset < info.Size(); offset += blockSize {
		offset, err = from.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		n, err := from.ReadAt(block, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if !bytes.Equal(block[:n], zeros[:n]) {
			if _, err := to.WriteAt(block[:n], offset); err != nil {
				return err
			}
		}
	}
	return to.Truncate(info.Size())
}
