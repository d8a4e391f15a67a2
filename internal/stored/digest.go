//go:build linux

package stored

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// blockSize is part of the format.
const blockSize = 64 << 10

var zeros [blockSize]byte

// A Digest identifies a file's content, wherever its holes are.
type Digest struct {
	Size int64 `json:"size"`
	// SHA256 covers each block that is not all zeros, after its offset as eight bytes in big-endian order.
	SHA256 string `json:"sha256"`
}

// EachBlock visits, in order, the blocks of a file that are not all zeros. It does not read holes.
func EachBlock(file *os.File, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		data, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		offset = data / blockSize * blockSize
		length, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Equal(buffer[:length], zeros[:length]) {
			continue
		}
		if err := visit(offset, buffer[:length]); err != nil {
			return err
		}
	}
}

func digestOf(path string) (Digest, error) {
	file, err := os.Open(path)
	if err != nil {
		return Digest{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Digest{}, err
	}
	hash := sha256.New()
	err = EachBlock(file, func(offset int64, data []byte) error {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
		hash.Write(data)
		return nil
	})
	return Digest{info.Size(), hex.EncodeToString(hash.Sum(nil))}, err
}
