package gateway

import (
	"cmp"
	"net/netip"
	"slices"

	"postern/dns"
	"postern/gateway/internal/ca"
	"postern/gateway/internal/github"
	"postern/policy"
)

// State is what a gateway takes over from the one that served its guest before.
// It holds the CA's key, so it must stay on the host. Grants and the last minute are no part of it.
type State struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
	// AddressRange holds the names' made-up addresses. Zero means [dns.DefaultRange]. See [CheckAddressRange].
	AddressRange netip.Prefix `json:"address_range,omitzero"`
	// Names are in the order of their addresses.
	Names []string                   `json:"names,omitempty"`
	Usage policy.Counters            `json:"usage"`
	Hosts map[string]policy.Counters `json:"hosts,omitempty"`
	Phase string                     `json:"phase,omitempty"`
	Marks []string                   `json:"marks,omitempty"`
	Cut   bool                       `json:"cut,omitempty"`
	// GitHub holds what input.github is made from. Only a gateway can use it.
	GitHub []github.Entry `json:"github,omitempty"`
}

// NewState makes a CA, so that a guest can trust a gateway that does not exist yet.
func NewState(sandbox string) (*State, error) {
	authority, err := ca.New(sandbox)
	if err != nil {
		return nil, err
	}
	key, err := authority.Key()
	return &State{Certificate: authority.PEM(), Key: key}, err
}

// State returns a copy of the gateway's.
func (g *Gateway) State() *State {
	used, usedByHost := g.judge.Usage()
	sandbox := g.judge.Rules().Sandbox
	return &State{
		Certificate: g.config.State.Certificate, Key: g.config.State.Key,
		AddressRange: g.config.State.AddressRange, Names: g.resolver.Table.Names(),
		Phase: sandbox.Phase, Marks: slices.Clone(sandbox.Marks), Cut: g.judge.IsCut(), Usage: used, Hosts: usedByHost,
		GitHub: g.parser.GitHub.Entries(),
	}
}

// table returns one that gives each of the state's names its old address.
func (s *State) table(maxNames int) (*dns.Table, error) {
	// A stored guest keeps its range, even where today's settings would call it too small.
	if err := CheckAddressRange(s.AddressRange, Upstream{}, Limits{Names: 1}); err != nil {
		return nil, err
	}
	table := dns.NewTableIn(cmp.Or(s.AddressRange, dns.DefaultRange), maxNames)
	for _, name := range s.Names {
		if _, err := table.Address(name); err != nil {
			return nil, err
		}
	}
	return table, nil
}
