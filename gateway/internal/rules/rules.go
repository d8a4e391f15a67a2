// Package rules holds everything that a decision depends on, apart from the traffic.
package rules

import (
	"context"
	"slices"

	"postern/policy"
)

// A Set is never changed. A change of rules makes a new one.
type Set struct {
	Sandbox policy.Sandbox
	// All are the policy and then the guardrails, each with a memory of its own.
	All              []*policy.Policy
	GuardrailDigests []string

	HTTP, TCP Reads
}

// Reads says which parts of the input the rules for one kind of traffic read.
type Reads struct {
	Git, GraphQL, Time      bool
	Findings, NestedGraphQL bool
	GitHub, GitHubIDs       bool
	// Usage is set if any counter is read.
	Usage, Requests, BytesOut, BytesIn, Tokens bool
}

// SeesMoreGraphQL reports whether the facts that were found for before can be too few for r.
func (r Reads) SeesMoreGraphQL(before Reads) bool {
	return r.GraphQL && !before.GraphQL || r.NestedGraphQL && !before.NestedGraphQL
}

// New returns the set of a policy and the guardrails that follow it.
func New(all []*policy.Policy, sandbox policy.Sandbox) *Set {
	s := &Set{Sandbox: sandbox}
	for i, p := range all {
		s.All = append(s.All, p.Remembering())
		if i > 0 {
			s.GuardrailDigests = append(s.GuardrailDigests, p.Digest())
		}
	}
	s.HTTP = s.findReads(policy.HTTP)
	s.TCP = s.findReads(policy.TCP)
	return s
}

func (s *Set) findReads(kind policy.Kind) Reads {
	reads := func(path ...string) bool {
		return slices.ContainsFunc(s.All, func(p *policy.Policy) bool { return p.Reads(kind, path...) })
	}
	counts := func(counter string) bool {
		return reads("usage", counter) || reads("usage", "host", counter) ||
			reads("usage", "last_minute", counter) || reads("usage", "host", "last_minute", counter)
	}
	return Reads{
		Findings:      reads("findings"),
		NestedGraphQL: reads("graphql", "all_fields") || reads("github", "ids"),
		GitHub:        reads("github"),
		GitHubIDs:     reads("github", "ids"),
		Git:           reads("git"),
		GraphQL:       reads("graphql"),
		Time:          reads("time"),
		Usage:         reads("usage"),
		Requests:      counts("requests"),
		BytesOut:      counts("bytes_out") || counts("bytes_sent"),
		BytesIn:       counts("bytes_in"),
		Tokens:        counts("tokens"),
	}
}

// ReadsGraphQLIn reports whether a reading's query is to be searched for GraphQL. Rules
// about one origin's GraphQL must not get another origin's URLs refused.
func (s *Set) ReadsGraphQLIn(in *policy.Input) bool {
	if !s.HTTP.GraphQL && !s.HTTP.GitHubIDs || len(in.Query) == 0 {
		return false
	}
	return slices.ContainsFunc(s.All, func(p *policy.Policy) bool { return p.ReadsFor(in, "graphql") || p.ReadsFor(in, "github", "ids") })
}

// Policy returns the sandbox's own policy.
func (s *Set) Policy() *policy.Policy { return s.All[0] }

// Guardrails returns those that must allow too.
func (s *Set) Guardrails() []*policy.Policy { return s.All[1:] }

// Of returns what the rules for a kind of flow read.
func (s *Set) Of(kind policy.Kind) *Reads {
	if kind == policy.TCP {
		return &s.TCP
	}
	return &s.HTTP
}

// A Failure is an error of a policy, as opposed to a fault of the request.
type Failure struct{ Err error }

func (f Failure) Error() string { return "the policy failed: " + f.Err.Error() }

func (f Failure) Unwrap() error { return f.Err }

// Needs returns the body facts on which the decision about any reading depends.
func (s *Set) Needs(readings []*policy.Input) (policy.BodyFacts, error) {
	var all policy.BodyFacts
	for _, p := range s.All {
		for _, in := range readings {
			// The end of the sandbox is no failure of the policy, which has its own timeout.
			needed, err := p.Needs(context.Background(), in)
			if err != nil {
				return 0, Failure{err}
			}
			all |= needed
		}
	}
	return all, nil
}
