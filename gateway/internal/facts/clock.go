package facts

import (
	"fmt"
	"time"
)

// maxParsingTime is for all the facts of one body.
const maxParsingTime = 2 * time.Second

var errTooSlow = fmt.Errorf("%w: its body took longer than %s to parse", ErrTooLarge, maxParsingTime)

// A clock times the parsing, and not the waits for the guest or for memory. A nil clock never runs out.
type clock struct {
	deadline time.Time
	paid     time.Duration
}

func (c *clock) start() { *c = clock{deadline: time.Now().Add(maxParsingTime)} }

// unpaid returns the time that has passed on the clock since it last did, once that is a millisecond.
func (c *clock) unpaid() time.Duration {
	if c == nil {
		return 0
	}
	worked := (maxParsingTime - time.Until(c.deadline) - c.paid).Truncate(time.Millisecond)
	c.paid += worked
	return worked
}

// excuse leaves out the time since began.
func (c *clock) excuse(began time.Time) {
	if c != nil {
		c.deadline = c.deadline.Add(time.Since(began))
	}
}

func (c *clock) err() error {
	if c != nil && time.Until(c.deadline) < 0 {
		return errTooSlow
	}
	return nil
}
