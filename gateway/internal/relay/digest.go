package relay

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"

	"postern/gateway/internal/netconn"
)

// digestBuffers is how many a digest in bulk holds at most.
const digestBuffers = 4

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
	d.hash = sha256.New()
	d.full = make(chan *netconn.Bulk, digestBuffers-2)
	d.done = make(chan struct{})
	d.filling = netconn.NewBulk()
	go func() {
		defer close(d.done)
		for bulk := range d.full {
			d.hash.Write(bulk[:])
			bulk.Release()
		}
	}()
}

func (d *digest) write(p []byte) {
	if len(p) == 0 {
		return
	}
	if d.hash == nil {
		d.hash = sha256.New()
	}
	if d.filling == nil {
		d.hash.Write(p)
		return
	}
	for len(p) > 0 {
		n := copy(d.filling[d.filled:], p)
		p = p[n:]
		d.filled += n
		if d.filled == len(d.filling) {
			d.full <- d.filling
			d.filling = netconn.NewBulk()
			d.filled = 0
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
