//go:build linux

package stored

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"math"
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

// sums are what has been computed of one file. Each is "" until somebody needs it.
type sums struct {
	// Blocks is as in Digest, and Whole is the plain SHA-256 that an image lists.
	Blocks string `json:"blocks,omitempty"`
	Whole  string `json:"whole,omitempty"`
}

func (s *sums) addBlocks(file *os.File) error {
	if s.Blocks != "" {
		return nil
	}
	hash := sha256.New()
	err := EachBlock(file, func(offset int64, data []byte) error {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(offset)))
		hash.Write(data)
		return nil
	})
	if err == nil {
		s.Blocks = hex.EncodeToString(hash.Sum(nil))
	}
	return err
}

func (s *sums) addWhole(file *os.File) error {
	if s.Whole != "" {
		return nil
	}
	hash := sha256.New()
	_, err := io.Copy(hash, io.NewSectionReader(file, 0, math.MaxInt64))
	if err == nil {
		s.Whole = hex.EncodeToString(hash.Sum(nil))
	}
	return err
}

// sumsOf reads the file only if its note lacks what add computes.
func sumsOf(path string, add func(*sums, *os.File) error) (size int64, found sums, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, sums{}, err
	}
	defer file.Close()
	err = updateNote(file, func(id identity, noted *sums) error {
		err := add(noted, file)
		size, found = id.Size, *noted
		return err
	})
	return size, found, err
}

func digestOf(path string) (Digest, error) {
	size, found, err := sumsOf(path, (*sums).addBlocks)
	return Digest{size, found.Blocks}, err
}

// SHA256 returns in hex the plain digest of a file, as sha256sum does. It reads a file only if that has changed.
func SHA256(path string) (string, error) {
	_, found, err := sumsOf(path, (*sums).addWhole)
	return found.Whole, err
}

// AreEqual reports whether two files can be read, and have the same content.
func AreEqual(one, other string) bool {
	a, err := digestOf(one)
	if err != nil {
		return false
	}
	b, err := digestOf(other)
	return err == nil && a == b
}

// Known is the content that a file had when it was last checked.
type Known struct {
	size int64
	sums sums
}

// Recall reads none of the file. It knows nothing of one that is small, or was not checked since it last changed.
func Recall(path string) Known {
	size, found, _ := sumsOf(path, func(*sums, *os.File) error { return nil }) // Then nothing is known.
	return Known{size, found}
}

// Check returns ErrDamaged if the file has another content. If nothing is known, any passes.
func (k Known) Check(path string) error {
	if k.sums == (sums{}) {
		return nil
	}
	add := (*sums).addBlocks
	if k.sums.Blocks == "" {
		add = (*sums).addWhole
	}
	size, found, err := sumsOf(path, add)
	if err != nil {
		return err
	}
	isSame := found.Blocks == k.sums.Blocks
	if k.sums.Blocks == "" {
		isSame = found.Whole == k.sums.Whole
	}
	if !isSame || size != k.size {
		return ErrDamaged
	}
	return nil
}
