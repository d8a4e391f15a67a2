package decide

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/github"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/upstream"
	"postern/policy"
)

// AskPolicy asks the policy and the guardrails about every reading, unless
// refusal says why r is refused already. If they allow, the flow is counted and
// stays subject to the rules.
func (f *Flow) AskPolicy(r *parse.Request, refusal error) Verdict {
	// Advice is slow, so it comes after the locks are given back.
	return f.judge.advise(f.askPolicy(r, refusal))
}

func (f *Flow) askPolicy(r *parse.Request, refusal error) Verdict {
	j, v := f.judge, undecided(r)
	v.flow = f
	if refusal != nil {
		return v.RefusedFor(refusal)
	}
	if !j.usage.track(v.Host()) {
		return v.RefusedFor(parse.LimitError{Key: "names", Value: int64(j.config.MaxHosts)})
	}
	var asking time.Duration
	// This runs last, so that no lock is held while the sandbox waits.
	defer func() { memory.From(f.ctx).Pay(f.ctx, asking) }()
	j.rulesMu.RLock()
	defer j.rulesMu.RUnlock()
	reads := j.rules.Load().Of(r.Kind())
	if reads.Requests || reads.BytesOut {
		j.usage.turn.Lock()
		defer j.usage.turn.Unlock()
	}
	used := j.usage.of(v.Host())
	v = j.refresh(v, func(in *policy.Input) { in.Usage = used })
	if v.Rules != r.Rules() || reads.Usage && used != r.Target().Usage || reads.Time {
		if err := checkFacts(v); err != nil {
			return v.RefusedFor(err)
		}
	}
	began := time.Now()
	v = checkMarks(j.ask(v))
	asking = time.Since(began)
	if v.allow && v.Grant != "" && v.Grant != f.grant && !j.config.UseGrant(v.Grant) {
		return v.Refused(audit.ByPolicy, "its grant was for one request, and another has used it")
	}
	if v.allow {
		f.open(v)
	}
	return v
}

// checkFacts refuses a request whose verdict would depend on more of it than was read.
func checkFacts(v Verdict) error {
	r := v.Request
	if r.Kind() != policy.HTTP {
		return nil
	}
	now, then := v.Rules.HTTP, r.Rules().HTTP
	isMissing := now.SeesMoreGraphQL(then) && (len(r.Target().Query) > 0 || r.Facts()&policy.BodyGraphQL != 0)
	isMissing = isMissing || now.GitHub && !then.GitHub && github.IsHost(v.Host())
	isMissing = isMissing || slices.ContainsFunc(v.Readings, func(in *policy.Input) bool {
		return v.Rules.ReadsGraphQLIn(in) && !r.Rules().ReadsGraphQLIn(in)
	})
	var err error
	switch {
	case isMissing || r.JudgesMessages():
	case r.Target().Upgrade != "" && r.Socket() == "":
		isMissing, err = parse.MustJudgeMessages(v.Rules, v.Readings)
	case r.Target().ContentLength != 0:
		var needed policy.BodyFacts
		needed, err = v.Rules.Needs(v.Readings)
		isMissing = needed&^r.Facts() != 0
	default:
		isMissing, err = parse.MissesFindings(v.Rules, v.Readings)
	}
	if isMissing {
		return errors.New("the policy now reads this request's body: send it again")
	}
	return err
}

// CheckCredentials refuses keys that are not the sandbox's, and settles what is attached.
func CheckCredentials(v Verdict) Verdict {
	if !v.allow {
		return v
	}
	plan := v.Request.Credentials()
	plan.Withhold(v.withhold)
	if err := plan.Refusal(); err != nil {
		return v.RefusedFor(err)
	}
	v.Credentials = plan.Names()
	echoes := func(in *policy.Input) bool { return in.Method == http.MethodTrace || in.Method == "TRACK" }
	if len(v.Credentials) > 0 && slices.ContainsFunc(v.Readings, echoes) {
		return v.Refused(audit.ByGuard, "TRACE would send the credential back")
	}
	if note := v.Request.Note(); note != "" {
		v.Reasons = union(v.Reasons, []string{note})
	}
	return v
}

// KeepCredentials is for a request whose credentials have left already. It refuses if policy withholds one of them.
func KeepCredentials(v Verdict, attached []string) Verdict {
	for _, name := range v.withhold {
		if v.allow && slices.Contains(attached, name) {
			return v.Refused(audit.ByGuard, "policy now withholds the credential "+name)
		}
	}
	if v.allow {
		v.Credentials = attached
	}
	return v
}

// CheckAddress looks up the name of an allowed request, and refuses internal
// addresses. A refusal becomes the guard's if its target is plainly internal,
// so that a probe shows as one whatever policy said.
func (j *Judge) CheckAddress(v Verdict) Verdict {
	target := v.Readings[0]
	if !v.allow {
		blocked, ok := errors.AsType[*upstream.Blocked](j.config.Network.Screen(target.Host, target.Port))
		if !ok {
			return v
		}
		screened := v.blocked(blocked)
		screened.Reasons = append(screened.Reasons, v.Reasons...)
		return screened
	}
	v.route, v.routeErr = j.config.Network.Route(v.flow.ctx, target.Host, target.Port)
	if blocked, ok := errors.AsType[*upstream.Blocked](v.routeErr); ok {
		return v.blocked(blocked)
	}
	return v
}

func (v Verdict) blocked(blocked *upstream.Blocked) Verdict {
	v = v.RefusedFor(blocked)
	v.IsInternal = true
	if blocked.Final {
		return v
	}
	v.Hint = "to open it: --service " + hostname.Join(blocked.Host, blocked.Port)
	if blocked.Address.IsValid() && blocked.Address.String() != blocked.Host {
		v.Hint = fmt.Sprintf("it is at %s; %s", blocked.Address, v.Hint)
	}
	return v
}
