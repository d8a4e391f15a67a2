package relay

import "postern/gateway/internal/memory"

// captureCost is what a captured byte costs, with the copies that masking makes.
const captureCost = 4

// A capture keeps the start of a body, while its sandbox has room to spare.
type capture struct {
	lease *memory.Lease
	limit int

	kept               []byte
	truncated, yielded bool
}

func (c *capture) add(p []byte) {
	room := c.limit - len(c.kept)
	c.truncated = c.truncated || len(p) > room
	p = p[:min(len(p), room)]
	if !c.yielded && c.lease.TryTake(memory.Optional, captureCost*int64(len(p))) {
		c.kept = append(c.kept, p...)
		return
	}
	c.lease.Give(memory.Optional, captureCost*int64(len(c.kept)))
	c.kept = nil
	c.yielded = true
}
