package auditlog

import (
	"slices"
	"strings"
	"time"

	"postern/audit"
	"postern/dns/hostname"
)

// A Filter picks records. Its zero value picks all.
type Filter struct {
	// Sandboxes are ids, or their beginnings.
	Sandboxes []string
	Labels    map[string]string
	// A host with no port stands for every port.
	Hosts        []hostname.Pattern
	Decision     audit.Answer
	Since, Until time.Time
}

func (f Filter) hasSandbox(id string) bool {
	return len(f.Sandboxes) == 0 || slices.ContainsFunc(f.Sandboxes, func(start string) bool { return strings.HasPrefix(id, start) })
}

func (f Filter) hasLabels(labels map[string]string) bool {
	for key, want := range f.Labels {
		if got, set := labels[key]; !set || got != want {
			return false
		}
	}
	return true
}

func (f Filter) hasTime(t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || !t.After(f.Until))
}

// hasDecision takes a dropped packet as a refusal.
func (f Filter) hasDecision(r *audit.Record) bool {
	return f.Decision == "" || r.Decision == f.Decision || f.Decision == audit.Deny && r.Kind == audit.KindPacket
}

// MatchHost reports whether target is at pattern, on any port unless pattern names one.
func MatchHost(pattern hostname.Pattern, target audit.Target) bool {
	return pattern.MatchHost(target.Host) && (pattern.Port == 0 || pattern.Port == target.Port)
}

// Matcher returns a test that must see every record in order. A result goes with its decision.
func (f Filter) Matcher() func(*audit.Record) bool {
	labelled := map[string]bool{}
	shown := Pending[bool]{}
	return func(r *audit.Record) bool {
		if r.Kind == audit.KindStart && len(f.Labels) > 0 {
			labelled[r.Sandbox] = f.hasLabels(r.Labels)
		}
		if r.Kind == audit.KindReport && labelled[r.Parent] {
			labelled[r.Sandbox] = true
		}
		if len(f.Labels) > 0 && !labelled[r.Sandbox] || !f.hasSandbox(r.Sandbox) {
			return false
		}
		if len(f.Hosts) == 0 && f.Decision == "" {
			return f.hasTime(r.Time)
		}
		if r.Kind == audit.KindResult {
			passes, _ := shown.Take(r)
			return passes
		}
		passes := f.hasTime(r.Time) && f.hasDecision(r)
		if passes && len(f.Hosts) > 0 {
			target := r.Target()
			passes = slices.ContainsFunc(f.Hosts, func(p hostname.Pattern) bool { return MatchHost(p, target) })
		}
		if passes && ExpectsResult(r) {
			shown.Put(r, true)
		}
		return passes
	}
}
