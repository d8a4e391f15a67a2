//go:build linux

package sandbox

import (
	"fmt"
	"maps"
	"slices"

	"postern/dns/hostname"
	"postern/policy"
)

// maxWarnings keeps the warnings of one policy from filling the notifier's backlog.
const maxWarnings = 40

func (p *Profile) warnAtStart() {
	for _, warning := range p.options.Warnings {
		p.Notifier.Always("warning: " + warning)
	}
	p.warnAboutTunnels()
	p.warnAbout("", p.current)
	for _, guardrail := range p.guardrails {
		p.warnAbout("guardrail: ", guardrail)
	}
	if p.shadow != nil {
		p.warnAbout("shadow policy: ", p.shadow)
	}
}

// warnAbout prints a policy's warnings. No guest causes them, so they are not held to a rate.
func (p *Profile) warnAbout(role string, loaded *policy.Policy) {
	warnings := append(loaded.WarningsIfRedacted(p.options.Audit.Redact), loaded.Warnings()...)
	for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
		p.Notifier.Always("warning: " + role + warning.String())
	}
	if more := len(warnings) - maxWarnings; more > 0 {
		p.Notifier.Always(fmt.Sprintf("warning: %sand %d more: `postern policy check` lists them all", role, more))
	}
}

// warnAboutTunnels names each --allow-tcp that the gateway will not follow, since it reads what goes to that port.
func (p *Profile) warnAboutTunnels() {
	// A fault in the credentials stops the start later.
	specs, _ := p.options.Credentials.Specs()
	for _, tunnel := range p.options.Policy.AllowTCP {
		warn := func(owner string) {
			p.Notifier.Always(fmt.Sprintf("warning: --allow-tcp %s opens no tunnel where %s is, since the gateway must read that traffic: use --allow for HTTP(S), or remove one of the two", tunnel, owner))
		}
		overlaps := func(bound hostname.Pattern) bool {
			host, other := sampleHost(bound), sampleHost(tunnel)
			return bound.Match(other, tunnel.Port) || tunnel.MatchHost(host) && bound.Match(host, tunnel.Port)
		}
		for _, name := range slices.Sorted(maps.Keys(specs)) {
			if slices.ContainsFunc(specs[name].Hosts, overlaps) {
				warn("the credential " + name)
			}
		}
		if !tunnel.Subdomains && p.registries.Covers(tunnel.Host, tunnel.Port) {
			warn("a registry")
		}
	}
}

// sampleHost returns a host that a pattern matches.
func sampleHost(pattern hostname.Pattern) string {
	if pattern.Subdomains {
		return "any." + pattern.Host
	}
	return pattern.Host
}
