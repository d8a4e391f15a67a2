package facts

import (
	"cmp"
	"context"
	"time"
)

// stepsPerCheck spaces out the looks at a context.
const stepsPerCheck = 1 << 10

// A parser holds what all the readers of one request share: its deadline, and
// the account that pays for what they allocate.
type parser struct {
	ctx   context.Context
	work  *account
	steps int
	// err is the first limit that was met. What was read since then is
	// incomplete, so the request must be refused with it.
	err error
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// stopped pays for the time so far, and says why there is none left, or is nil.
func (p *parser) stopped() error {
	if worked := p.work.clock.unpaid(); worked > 0 {
		began := time.Now()
		p.work.lease.Pay(p.ctx, worked)
		p.work.clock.excuse(began)
	}
	return cmp.Or(context.Cause(p.ctx), p.work.clock.err())
}

// step counts a small piece of work, and reports whether to go on.
func (p *parser) step() bool {
	p.steps++
	if p.steps%stepsPerCheck == 0 {
		p.fail(p.stopped())
	}
	return p.err == nil
}

// reserve pays for n bytes that the facts keep, and reports whether they fit.
func (p *parser) reserve(n int) bool {
	if p.err == nil {
		p.err = p.work.reserve(p.ctx, n)
	}
	return p.err == nil
}

// text returns a copy of v, if it is a string.
func (p *parser) text(v value) (string, bool) {
	if v.kind() != '"' || !p.reserve(len(v.raw())) {
		return "", false
	}
	return v.prefix(len(v.raw())), true
}

// scratch returns an account for what is given back before the parser is done.
func (p *parser) scratch() account {
	return account{lease: p.work.lease, use: p.work.use, clock: p.work.clock}
}
