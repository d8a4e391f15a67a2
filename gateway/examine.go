package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/policy"
)

func (x *exchange) read() bool {
	g, r := x.gateway, x.request
	if strings.EqualFold(r.Header.Get("Upgrade"), "h2c") {
		x.notes = []string{"the offer to upgrade to h2c was dropped"}
	}
	readings, err := expand(r, x.readings[0], g.masks, x.rules)
	if err != nil {
		x.refuse(audit.ByGuard, err.Error())
		return false
	}
	x.readings = readings
	first := readings[0]
	// From here on the request is written as it was judged.
	r.Method, r.URL.RawPath, r.URL.Path = first.Method, first.RawPath, first.Path
	target := credential.Target{Scheme: first.Scheme, Host: first.Host, Port: first.Port}
	for _, in := range readings {
		target.Methods, target.Paths = union(target.Methods, []string{in.Method}), union(target.Paths, []string{in.Path})
	}
	x.plan = g.config.Credentials.Plan(r, target)
	names := x.plan.Names()
	for _, in := range readings {
		in.Credentials = names
	}
	return true
}

func (x *exchange) passRegistry() bool {
	gate, first := x.gateway.config.Registries, x.readings[0]
	if !gate.Covers(first.Host, first.Port) {
		return true
	}
	if first.Upgrade != "" {
		x.refuse(audit.ByGuard, "a registry takes no upgrade")
		return false
	}
	var err error
	if x.pass, err = gate.Check(x.request, first.Origin); err != nil {
		x.refuse(audit.ByGuard, err.Error())
		return false
	}
	for _, in := range x.readings {
		in.Registry = x.pass.Fact
	}
	return true
}

func (x *exchange) askPolicy() bool {
	x.decide()
	if !x.unmatched {
		return x.allow
	}
	first := x.readings[0]
	if named := x.gateway.config.Registries.Hint(first.Host, first.Port); named != "" {
		x.reasons = append(x.reasons, named)
	} else {
		x.hint = "to allow it: --allow " + allowPattern(first)
	}
	if len(x.readings) > 1 {
		x.reasons = append(x.reasons, fmt.Sprintf("the request has %d readings, and each must be allowed", len(x.readings)))
	}
	return x.allow
}

func allowPattern(in *policy.Input) string {
	if in.Port == 80 || in.Port == 443 {
		return hostname.Join(in.Host, 0)
	}
	return hostname.Join(in.Host, in.Port)
}

func (x *exchange) checkCredentials() bool {
	x.plan.Withhold(x.withhold)
	if err := x.plan.Refusal(); err != nil {
		x.refuse(audit.ByGuard, err.Error())
		return false
	}
	x.credentials = x.plan.Names()
	echoes := func(in *policy.Input) bool { return in.Method == http.MethodTrace || in.Method == "TRACK" }
	if len(x.credentials) > 0 && slices.ContainsFunc(x.readings, echoes) {
		x.refuse(audit.ByGuard, "TRACE would send the credential back")
		return false
	}
	x.reasons = union(x.reasons, x.notes)
	return true
}
