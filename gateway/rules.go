package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"postern/audit"
	"postern/policy"
)

const (
	phaseSetup = "setup"
	phaseTask  = "task"
)

// rules are everything that a decision depends on, apart from the traffic. A
// change makes a new value.
type rules struct {
	policy     *policy.Policy
	guardrails []*policy.Policy
	sandbox    policy.Sandbox

	all              []*policy.Policy
	guardrailDigests []string
	budgets          map[policy.Kind]budgets
}

// budgets says which counters the rules read.
type budgets struct{ any, requests, bytesOut, bytesIn bool }

func newRules(p *policy.Policy, guardrails []*policy.Policy, sandbox policy.Sandbox) *rules {
	r := &rules{policy: p.Remembering(), sandbox: sandbox, budgets: map[policy.Kind]budgets{}, all: append([]*policy.Policy{p}, guardrails...)}
	for _, guardrail := range guardrails {
		r.guardrails, r.guardrailDigests = append(r.guardrails, guardrail.Remembering()), append(r.guardrailDigests, guardrail.Digest())
	}
	for _, kind := range []policy.Kind{policy.HTTP, policy.TCP} {
		reads := func(counter string) bool {
			return r.reads(kind, "usage", counter) || r.reads(kind, "usage", "host", counter)
		}
		r.budgets[kind] = budgets{r.reads(kind, "usage"), reads("requests"), reads("bytes_out"), reads("bytes_in")}
	}
	return r
}

func (r *rules) reads(kind policy.Kind, path ...string) bool {
	return slices.ContainsFunc(r.all, func(p *policy.Policy) bool { return p.Reads(kind, path...) })
}

// needs returns the body facts on which the decision about any reading depends.
func (r *rules) needs(ctx context.Context, readings []*policy.Input) (all policy.BodyFacts, err error) {
	for _, p := range r.all {
		for _, in := range readings {
			needed, err := p.Needs(ctx, in)
			if err != nil {
				return 0, err
			}
			all |= needed
		}
	}
	return all, nil
}

// SetPolicy puts p in force. When it returns, no new request passes under the
// old policy, and streams that p refuses are closed.
func (g *Gateway) SetPolicy(p *policy.Policy) error {
	if err := g.config.Log.StorePolicy(p.Digest(), p.Archive()); err != nil {
		return err
	}
	return g.changeRules(func(old *rules) (*rules, *audit.Record, error) {
		return newRules(p, old.guardrails, old.sandbox),
			&audit.Record{Kind: audit.KindPolicy, Policy: p.Digest(), Guardrails: old.guardrailDigests}, nil
	})
}

// SetGuardrails replaces the guardrails, as [Gateway.SetPolicy] does the policy.
func (g *Gateway) SetGuardrails(guardrails []*policy.Policy) error {
	for _, p := range guardrails {
		if err := g.config.Log.StorePolicy(p.Digest(), p.Archive()); err != nil {
			return err
		}
	}
	return g.changeRules(func(old *rules) (*rules, *audit.Record, error) {
		next := newRules(old.policy, guardrails, old.sandbox)
		return next, &audit.Record{Kind: audit.KindPolicy, Policy: old.policy.Digest(), Guardrails: next.guardrailDigests}, nil
	})
}

// Rules names what is in force: the policies by digest, and the phase.
type Rules struct {
	Policy     string   `json:"policy"`
	Guardrails []string `json:"guardrails"`
	Phase      string   `json:"phase"`
}

// Rules returns those in force now.
func (g *Gateway) Rules() Rules {
	r := g.rules.Load()
	return Rules{r.policy.Digest(), append([]string{}, r.guardrailDigests...), r.sandbox.Phase}
}

// BeginTask moves from the phase "setup" to "task", as [Gateway.SetPolicy]
// changes the policy. There is no way back.
func (g *Gateway) BeginTask() error {
	return g.changeRules(func(old *rules) (*rules, *audit.Record, error) {
		if old.sandbox.Phase != phaseSetup {
			return nil, nil, errors.New("the sandbox is past its setup phase")
		}
		sandbox := old.sandbox
		sandbox.Phase = phaseTask
		return newRules(old.policy, old.guardrails, sandbox), &audit.Record{Kind: audit.KindPhase, Phase: phaseTask}, nil
	})
}

func (g *Gateway) changeRules(change func(old *rules) (*rules, *audit.Record, error)) error {
	g.rulesMu.Lock()
	next, record, err := change(g.rules.Load())
	if err == nil {
		if err = g.config.Log.Write(record); err != nil {
			err = fmt.Errorf("the change cannot be recorded, so it is not made: %w", err)
		} else {
			g.rules.Store(next)
		}
	}
	g.rulesMu.Unlock()
	if err != nil {
		return err
	}
	g.reconsiderAll()
	return nil
}

func (g *Gateway) reconsiderAll() {
	for _, open := range g.flows.list() {
		open.reconsider()
	}
}
