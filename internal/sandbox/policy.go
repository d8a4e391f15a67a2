//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/livepolicy"
	"postern/policy"
)

const (
	phaseSetup = "setup"
	phaseTask  = "task"

	hostGuardrail = "/etc/postern/guardrail"
)

func (s *Sandbox) preparePolicy(ctx context.Context) (err error) {
	o := s.options.Policy
	sources := policy.Sources{
		Paths: o.Paths, Data: o.Data, Allow: o.Allow, AllowTCP: o.AllowTCP,
		Registries: s.registries.Origins(), Pinned: s.registries.Pinned(),
	}
	if o.BundleKey != "" {
		if sources.BundleKey, err = os.ReadFile(o.BundleKey); err != nil {
			return fmt.Errorf("--bundle-key: %w", err)
		}
	}
	s.policy, err = livepolicy.Open(ctx, livepolicy.Config{Sources: sources, Watch: o.Watch, BundleURL: o.BundleURL, Poll: o.BundlePoll, Client: s.client})
	if err != nil {
		return err
	}
	paths := slices.Clone(o.Guardrails)
	// One that cannot be read still applies, and so stops the start.
	if _, err := os.Lstat(hostGuardrail); !errors.Is(err, fs.ErrNotExist) {
		paths = append(paths, hostGuardrail)
	}
	for _, path := range paths {
		guardrail, err := policy.Load(ctx, policy.Sources{Paths: []string{path}, Guardrail: true})
		if err != nil {
			return fmt.Errorf("guardrail: %w", err)
		}
		s.guardrails = append(s.guardrails, guardrail)
	}
	for _, p := range append([]*policy.Policy{s.policy.First()}, s.guardrails...) {
		for _, warning := range p.Warnings() {
			s.voice.Print("warning: " + warning.String())
		}
	}
	if o.Mode == config.Observe {
		s.voice.Always("observe mode is on: what policy would refuse is let through, and recorded")
	}
	return nil
}

// Reload asks for the policy to be read again. Guardrails stay as they were at the start.
func (s *Sandbox) Reload() {
	select {
	case s.reload <- struct{}{}:
	default:
	}
}

func (s *Sandbox) followPolicy() {
	inForce := s.policy.First().Digest()
	s.policy.Follow(s.life, s.reload, func(next *policy.Policy) error {
		if err := s.SetPolicy(next); err != nil {
			return err
		}
		inForce = next.Digest()
		s.voice.Always(fmt.Sprintf("the new policy is in force: %.19s", inForce))
		return nil
	}, func(err error) {
		s.voice.Always("the old policy stays in force: " + err.Error())
		if err := s.log.Write(&audit.Record{Kind: audit.KindPolicy, Policy: inForce, Guardrails: s.start.Guardrails, Error: err.Error()}); err != nil {
			s.voice.Always(err.Error())
		}
	})
}
