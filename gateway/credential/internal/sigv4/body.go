package sigv4

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
)

// MaxBuffered limits a body that has to be read before it can be signed.
const MaxBuffered = 32 << 20

var errTooLarge = fmt.Errorf("a body over %d MiB is signed only if the client sends %s: upload it through S3", MaxBuffered>>20, payloadHeader)

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// hashBody reads the body of out into memory, and returns its digest.
func (s *Signer) hashBody(ctx context.Context, out *http.Request, identityOnly bool) (string, error) {
	var data bytes.Buffer
	if out.Body != nil && out.Body != http.NoBody {
		limit := int64(MaxBuffered)
		if 0 < out.ContentLength && out.ContentLength < limit {
			limit = out.ContentLength
		}
		if err := s.buffers.Acquire(ctx, limit); err != nil {
			return "", err
		}
		release := sync.OnceFunc(func() { s.buffers.Release(limit) })
		data.Grow(int(min(max(out.ContentLength, 0), limit)) + bytes.MinRead)
		size, err := data.ReadFrom(io.LimitReader(out.Body, limit+1))
		if err == nil && size > limit {
			err = errTooLarge
		}
		if err != nil {
			release()
			return "", fmt.Errorf("read the body to sign: %w", err)
		}
		// A request that is never sent is never closed either.
		stop := context.AfterFunc(ctx, release)
		out.Body, out.GetBody = &buffered{bytes.NewReader(data.Bytes()), out.Body, func() { stop(); release() }}, nil
	}
	if identityOnly && !isCallerIdentity(data.Bytes()) {
		return "", errors.New("of sts only GetCallerIdentity is signed, unless `aws.services` lists sts")
	}
	return digest(data.Bytes()), nil
}

type buffered struct {
	io.Reader
	original io.Closer
	release  func()
}

func (b *buffered) Close() error {
	b.release()
	return b.original.Close()
}
