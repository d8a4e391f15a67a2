//go:build linux

package sandbox

import (
	"fmt"

	"postern/policy"
)

// maxWarnings keeps the warnings of one policy from filling the notifier's backlog.
const maxWarnings = 40

func (p *Profile) warnAtStart() {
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
