package decide

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/gateway/internal/memory"
	"postern/policy"
)

// The causes with which a flow's context ends.
var (
	ErrCutOff     = errors.New("cut off")
	ErrClientLeft = errors.New("the client left")
)

// maxReserved keeps declared lengths from overflowing the counters.
const maxReserved = 1 << 42

// A Flow is a request, a message or a tunnel, from its first byte to its last.
// Once it is allowed, it stays subject to the rules.
type Flow struct {
	judge   *Judge
	started time.Time
	ctx     context.Context
	cancel  context.CancelCauseFunc

	bytesOut, bytesIn atomic.Int64

	// mu guards what follows, and orders a cut after the decision's record.
	mu sync.Mutex
	// verdict is the one that allowed the flow. It has an ID once it is recorded.
	verdict Verdict
	// reserved is the part of a declared body that is counted but not yet sent.
	reserved int64
	// opened is the second in which the flow was counted.
	opened *second
	isOpen bool
	// ownMarks were first set by this flow, which is not judged by them.
	ownMarks []string
	// grant is the ID of the one that the flow has used, if any.
	grant string
}

// NewFlow returns a flow that ends with ctx and holds lease. [Flow.Close] must follow.
func (j *Judge) NewFlow(ctx context.Context, lease *memory.Lease) *Flow {
	f := &Flow{judge: j, started: time.Now()}
	ctx, f.cancel = context.WithCancelCause(ctx)
	f.ctx = memory.With(ctx, lease)
	return f
}

// Context ends when the flow is cut or closed, with the reason as its cause.
func (f *Flow) Context() context.Context { return f.ctx }

// Cancel cuts the flow.
func (f *Flow) Cancel(cause error) { f.cancel(cause) }

// Age is the time since the flow began.
func (f *Flow) Age() time.Duration { return time.Since(f.started) }

// Bytes returns how many have passed.
func (f *Flow) Bytes() (out, in int64) { return f.bytesOut.Load(), f.bytesIn.Load() }

// open lists and counts the flow. A body counts from now on, or uploads that
// start together would each find the budget untouched.
func (f *Flow) open(v Verdict) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.grant = v.Grant
	f.verdict = v
	f.isOpen = true
	f.reserved = min(max(v.Readings[0].ContentLength, 0), maxReserved)
	f.opened = f.judge.usage.add(v.Host(), f.opening(), f.reserved)
	f.judge.flows.add(f)
}

// opening is what a flow counts for before any byte of its body.
func (f *Flow) opening() policy.Counters {
	return policy.Counters{Requests: 1, BytesSent: f.verdict.Readings[0].HeaderLength}
}

// NewMessage returns the flow of a message on the WebSocket of upgrade, whose grant covers it too.
func (j *Judge) NewMessage(ctx context.Context, upgrade *Verdict) *Flow {
	f := j.NewFlow(ctx, memory.From(ctx))
	f.grant = upgrade.Grant
	return f
}

// Settle has record write the flow's verdict, which becomes a refusal if the
// flow was cut meanwhile. No cut is recorded before it.
func (f *Flow) Settle(v Verdict, record func(Verdict) Verdict) Verdict {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case v.allow && f.judge.cut.Load():
		v = v.RefusedFor(ErrNetworkCut)
	case v.allow && f.ctx.Err() != nil:
		v = v.RefusedFor(context.Cause(f.ctx))
	case v.NeedsApproval():
		v = v.RefusedFor(errUnapproved)
	}
	v = record(v)
	if v.allow {
		f.verdict = v
	} else if f.verdict.ID == "" {
		f.withdraw()
	}
	return v
}

// Close gives back what is left of a declared body, and ends the context. It may be called again.
func (f *Flow) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.release()
	f.cancel(nil)
}

// withdraw takes back all that a flow was counted for, since nothing of it has left.
func (f *Flow) withdraw() {
	if f.isOpen {
		f.judge.usage.refund(f.opened, f.opening())
	}
	f.release()
}

func (f *Flow) release() {
	if !f.isOpen {
		return
	}
	f.isOpen = false
	f.judge.flows.remove(f)
	if f.reserved > 0 {
		f.judge.usage.add(f.verdict.Host(), policy.Counters{}, -f.reserved)
	}
	f.reserved = 0
}

// reconsider judges the flow by the rules of now, and cuts it if they refuse.
func (f *Flow) reconsider() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rejudge(func(*policy.Input) {})
}

// rejudge keeps the usage of the first decision, apart from what adjust sets: a
// budget of requests must not cut the last one that it allowed.
func (f *Flow) rejudge(adjust func(*policy.Input)) {
	if !f.isOpen || f.ctx.Err() != nil {
		return
	}
	j, first := f.judge, f.verdict
	again := j.refresh(first, func(in *policy.Input) {
		adjust(in)
		if len(f.ownMarks) > 0 {
			in.Sandbox.Marks = without(in.Sandbox.Marks, f.ownMarks)
		}
	})
	again.isRepeated = true
	var err error
	if again.Rules != first.Rules {
		err = checkFacts(again)
	}
	if err != nil {
		again = again.RefusedFor(err)
	} else {
		isWithheld := func(name string) bool { return slices.Contains(first.withhold, name) }
		again = KeepCredentials(j.ask(again), slices.DeleteFunc(slices.Clone(first.Readings[0].Credentials), isWithheld))
	}
	if again.allow && asksMore(again, first) {
		again = again.RefusedFor(errUnapproved)
	}
	if again.allow && len(without(again.Marks, union(first.Marks, again.Rules.Sandbox.Marks))) > 0 {
		again = again.RefusedFor(errUnmarked)
	}
	if again.allow {
		return
	}
	f.cancel(fmt.Errorf("%w: %s", ErrCutOff, strings.Join(again.Reasons, "; ")))
	if first.ID != "" {
		again.Reasons = append(slices.Clip(again.Reasons), fmt.Sprintf("so the open stream %s was closed", first.ID))
		j.config.OnClosed(again)
	}
}

type flowSet struct {
	mu   sync.Mutex
	open map[*Flow]struct{}
}

func (s *flowSet) add(f *Flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*Flow]struct{}{}
	}
	s.open[f] = struct{}{}
}

func (s *flowSet) remove(f *Flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, f)
}

func (s *flowSet) list() []*Flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}
