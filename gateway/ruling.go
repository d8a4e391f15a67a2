package gateway

import (
	"context"
	"errors"
	"slices"

	"postern/audit"
	"postern/policy"
)

// A ruling is the gateway's answer to a query, a connection or a request.
type ruling struct {
	kind     policy.Kind
	rules    *rules
	readings []*policy.Input

	allow   bool
	verdict audit.Answer
	by      audit.Judge
	reasons []string
	// hint tells the operator what would allow it. The guest does not see it.
	hint string
	// unmatched means that policy had no rule for it, neither allow nor deny.
	unmatched bool

	quiet, forward bool
	withhold       []string
	alerts         []string
	credentials    []string
	// grant is the ID of the grant that allowed it.
	grant string
	// suspicion names the detector for which this refusal is an alert.
	suspicion string
	// id is that of the record, once it is written.
	id string
}

// refuse overrides an allow. The policy's own verdict stays in the record.
func (r *ruling) refuse(by audit.Judge, reason string) {
	r.allow, r.by, r.reasons = false, by, []string{reason}
	r.hint, r.unmatched, r.quiet, r.credentials, r.grant = "", false, false, nil, ""
}

// refuseMisdirected refuses traffic that does not say plainly where it goes.
func (r *ruling) refuseMisdirected(err error) {
	if r.refuse(audit.ByGuard, err.Error()); errors.Is(err, errNamesDisagree) {
		r.suspicion = alertMismatch
	}
}

// judge asks the policy and each guardrail about every reading.
func (g *Gateway) judge(r *ruling) {
	if g.cut.Load() {
		r.refuse(audit.ByGuard, errNetworkCut.Error())
		return
	}
	own, err := decideAll(g.life, r.rules.policy, r.kind, r.readings)
	if err != nil {
		r.refuse(audit.ByError, "the policy failed: "+err.Error())
		return
	}
	r.allow, r.by, r.reasons, r.verdict = own.Allow, audit.ByPolicy, own.Reasons, answer(own.Allow)
	r.quiet, r.forward, r.withhold, r.alerts = own.Quiet, own.Forward, own.Withhold, own.Alerts
	if r.unmatched = !own.Allow && !own.Denied; r.unmatched {
		r.reasons = []string{"no rule allows it"}
	}
	if r.unmatched && r.kind == policy.HTTP {
		if r.grant = g.grants.covering(r.readings); r.grant != "" {
			r.allow, r.by, r.reasons, r.unmatched, r.quiet = true, audit.ByGrant, nil, false, false
		}
	}
	if !r.allow && g.config.Observe {
		r.allow, r.by = true, audit.ByObserve
	}
	for _, guardrail := range r.rules.guardrails {
		theirs, err := decideAll(g.life, guardrail, r.kind, r.readings)
		if err != nil {
			r.refuse(audit.ByError, "the guardrail failed: "+err.Error())
			return
		}
		r.withhold, r.alerts = union(r.withhold, theirs.Withhold), union(r.alerts, theirs.Alerts)
		r.forward = r.forward && theirs.Forward
		if !theirs.Allow {
			r.refuse(audit.ByGuardrail, "the guardrail does not allow it")
			// Only the guardrail can call its own refusal noise.
			r.reasons, r.quiet = union(r.reasons, theirs.Reasons), theirs.Quiet
			return
		}
	}
}

// decideAll allows only what p allows in every reading.
func decideAll(ctx context.Context, p *policy.Policy, kind policy.Kind, readings []*policy.Input) (policy.Decision, error) {
	// The end of the sandbox is no failure of the policy, which has its own timeout.
	ctx = context.WithoutCancel(ctx)
	all := policy.Decision{Allow: true, Quiet: true, Forward: true}
	for _, in := range readings {
		one, err := p.Decide(ctx, kind, in)
		if err != nil {
			return policy.Decision{}, err
		}
		if !one.Allow {
			all.Allow, all.Denied, all.Quiet = false, all.Denied || one.Denied, all.Quiet && one.Quiet
			all.Reasons = union(all.Reasons, one.Reasons)
		}
		all.Forward = all.Forward && one.Forward
		all.Withhold, all.Alerts = union(all.Withhold, one.Withhold), union(all.Alerts, one.Alerts)
	}
	all.Quiet = all.Quiet && !all.Allow
	return all, nil
}

func union(have, more []string) []string {
	for _, one := range more {
		if !slices.Contains(have, one) {
			have = append(slices.Clip(have), one)
		}
	}
	return have
}

func answer(allow bool) audit.Answer {
	if allow {
		return audit.Allow
	}
	return audit.Deny
}
