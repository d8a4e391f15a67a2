//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"sync"

	"postern/audit"
	"postern/policy"
)

// Reload asks for the policy to be read again. Guardrails stay as they were at the start.
func (p *Profile) Reload() {
	select {
	case p.reload <- struct{}{}:
	default:
	}
}

// Follow keeps the profile's sandboxes on its newest good policy, until ctx ends.
// No sandbox waits for another, neither in one change nor for the next.
func (p *Profile) Follow(ctx context.Context) {
	announced := make(chan struct{})
	close(announced)
	// change prints line once all members have acted, and after the lines of earlier changes.
	change := func(act func(*Sandbox) error, line string) {
		acting := p.startOnMembers(act)
		earlier, own := announced, make(chan struct{})
		announced = own
		go func() {
			defer close(own)
			acting.Wait()
			<-earlier
			p.Notifier.Always(line)
		}()
	}
	accepted := func(next *policy.Policy) error {
		p.mu.Lock()
		p.current = next
		p.mu.Unlock()
		change((*Sandbox).applyCurrentPolicy, fmt.Sprintf("the new policy is in force: %.19s", next.Digest()))
		p.warnAbout("", next)
		return nil
	}
	refused := func(cause error) {
		record := func(s *Sandbox) error { return s.recordRefusedPolicy(cause) }
		change(record, "the old policy stays in force: "+cause.Error())
	}
	p.source.Follow(ctx, p.reload, accepted, refused)
	<-announced
}

// startOnMembers runs act for all members side by side. It ends a sandbox for
// which act fails, since that one would go on under the wrong rules.
func (p *Profile) startOnMembers(act func(*Sandbox) error) *sync.WaitGroup {
	p.mu.Lock()
	defer p.mu.Unlock()
	var acting sync.WaitGroup
	for s := range p.members {
		acting.Go(func() {
			err := s.onceThereIsRoom(func() error { return s.withRules(act) })
			if err != nil {
				s.Guest.Stop(Failure(err))
			}
		})
	}
	return &acting
}

// withRules runs act under rulesMu, unless the sandbox is ending.
func (s *Sandbox) withRules(act func(*Sandbox) error) error {
	s.rulesMu.Lock()
	defer s.rulesMu.Unlock()
	select {
	case <-s.Guest.life.Done():
		return nil
	default:
		return act(s)
	}
}

func (p *Profile) policy() *policy.Policy {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (p *Profile) addMember(s *Sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members[s] = true
}

func (p *Profile) removeMember(s *Sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.members, s)
}

// applyCurrentPolicy needs rulesMu. A sandbox that is late skips to the newest policy.
func (s *Sandbox) applyCurrentPolicy() error {
	current := s.profile.policy()
	if current.Digest() == s.Gateway.Rules().Policy {
		return nil
	}
	return s.Gateway.SetPolicy(current)
}

func (s *Sandbox) recordRefusedPolicy(cause error) error {
	inForce := s.Gateway.Rules()
	return s.log.Write(&audit.Record{Kind: audit.KindPolicy, Policy: inForce.Policy, Guardrails: inForce.Guardrails, Error: cause.Error()})
}
