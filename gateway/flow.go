package gateway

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

	"postern/audit"
	"postern/policy"
)

// A flow is a request or a tunnel, from its decision to its last byte. It stays
// subject to the rules for that long.
type flow struct {
	ruling
	gateway *Gateway
	started time.Time
	// ctx ends when the flow is cut, with the reason as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// facts are those that were read from the body, if there is a body.
	hasBody bool
	facts   policy.BodyFacts

	bytesOut, bytesIn atomic.Int64

	// mu guards what follows, and orders a cut after the decision's record.
	mu sync.Mutex
	// reserved is the part of a declared body that is counted but not yet sent.
	reserved int64
	recorded bool
	over     bool
}

var errCutOff = errors.New("cut off")

type flowSet struct {
	mu   sync.Mutex
	open map[*flow]struct{}
}

func (s *flowSet) add(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*flow]struct{}{}
	}
	s.open[f] = struct{}{}
}

// remove reports whether f was listed.
func (s *flowSet) remove(f *flow) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, listed := s.open[f]
	delete(s.open, f)
	return listed
}

func (s *flowSet) list() []*flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

func (g *Gateway) newFlow(kind policy.Kind, in *policy.Input) *flow {
	f := &flow{gateway: g, started: time.Now(), ruling: g.newRuling(kind, in)}
	f.ctx, f.cancel = context.WithCancelCause(g.life)
	return f
}

// newRuling completes in, and returns a ruling that does not allow it yet.
func (g *Gateway) newRuling(kind policy.Kind, in *policy.Input) ruling {
	current := g.rules.Load()
	in.Sandbox, in.Usage, in.Time = current.sandbox, g.usage.of(in.Host), time.Now().UTC().Truncate(time.Millisecond)
	return ruling{kind: kind, rules: current, readings: []*policy.Input{in}}
}

func (f *flow) host() string { return f.readings[0].Host }

// decide asks policy, and lists and counts the flow if it is allowed.
func (f *flow) decide() {
	g := f.gateway
	if !g.usage.track(f.host()) {
		f.refuse(audit.ByLimit, limitReason("names", int64(g.limits.Names)))
		return
	}
	g.rulesMu.RLock()
	defer g.rulesMu.RUnlock()
	current := g.rules.Load()
	budgets := current.budgets[f.kind]
	if budgets.requests || budgets.bytesOut {
		g.usage.turn.Lock()
		defer g.usage.turn.Unlock()
	}
	changed, used := current != f.rules, g.usage.of(f.host())
	changed = changed || budgets.any && used != f.readings[0].Usage
	f.rules = current
	for _, in := range f.readings {
		in.Sandbox, in.Usage = current.sandbox, used
	}
	if changed && !f.hasFactsFor(&f.ruling) {
		return
	}
	if g.judge(&f.ruling); f.allow {
		// A body counts from now on, or uploads that start together would each
		// find the budget untouched.
		f.reserved = min(max(f.readings[0].ContentLength, 0), maxReserved)
		g.usage.add(f.host(), policy.Counters{Requests: 1, BytesOut: f.reserved})
		g.flows.add(f)
	}
}

// maxReserved keeps declared lengths from overflowing the counters.
const maxReserved = 1 << 42

// hasFactsFor refuses r if it depends on more of the body than was read.
func (f *flow) hasFactsFor(r *ruling) bool {
	if !f.hasBody {
		return true
	}
	needed, err := r.rules.needs(context.WithoutCancel(f.ctx), r.readings)
	if err != nil {
		r.refuse(audit.ByError, "the policy failed: "+err.Error())
	} else if needed&^f.facts != 0 {
		r.refuse(audit.ByGuard, "the policy now reads this request's body: send it again")
	}
	return err == nil && needed&^f.facts == 0
}

// commit writes the decision, and reports whether the flow may go on.
func (f *flow) commit() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.by != audit.ByGuard && f.allow && f.gateway.cut.Load() {
		f.refuse(audit.ByGuard, errNetworkCut.Error())
	} else if f.allow && f.ctx.Err() != nil {
		f.refuse(audit.ByGuard, context.Cause(f.ctx).Error())
	}
	f.gateway.record(&f.ruling)
	f.recorded = true
	if !f.allow {
		f.release(-1)
	}
	return f.allow
}

// release gives back what the flow holds. The caller holds f.mu.
func (f *flow) release(requests int64) {
	if f.gateway.flows.remove(f) {
		f.gateway.usage.add(f.host(), policy.Counters{Requests: requests, BytesOut: -f.reserved})
	}
	f.reserved, f.over = 0, true
	f.cancel(nil)
}

// finish writes the result of an allowed flow.
func (f *flow) finish(result *audit.Record, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if failure != nil && f.ctx.Err() != nil {
		failure = context.Cause(f.ctx)
	}
	f.release(0)
	f.writeResult(result, failure)
}

func (f *flow) writeResult(result *audit.Record, failure error) {
	result.Kind, result.ID = audit.KindResult, f.id
	result.BytesOut, result.BytesIn = f.bytesOut.Load(), f.bytesIn.Load()
	result.DurationMS = float64(time.Since(f.started).Microseconds()) / 1000
	if failure != nil {
		result.Error = f.gateway.safeText(failure.Error())
	}
	f.gateway.write(result)
}

// reconsider judges the flow by the rules of now, and cuts it if they refuse.
func (f *flow) reconsider() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rejudge(func(*policy.Input) {})
}

// rejudge keeps the usage of the first decision, apart from what adjust sets: a
// budget of requests must not cut the last one that it allowed.
func (f *flow) rejudge(adjust func(*policy.Input)) {
	if f.over || f.ctx.Err() != nil {
		return
	}
	g := f.gateway
	again := ruling{kind: f.kind, rules: g.rules.Load()}
	now := time.Now().UTC().Truncate(time.Millisecond)
	for _, first := range f.readings {
		in := *first
		in.Sandbox, in.Time = again.rules.sandbox, now
		adjust(&in)
		again.readings = append(again.readings, &in)
	}
	if again.rules == f.rules || f.hasFactsFor(&again) {
		g.judge(&again)
	}
	for _, name := range again.withhold {
		if again.allow && slices.Contains(f.readings[0].Credentials, name) && !slices.Contains(f.withhold, name) {
			again.refuse(audit.ByGuard, "policy now withholds the credential "+name)
		}
	}
	if again.allow {
		return
	}
	f.cancel(fmt.Errorf("%w: %s", errCutOff, strings.Join(again.reasons, "; ")))
	if f.recorded {
		again.reasons = append(slices.Clip(again.reasons), fmt.Sprintf("so the open stream %s was closed", f.id))
		g.record(&again)
	}
}
