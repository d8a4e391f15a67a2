package gateway

import (
	"context"
	"io"
	"sync"

	"postern/policy"
)

type direction bool

const (
	outward direction = true
	inward  direction = false
)

// pass counts n bytes before they travel on, or says why they may not.
func (f *flow) pass(way direction, n int64) error {
	g := f.gateway
	f.mu.Lock()
	defer f.mu.Unlock()
	if budgets := g.rules.Load().budgets[f.kind]; way == inward && budgets.bytesIn || way == outward && budgets.bytesOut {
		f.checkBudget(way)
	}
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	if way == inward {
		f.bytesIn.Add(n)
		g.usage.add(f.host(), policy.Counters{BytesIn: n})
		return nil
	}
	covered := min(n, f.reserved)
	f.reserved -= covered
	f.bytesOut.Add(n)
	g.usage.add(f.host(), policy.Counters{BytesOut: n - covered})
	return nil
}

// checkBudget asks policy again with the bytes used so far in one direction.
// What is left of a declared body stands as its length, so that a rule on
// bytes_out + content_length sees the same sum throughout.
func (f *flow) checkBudget(way direction) {
	used, first := f.gateway.usage.of(f.host()), f.readings[0].Usage
	now := first
	if way == inward {
		now.BytesIn, now.Host.BytesIn = used.BytesIn, used.Host.BytesIn
	} else {
		now.BytesOut, now.Host.BytesOut = used.BytesOut-f.reserved, used.Host.BytesOut-f.reserved
	}
	if now == first {
		return
	}
	f.rejudge(func(in *policy.Input) {
		in.Usage = now
		if way == outward && in.ContentLength > 0 {
			in.ContentLength = f.reserved
		}
	})
}

// A meter counts and digests one direction of a flow.
type meter struct {
	flow   *flow
	way    direction
	source io.Reader

	// mu guards what follows: net/http may still read a request's body while the
	// result is written.
	mu     sync.Mutex
	digest digest
	passed bool
	err    error
	// witness may be nil. left counts down a known length, and is negative otherwise.
	witness *witness
	left    int64
}

func (f *flow) meter(way direction, source io.Reader) *meter {
	return &meter{flow: f, way: way, source: source, left: -1}
}

// Read parses what passes, and may run on a goroutine of net/http's, so it contains its own faults.
func (m *meter) Read(p []byte) (n int, err error) {
	defer m.flow.gateway.contain()
	err = errNetworkCut // This stands after a fault.
	n, err = m.read(p)
	return n, err
}

func (m *meter) read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	if n > 0 {
		if refusal := m.flow.pass(m.way, int64(n)); refusal != nil {
			n, err = 0, refusal
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.left -= int64(n)
	m.witness.see(p[:n], err != nil || m.left == 0)
	if n > 0 && m.way == outward && m.flow.ctx.Err() != nil {
		// The witness raised an alert, which cut the network.
		n, err = 0, context.Cause(m.flow.ctx)
	}
	if n > 0 {
		m.passed = true
		m.digest.write(p[:n])
	}
	if m.err == nil {
		m.err = err
	}
	return n, err
}

// sum returns the digest of what has passed, or "" if nothing has. It ends the witness.
func (m *meter) sum() string {
	if m == nil {
		return ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.witness.see(nil, true)
	if sum := m.digest.sum(); m.passed {
		return sum
	}
	return ""
}

// ended returns io.EOF, the failure, or nil while there is more to read.
func (m *meter) ended() error {
	if m == nil {
		return io.EOF
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}
