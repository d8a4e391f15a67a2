package gateway

import (
	"errors"
	"fmt"

	"postern/audit"
	"postern/gateway/internal/rules"
	"postern/policy"
)

const (
	phaseSetup = "setup"
	phaseTask  = "task"
)

// SetPolicy puts p in force. When it returns, no new request passes under the
// old policy, and streams that p refuses are closed.
func (g *Gateway) SetPolicy(p *policy.Policy) error {
	if err := g.storePolicies(p); err != nil {
		return err
	}
	return g.judge.Change(func(old *rules.Set) (*rules.Set, error) {
		return g.recordPolicies(withGuardrails(p, old.Guardrails()), old.Sandbox)
	})
}

// SetGuardrails replaces the guardrails, as [Gateway.SetPolicy] does the policy.
func (g *Gateway) SetGuardrails(guardrails []*policy.Policy) error {
	if err := g.storePolicies(guardrails...); err != nil {
		return err
	}
	return g.judge.Change(func(old *rules.Set) (*rules.Set, error) {
		return g.recordPolicies(withGuardrails(old.Policy(), guardrails), old.Sandbox)
	})
}

func withGuardrails(p *policy.Policy, guardrails []*policy.Policy) []*policy.Policy {
	return append([]*policy.Policy{p}, guardrails...)
}

func (g *Gateway) storePolicies(all ...*policy.Policy) error {
	for _, p := range all {
		if err := g.config.Log.StorePolicy(p.Digest(), p.Archive()); err != nil {
			return err
		}
	}
	return nil
}

func (g *Gateway) recordPolicies(all []*policy.Policy, sandbox policy.Sandbox) (*rules.Set, error) {
	next := rules.New(all, sandbox)
	return next, g.recordChange(&audit.Record{Kind: audit.KindPolicy, Policy: next.Policy().Digest(), Guardrails: next.GuardrailDigests})
}

func (g *Gateway) recordChange(record *audit.Record) error {
	if err := g.config.Log.Write(record); err != nil {
		return fmt.Errorf("the change cannot be recorded, so it is not made: %w", err)
	}
	return nil
}

// Rules names what is in force: the policies by digest, and the phase.
type Rules struct {
	Policy     string   `json:"policy"`
	Guardrails []string `json:"guardrails"`
	Phase      string   `json:"phase"`
}

// Rules returns those in force now.
func (g *Gateway) Rules() Rules {
	current := g.judge.Rules()
	return Rules{current.Policy().Digest(), append([]string{}, current.GuardrailDigests...), current.Sandbox.Phase}
}

// BeginTask moves from the phase "setup" to "task", as [Gateway.SetPolicy]
// changes the policy. There is no way back.
func (g *Gateway) BeginTask() error {
	return g.judge.Change(func(old *rules.Set) (*rules.Set, error) {
		if old.Sandbox.Phase != phaseSetup {
			return nil, errors.New("the sandbox is past its setup phase")
		}
		sandbox := old.Sandbox
		sandbox.Phase = phaseTask
		return rules.New(old.All, sandbox), g.recordChange(&audit.Record{Kind: audit.KindPhase, Phase: phaseTask})
	})
}
