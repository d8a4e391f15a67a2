package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate sets blocks aside for n bytes at offset, and leaves the file's size as it is.
func Allocate(file *os.File, offset, n int64) error {
	for {
		err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, n)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
