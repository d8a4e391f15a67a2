package decide

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/plain"
	"postern/policy"
)

// maxAdvisedText is the most of a guest's path or branch that advice repeats.
const maxAdvisedText = 120

// advise adds, to a verdict for which policy had no rule, what the guest can do
// about that and what the operator can. It must be called with no lock held.
func (j *Judge) advise(v Verdict) Verdict {
	if !v.unmatched {
		return v
	}
	first := v.Readings[0]
	if v.Request.Kind() == policy.TCP {
		v.Hint = j.tunnelHint(v)
		return v
	}
	var advice []string
	if named := j.config.Registries.Hint(first.Host, first.Port); named != "" {
		advice = append(advice, named)
	}
	if v.Request.JudgesMessages() {
		advice = append(advice, "a rule must allow the upgrade itself, which has no body, and then each message is judged")
	}
	advice = append(advice, facts.ModelAdvice(first.Model)...)
	// Nobody is shown a quiet refusal.
	if !v.Quiet {
		v.Hint = j.requestHint(v, len(advice) > 0)
	}
	if len(v.Readings) > 1 {
		advice = append(advice, fmt.Sprintf("the request has %d readings, and each must be allowed", len(v.Readings)))
	}
	v.Reasons = union(v.Reasons, advice)
	return v
}

// requestHint names the closest rule, and a change only if that leaves the host's rules whole.
func (j *Judge) requestHint(v Verdict, isAdvised bool) string {
	first := v.Readings[0]
	miss, err := j.explainer.Miss(context.Background(), v.Rules.Policy(), policy.HTTP, v.Readings...)
	if err != nil {
		return "postern policy eval shows the rule that came closest"
	}
	closest := closestRule(miss)
	if miss.NamesHost {
		return sentences(closest, pushedRefs(first))
	}
	// To allow more than the rules that read the body do would remove them.
	if isAdvised || v.Request.Facts() != 0 {
		return closest
	}
	if listing := j.config.Registries.FileHint(first.Host, first.Port, first.Path); listing != "" && first.Method == http.MethodGet {
		return sentences(listing, closest)
	}
	if miss.AnyHost {
		return sentences(closest, exactRule(v))
	}
	return sentences("to allow it: --allow "+allowPattern(first), closest)
}

func closestRule(miss policy.Miss) string {
	if miss.Closest == "" {
		return ""
	}
	return "the closest rule is " + miss.Closest
}

func pushedRefs(in *policy.Input) string {
	const maxNamed = 3
	if in.Git == nil || len(in.Git.Refs) == 0 {
		return ""
	}
	var names []string
	for _, ref := range in.Git.Refs[:min(len(in.Git.Refs), maxNamed)] {
		names = append(names, plain.Shorten(ref.Name, maxAdvisedText))
	}
	if len(in.Git.Refs) > maxNamed {
		names = append(names, "and more")
	}
	return "the push is to " + strings.Join(names, ", ")
}

// exactRule returns a rule for just this method and path, if one would do.
func exactRule(v Verdict) string {
	in := v.Readings[0]
	if len(v.Readings) > 1 || in.Git != nil || len(in.Path)+len(in.Method) > maxAdvisedText {
		return ""
	}
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text) // A string always encodes.
		return quoted
	}
	return fmt.Sprintf("to allow only this, add the rule: allow if { input.origin == %s; input.method == %s; input.path == %s }",
		quote(in.Origin), quote(in.Method), quote(in.Path))
}

// TunnelHint says what would make a tunnel of a connection that could not be read.
// It is "" if a deny rule or a guardrail would refuse that all the same.
func (j *Judge) TunnelHint(r *parse.Request) string {
	v := j.ask(undecided(r))
	if !v.unmatched {
		return ""
	}
	return j.tunnelHint(v)
}

// tunnelHint advises no tunnel to a host that has rules for HTTP, since those cannot see into one.
func (j *Judge) tunnelHint(v Verdict) string {
	ctx, own, target := context.Background(), v.Rules.Policy(), v.Readings[0]
	miss, err := j.explainer.Miss(ctx, own, policy.TCP, target)
	if err != nil {
		return ""
	}
	if miss.NamesHost || miss.AnyHost {
		return closestRule(miss)
	}
	request := requestLike(target)
	forHTTP, err := j.explainer.Miss(ctx, own, policy.HTTP, request)
	if err != nil {
		return ""
	}
	hasRules := forHTTP.NamesHost
	if isWebPort(target.Port) && !hasRules {
		d, err := own.Decide(ctx, policy.HTTP, request)
		hasRules = err != nil || d.Allow || d.Denied
	}
	if hasRules {
		return "the policy has rules for HTTP to this host, and a tunnel would get around them: have the client use HTTP or HTTPS"
	}
	return sentences("to allow it: --allow-tcp "+hostname.Join(target.Host, target.Port), closestRule(miss))
}

// requestLike returns the plainest request to where a tunnel leads.
func requestLike(tunnel *policy.Input) *policy.Input {
	in := *tunnel
	in.Scheme = "https"
	if in.Port == 80 {
		in.Scheme = "http"
	}
	in.Origin = hostname.Origin(in.Scheme, in.Host, in.Port)
	in.Method, in.Path, in.RawPath = http.MethodGet, "/", "/"
	return &in
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

func allowPattern(in *policy.Input) string {
	if isWebPort(in.Port) {
		return hostname.Join(in.Host, 0)
	}
	return hostname.Join(in.Host, in.Port)
}
