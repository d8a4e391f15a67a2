package decide

import (
	"fmt"

	"postern/dns/hostname"
	"postern/gateway/internal/facts"
	"postern/policy"
)

// advise says what would allow a request for which policy had no rule.
func (j *Judge) advise(v Verdict) Verdict {
	first := v.Readings[0]
	if v.Request.Kind() == policy.TCP {
		v.Hint = TunnelHint(first.Host, first.Port)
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
	// To allow the whole host would remove the rules that read the body.
	if len(advice) == 0 && v.Request.Facts() == 0 {
		v.Hint = "to allow it: --allow " + allowPattern(first)
	}
	if len(v.Readings) > 1 {
		advice = append(advice, fmt.Sprintf("the request has %d readings, and each must be allowed", len(v.Readings)))
	}
	v.Reasons = union(v.Reasons, advice)
	return v
}

// TunnelHint says how to allow a tunnel.
func TunnelHint(host string, port uint16) string {
	return "to allow it: --allow-tcp " + hostname.Join(host, port)
}

func allowPattern(in *policy.Input) string {
	if in.Port == 80 || in.Port == 443 {
		return hostname.Join(in.Host, 0)
	}
	return hostname.Join(in.Host, in.Port)
}
