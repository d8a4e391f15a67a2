//go:build linux

package parcel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"postern/internal/stored"
)

// A blockHead precedes each run of bytes. What no block covers is zero, so the holes of a disk cost nothing.
type blockHead struct{ Offset, Length int64 }

func writeBlocks(w io.Writer, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	return stored.EachBlock(file, func(offset int64, data []byte) error {
		if err := binary.Write(w, binary.BigEndian, blockHead{offset, int64(len(data))}); err != nil {
			return err
		}
		_, err := w.Write(data)
		return err
	})
}

func readBlocks(r io.Reader, target string, size int64) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	// A monitor reads it as another user, whatever the umask. Its folder keeps it private.
	return errors.Join(copyBlocks(file, r, size), file.Truncate(size), file.Chmod(0o644), file.Close())
}

// copyBlocks takes blocks only in order and within size, so no object makes it write more than that.
func copyBlocks(to io.WriterAt, r io.Reader, size int64) error {
	buffer := make([]byte, 128<<10)
	for end := int64(0); ; {
		var head blockHead
		if err := binary.Read(r, binary.BigEndian, &head); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if head.Offset < end || head.Offset > size || head.Length <= 0 || head.Length > size-head.Offset {
			return fmt.Errorf("it is damaged: it has %d bytes at %d, in a file of %d", head.Length, head.Offset, size)
		}
		copied, err := io.CopyBuffer(io.NewOffsetWriter(to, head.Offset), io.LimitReader(r, head.Length), buffer)
		if err != nil {
			return err
		} else if copied < head.Length {
			return io.ErrUnexpectedEOF
		}
		end = head.Offset + head.Length
	}
}
