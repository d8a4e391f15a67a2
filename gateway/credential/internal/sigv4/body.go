package sigv4

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

// MaxBuffered limits a body that has to be read before it can be signed.
const MaxBuffered = 32 << 20

var errTooLarge = fmt.Errorf("a body over %d MiB is signed only if the client sends %s: upload it through S3", MaxBuffered>>20, payloadHeader)

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// A body of unknown length is held in blocks, each twice the size of the last.
const (
	firstBlock   = 16 << 10
	largestBlock = 1 << 20
)

// hashBody reads the body of out into leased memory, and returns its digest.
func hashBody(ctx context.Context, out *http.Request, identityOnly bool) (string, error) {
	held := leased.NewBytes(ctx, memory.Body)
	var blocks net.Buffers
	hasBody := out.Body != nil && out.Body != http.NoBody
	if hasBody {
		var err error
		blocks, err = readBlocks(out.Body, out.ContentLength, held)
		if err != nil {
			held.Release()
			return "", fmt.Errorf("read the body to sign: %w", err)
		}
	}
	if identityOnly && (len(blocks) != 1 || !isCallerIdentity(blocks[0])) {
		held.Release()
		return "", errors.New("of sts only GetCallerIdentity is signed, unless `aws.services` lists sts")
	}
	sum := sha256.New()
	for _, block := range blocks {
		sum.Write(block)
	}
	if hasBody {
		out.Body = leased.NewBody(&blocks, out.Body, held.Release)
		out.GetBody = nil
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// readBlocks reads a body to its end. A length below 1 is unknown.
func readBlocks(body io.Reader, length int64, held *leased.Bytes) (blocks net.Buffers, err error) {
	limit := int64(MaxBuffered)
	size := int64(firstBlock)
	if length > 0 {
		limit = min(length, limit)
		size = limit + 1 // The last byte is room to meet the end in.
	}
	for total := int64(0); ; size = min(2*size, largestBlock) {
		if err := held.Take(size); err != nil {
			return nil, err
		}
		block, err := fill(body, make([]byte, size))
		blocks = append(blocks, block)
		total += int64(len(block))
		switch {
		case total > limit:
			return nil, errTooLarge
		case err == io.EOF: //nolint:errorlint // Only io.EOF itself ends a body.
			return blocks, nil
		case err != nil:
			return nil, err
		}
	}
}

// fill is [io.ReadFull], but tells the end of a body from one that broke off.
func fill(body io.Reader, block []byte) (filled []byte, err error) {
	size := 0
	for size < len(block) && err == nil {
		var n int
		n, err = body.Read(block[size:])
		size += n
	}
	return block[:size], err
}
