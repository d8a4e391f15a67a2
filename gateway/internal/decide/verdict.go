package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/rules"
	"postern/gateway/internal/upstream"
	"postern/policy"
)

// A Verdict is the gateway's answer to a request. It is passed by value, and
// only this package can make one that allows.
type Verdict struct {
	Request *parse.Request
	// Rules and Readings are what was judged.
	Rules    *rules.Set
	Readings []*policy.Input

	// Answer is the policy's own, if it was asked.
	Answer  audit.Answer
	By      audit.Judge
	Reasons []string
	// Hint tells the operator what would allow it. The guest does not see it.
	Hint        string
	Quiet       bool
	Alerts      []string
	Credentials []string
	// Grant is the ID of the grant that allowed it.
	Grant string
	// Asks are the reasons to hold the request. Approval is the ID of that hold, and Who answered it.
	Asks          []string
	Approval, Who string
	// Marks are set on the sandbox once the verdict is recorded, if it allows.
	Marks []string
	// Shadow is nil unless a shadow policy answered otherwise.
	Shadow *audit.Shadow
	// NamesDisagree and IsInternal mark the refusals that raise an alert.
	NamesDisagree, IsInternal bool
	// ID is that of the record, once it is written.
	ID string

	allow bool
	// unmatched means that policy had no rule for it, neither allow nor deny.
	unmatched bool
	forward   bool
	withhold  []string
	// isRepeated is set for an open flow that is judged again.
	isRepeated bool
	// flow is nil for a query, and for what was refused before policy was asked.
	flow     *Flow
	route    *upstream.Route
	routeErr error
}

// Allows reports whether the request may go on, once that is recorded.
func (v *Verdict) Allows() bool { return v.allow }

// LacksRule reports whether the request is refused only because the policy says nothing about it.
func (v *Verdict) LacksRule() bool { return v.unmatched && !v.allow && len(v.Alerts) == 0 }

// Forwards is true of a DNS query that is really to be looked up.
func (v *Verdict) Forwards() bool { return v.allow && v.forward }

// Flow is nil unless bytes would travel under the verdict.
func (v *Verdict) Flow() *Flow { return v.flow }

// Route returns the way that passed the address guard, or why there is none.
func (v *Verdict) Route() (*upstream.Route, error) {
	if v.route == nil && v.routeErr == nil {
		return nil, errors.New("the address was not checked")
	}
	return v.route, v.routeErr
}

// Host is the one that the request is for.
func (v *Verdict) Host() string { return v.Readings[0].Host }

// Refused overrides an allow. The policy's own answer stays in the record.
func (v Verdict) Refused(by audit.Judge, reason string) Verdict {
	return Verdict{
		Request: v.Request, Rules: v.Rules, Readings: v.Readings, flow: v.flow,
		Answer: v.Answer, Alerts: v.Alerts, withhold: v.withhold,
		Asks: v.Asks, Approval: v.Approval, Who: v.Who, Shadow: v.Shadow,
		By: by, Reasons: []string{reason},
	}
}

// Refuse returns the verdict on a request that policy is not asked about.
func Refuse(r *parse.Request, why error) Verdict {
	return undecided(r).RefusedFor(why)
}

func undecided(r *parse.Request) Verdict {
	return Verdict{Request: r, Rules: r.Rules(), Readings: r.Readings()}
}

// RefusedFor is [Verdict.Refused] by whichever judge why speaks for.
func (v Verdict) RefusedFor(why error) Verdict {
	by := audit.ByGuard
	_, isLimit := errors.AsType[parse.LimitError](why)
	if isLimit || errors.Is(why, memory.ErrNoRoom) || errors.Is(why, facts.ErrTooLarge) {
		by = audit.ByLimit
	} else if _, isFailure := errors.AsType[rules.Failure](why); isFailure {
		by = audit.ByError
	}
	v = v.Refused(by, why.Error())
	v.NamesDisagree = errors.Is(why, parse.ErrNamesDisagree)
	v.Quiet = errors.Is(why, ErrClientLeft)
	return v
}

// Subject names the traffic, without its query.
func (v *Verdict) Subject() string {
	in := v.Readings[0]
	switch v.Request.Kind() {
	case policy.DNS:
		return strings.TrimSpace("DNS " + in.Type + " " + plain.Shorten(in.Host, 300))
	case policy.TCP:
		return "TCP " + hostname.Join(in.Host, in.Port)
	}
	method := plain.Shorten(in.Method, 30)
	if v.Request.Socket() != "" {
		method = "a message to"
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s%s", method, in.Origin, plain.Shorten(v.Request.MaskedPath(in), 120)))
}

func union(have, more []string) []string {
	for _, one := range more {
		if !slices.Contains(have, one) {
			have = append(slices.Clip(have), one)
		}
	}
	return have
}
