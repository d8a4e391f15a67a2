//go:build linux

package sandbox

import "postern/policy"

// gitOverHTTPS returns the hosts whose SSH-style remotes would otherwise lead nowhere.
func (g *Guest) gitOverHTTPS() []string {
	const host = "github.com"
	tunnel, err := g.profile.policy().Decide(g.life, policy.TCP, &policy.Input{Host: host, Port: 22})
	if err == nil && tunnel.Allow {
		return nil
	}
	return []string{host}
}
