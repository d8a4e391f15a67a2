// Package decide turns a request into a [Verdict], by the rules, grants and
// usage of its sandbox. It judges open flows again from their facts.
package decide

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"postern/audit"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/rules"
	"postern/gateway/internal/upstream"
	"postern/gateway/registry"
	"postern/policy"
)

// ErrNetworkCut refuses all traffic after [Judge.Cut].
var ErrNetworkCut = errors.New("the sandbox's network was cut, after an alert or because its task gave up")

const noRule = "no rule allows it"

// Config describes a judge.
type Config struct {
	Rules *rules.Set
	// Observe lets through what the policy alone would refuse.
	Observe    bool
	Network    *upstream.Network
	Registries *registry.Gate
	// Granted returns the ID of a grant that covers every reading, or "". own is the one that the flow has
	// used. Only a new request can take a grant that is for one request.
	Granted func(readings []*policy.Input, own string, isNew bool) string
	// UseGrant reports whether one more request may use a grant.
	UseGrant func(id string) bool
	// OnClosed records the refusal that closed an open flow.
	OnClosed func(Verdict)

	// MaxHosts is how many hosts are counted for. Used and UsedByHost are the counters at the start.
	MaxHosts   int
	Used       policy.Counters
	UsedByHost map[string]policy.Counters
}

// A Judge decides for one sandbox.
type Judge struct {
	config Config
	// rulesMu is held for reading from a decision until its flow is listed, so
	// a change of rules misses no flow.
	rulesMu sync.RWMutex
	rules   atomic.Pointer[rules.Set]
	marksMu sync.Mutex
	flows   flowSet
	usage   usage
	cut     atomic.Bool

	explainer policy.Explainer
}

// NewJudge returns a judge with no open flow.
func NewJudge(config Config) *Judge {
	j := &Judge{config: config}
	j.rules.Store(config.Rules)
	j.usage.maxHosts = config.MaxHosts
	j.usage.started = time.Now()
	j.usage.all.total = config.Used
	j.usage.hosts = map[string]*account{}
	for host, counters := range config.UsedByHost {
		j.usage.hosts[host] = &account{total: counters}
	}
	return j
}

// Rules returns those in force.
func (j *Judge) Rules() *rules.Set { return j.rules.Load() }

// Complete sets an input's sandbox, usage and time, and returns the rules in force.
func (j *Judge) Complete(in *policy.Input) *rules.Set {
	current := j.rules.Load()
	in.Sandbox = current.Sandbox
	in.Usage = j.usage.of(in.Host)
	in.Time = now()
	return current
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Change runs change between two decisions, puts the rules that it returns in
// force, and then closes the open flows that are no longer allowed.
func (j *Judge) Change(change func(old *rules.Set) (*rules.Set, error)) error {
	defer j.reconsiderAll()
	j.rulesMu.Lock()
	defer j.rulesMu.Unlock()
	next, err := change(j.rules.Load())
	if err == nil {
		j.rules.Store(next)
	}
	return err
}

func (j *Judge) reconsiderAll() {
	for _, open := range j.flows.list() {
		open.reconsider()
	}
}

// Cut refuses all traffic from now on and closes what is open. It waits for no decision.
func (j *Judge) Cut() {
	j.cut.Store(true)
	for _, open := range j.flows.list() {
		open.cancel(fmt.Errorf("%w: %w", ErrCutOff, ErrNetworkCut))
	}
}

// IsCut reports whether [Judge.Cut] was called.
func (j *Judge) IsCut() bool { return j.cut.Load() }

// ask asks the policy and each guardrail about every reading of an undecided verdict.
func (j *Judge) ask(v Verdict) Verdict {
	if j.cut.Load() {
		return v.RefusedFor(ErrNetworkCut)
	}
	kind := v.Request.Kind()
	own, err := decideAll(v.Rules.Policy(), kind, v.Readings)
	if err != nil {
		return v.RefusedFor(rules.Failure{Err: err})
	}
	v = j.follow(v, own)
	for _, guardrail := range v.Rules.Guardrails() {
		theirs, err := decideAll(guardrail, kind, v.Readings)
		if err != nil {
			return v.Refused(audit.ByError, "the guardrail failed: "+err.Error())
		}
		v.withhold = union(v.withhold, theirs.Withhold)
		v.Alerts = union(v.Alerts, theirs.Alerts)
		v.Asks = union(v.Asks, theirs.Asks)
		v.Marks = union(v.Marks, theirs.Marks)
		v.forward = v.forward && theirs.Forward
		if !theirs.Allow {
			v = v.Refused(audit.ByGuardrail, "the guardrail does not allow it")
			v.Reasons = union(v.Reasons, theirs.Reasons)
			// Only the guardrail can call its own refusal noise.
			v.Quiet = theirs.Quiet
			return v
		}
	}
	return v
}

// follow takes the policy's decision, unless a grant or observe mode lifts its refusal.
func (j *Judge) follow(v Verdict, own policy.Decision) Verdict {
	v.By = audit.ByPolicy
	v.Answer = audit.Deny
	if own.Allow {
		v.Answer = audit.Allow
	}
	v.allow = own.Allow
	v.Reasons = own.Reasons
	v.Quiet = own.Quiet
	v.Alerts = own.Alerts
	v.forward = own.Forward
	v.withhold = own.Withhold
	v.Asks = own.Asks
	v.Marks = own.Marks
	v.unmatched = !own.Allow && !own.Denied
	if v.unmatched && v.Request.Kind() == policy.HTTP {
		v.Grant = j.config.Granted(v.Readings, v.flow.grant, !v.isRepeated)
	}
	switch {
	case v.Grant != "":
		v.allow = true
		v.By = audit.ByGrant
		v.Reasons = nil
		v.unmatched = false
		v.Quiet = false
	case v.unmatched:
		v.Reasons = []string{noRule}
	}
	if !j.config.Observe || v.allow && len(v.Asks) == 0 {
		return v
	}
	if v.allow {
		v.Reasons = append([]string{"it would need approval"}, v.Asks...)
	}
	v.allow = true
	v.By = audit.ByObserve
	v.Asks = nil
	return v
}

// decideAll allows only what p allows in every reading.
func decideAll(p *policy.Policy, kind policy.Kind, readings []*policy.Input) (policy.Decision, error) {
	all := policy.Decision{Allow: true, Quiet: true, Forward: true}
	started := time.Now()
	for i, in := range readings {
		if i > 0 && time.Since(started) > maxDecidingTime {
			return policy.Decision{}, fmt.Errorf("the request's %d readings took longer than %s", len(readings), maxDecidingTime)
		}
		// The end of the sandbox is no failure of the policy, which has its own timeout.
		one, err := p.Decide(context.Background(), kind, in)
		if err != nil {
			return policy.Decision{}, err
		}
		if !one.Allow {
			all.Allow = false
			all.Denied = all.Denied || one.Denied
			all.Quiet = all.Quiet && one.Quiet
			all.Reasons = union(all.Reasons, one.Reasons)
		}
		all.Forward = all.Forward && one.Forward
		all.Withhold = union(all.Withhold, one.Withhold)
		all.Alerts = union(all.Alerts, one.Alerts)
		all.Asks = union(all.Asks, one.Asks)
		all.Marks = union(all.Marks, one.Marks)
	}
	all.Quiet = all.Quiet && !all.Allow
	return all, nil
}

// maxDecidingTime is one policy's for all readings of a request, and not for each.
const maxDecidingTime = 2 * time.Second

// WantsTunnel reports whether the policy itself allows a connection as a tunnel.
func (j *Judge) WantsTunnel(r *parse.Request) bool {
	v := j.ask(undecided(r))
	return v.allow && v.By != audit.ByObserve
}

// AllowOwn returns the verdict on a request that the gateway answers itself. It has no route.
func AllowOwn(r *parse.Request, reasons ...string) Verdict {
	v := undecided(r)
	v.allow = true
	v.By = audit.ByGuard
	v.Reasons = reasons
	return v
}

// Query decides about a DNS query, and has record write the verdict before the rules can change.
func (j *Judge) Query(r *parse.Request, mayForward bool, record func(Verdict) Verdict) Verdict {
	j.rulesMu.RLock()
	defer j.rulesMu.RUnlock()
	v := j.ask(j.refresh(undecided(r), func(*policy.Input) {}))
	// Observe mode lifts a refusal, but sends no query out for it.
	v.forward = v.allow && v.By == audit.ByPolicy && v.forward && mayForward
	switch {
	case v.forward && j.config.Network.InternalName(v.Host()):
		v = v.Refused(audit.ByGuard, v.Host()+" is an internal name")
	case v.forward:
		v.Reasons = []string{"forwarded to the outside resolver"}
	}
	return record(v)
}

// refresh returns an undecided verdict on copies of v's readings, under the rules and the time of now.
func (j *Judge) refresh(v Verdict, adjust func(*policy.Input)) Verdict {
	fresh := Verdict{Request: v.Request, Rules: j.rules.Load(), flow: v.flow, Readings: make([]*policy.Input, len(v.Readings))}
	at := now()
	for i, old := range v.Readings {
		in := *old
		in.Sandbox = fresh.Rules.Sandbox
		in.Time = at
		adjust(&in)
		fresh.Readings[i] = &in
	}
	return fresh
}
