//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"postern/dns/hostname"
	"postern/policy"
)

// A Narrowing is what a caller takes away from a profile. It is asked as
// guardrails are, so it can add nothing.
type Narrowing struct {
	// Hosts, unless it is nil, lists the only ones to reach.
	Hosts []hostname.Pattern `json:"hosts"`
	// Rego holds modules, and Locks the contents of lockfiles.
	Rego  []string `json:"rego,omitempty"`
	Locks []string `json:"locks,omitempty"`
}

// A Refused is a fault in what a caller asked for.
type Refused struct{ error }

// guardrailsFor returns the profile's, and those that n stands for.
func (p *Profile) guardrailsFor(ctx context.Context, n Narrowing) ([]*policy.Policy, error) {
	var all []policy.Sources
	if n.Hosts != nil {
		all = append(all, policy.Sources{Allow: n.Hosts, AllowTCP: n.Hosts})
	}
	if len(n.Rego) > 0 {
		all = append(all, policy.Sources{Modules: n.Rego, Untrusted: true})
	}
	if len(n.Locks) > 0 {
		// The registry gate enforces them. This puts their digests on record.
		pinned := policy.Sources{Pinned: map[string]string{}, Modules: []string{"package postern.http\n\nallow := true\n", "package postern.tcp\n\nallow := true\n"}}
		for _, lock := range n.Locks {
			pinned.Pinned[fmt.Sprintf("lock sha256:%x", sha256.Sum256([]byte(lock)))] = "caller"
		}
		all = append(all, pinned)
	}
	guardrails := slices.Clone(p.guardrails)
	for _, sources := range all {
		sources.Guardrail = true
		guardrail, err := policy.Load(ctx, sources)
		if err != nil {
			return nil, Refused{err}
		}
		guardrails = append(guardrails, guardrail)
	}
	return guardrails, nil
}

// Narrow replaces the caller's hosts and Rego. Its lockfiles stay as they were at the start.
func (s *Sandbox) Narrow(ctx context.Context, n Narrowing) error {
	guardrails, err := s.profile.guardrailsFor(ctx, n)
	if err != nil {
		return err
	}
	return s.setGuardrails(guardrails)
}
