package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"

	"postern/gateway/internal/netconn"
)

// A digest is the SHA-256 of a body. In bulk, it is computed beside the copy.
type digest struct {
	hash hash.Hash
	// full is nil unless the digest is in bulk. done follows its close.
	full    chan *netconn.Bulk
	done    chan struct{}
	filling *netconn.Bulk
	filled  int
}

// startBulk must come before the first write, and sum must follow.
func (d *digest) startBulk() {
	d.hash, d.full, d.done, d.filling = sha256.New(), make(chan *netconn.Bulk, 2), make(chan struct{}), netconn.NewBulk()
	go func() {
		defer close(d.done)
		for bulk := range d.full {
			d.hash.Write(bulk[:])
			bulk.Release()
		}
	}()
}

func (d *digest) write(p []byte) {
	if d.hash == nil {
		d.hash = sha256.New()
	}
	if d.filling == nil {
		d.hash.Write(p)
		return
	}
	for len(p) > 0 {
		n := copy(d.filling[d.filled:], p)
		if p, d.filled = p[n:], d.filled+n; d.filled == len(d.filling) {
			d.full <- d.filling
			d.filling, d.filled = netconn.NewBulk(), 0
		}
	}
}

func (d *digest) sum() string {
	if d.filling != nil {
		close(d.full)
		<-d.done
		d.hash.Write(d.filling[:d.filled])
		d.filling.Release()
		d.filling = nil
	}
	if d.hash == nil {
		return ""
	}
	return hex.EncodeToString(d.hash.Sum(nil))
}
