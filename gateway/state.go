package gateway

import (
	"postern/gateway/internal/ca"
	"postern/policy"
)

// State is what a gateway takes over from the one that served its guest before.
// It holds the CA's key, so it must stay on the host. Grants are no part of it.
type State struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
	// Names are in the order of their addresses.
	Names []string                   `json:"names,omitempty"`
	Usage policy.Counters            `json:"usage"`
	Hosts map[string]policy.Counters `json:"hosts,omitempty"`
	Phase string                     `json:"phase,omitempty"`
	Cut   bool                       `json:"cut,omitempty"`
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
	s := &State{
		Certificate: g.config.State.Certificate, Key: g.config.State.Key, Names: g.resolver.Table.Names(),
		Phase: g.rules.Load().sandbox.Phase, Cut: g.cut.Load(), Hosts: map[string]policy.Counters{},
	}
	g.usage.mu.Lock()
	defer g.usage.mu.Unlock()
	s.Usage = g.usage.total
	for host, counters := range g.usage.hosts {
		s.Hosts[host] = *counters
	}
	return s
}

func (g *Gateway) takeOver(s *State) (err error) {
	for _, name := range s.Names {
		if _, err := g.resolver.Table.Address(name); err != nil {
			return err
		}
	}
	g.usage.total, g.usage.hosts = s.Usage, map[string]*policy.Counters{}
	for host, counters := range s.Hosts {
		g.usage.hosts[host] = &counters
	}
	g.cut.Store(s.Cut)
	g.authority, err = ca.Open(s.Certificate, s.Key)
	return err
}
