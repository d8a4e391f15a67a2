package registry

import (
	"crypto/sha256"
	"sync"
	"time"
)

// datesPerGeneration keeps the latest 100,000 dates or more, in under 5 MiB.
const datesPerGeneration = 100_000

// dates remembers when releases were published. It is safe for concurrent use.
type dates struct {
	mu sync.Mutex
	// Each maps the start of a salted digest to milliseconds since 1970.
	newer, older map[uint64]int64
}

func dateKey(p listedPackage, release string) uint64 {
	r := p.registry
	return digest(sha256.Sum256([]byte(salt + r.protocol.Name + r.origin() + r.base.Path + "\x00" + p.name + "\x00" + release))).short()
}

// add keeps the later of two dates, since two files of one name could otherwise share the older one's.
func (d *dates) add(p listedPackage, release string, published time.Time) {
	at := dateKey(p, release)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.newer == nil || len(d.newer) == datesPerGeneration {
		d.older = d.newer
		d.newer = map[uint64]int64{}
	}
	d.newer[at] = max(published.UnixMilli(), d.newer[at], d.older[at])
}

// get returns zero if the date is not known.
func (d *dates) get(p listedPackage, release string) time.Time {
	at := dateKey(p, release)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, generation := range []map[uint64]int64{d.newer, d.older} {
		if published, ok := generation[at]; ok {
			return time.UnixMilli(published).UTC()
		}
	}
	return time.Time{}
}
