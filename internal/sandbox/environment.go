//go:build linux

package sandbox

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// shortestSecret keeps a tiny secret from matching honest text by chance.
const shortestSecret = 8

// Environment returns the variables that Postern itself gives a guest.
func (g *Guest) Environment() []string {
	env, _ := g.profile.registries.GuestSettings()
	env = append(env, g.agentSettings().Variables()...)
	env = append(env, g.credentials.GuestEnv()...)
	for _, name := range slices.Sorted(maps.Keys(g.inherited.Canaries)) {
		env = append(env, name+"="+g.inherited.Canaries[name])
	}
	return env
}

// guestEnvironment adds the user's variables, which may replace no placeholder and hold no secret.
func (g *Guest) guestEnvironment() ([]string, error) {
	env := g.Environment()
	for _, variable := range g.options.Task.Env {
		_, isCanary := g.inherited.Canaries[variable.Name]
		if isCanary || slices.ContainsFunc(g.credentials.GuestEnv(), func(entry string) bool { return strings.HasPrefix(entry, variable.Name+"=") }) {
			return nil, fmt.Errorf("--env %s would replace a placeholder or a canary: remove it", variable.Name)
		}
		if name := g.SecretIn(variable.Value); name != "" {
			return nil, fmt.Errorf("--env %s holds the secret of credential %s, which must stay outside the guest: remove it", variable.Name, name)
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env, nil
}

// SecretIn returns the name of a credential whose value is in text, or "".
func (g *Guest) SecretIn(text string) string {
	for name, secret := range g.credentials.Secrets() {
		if text == string(secret) || len(secret) >= shortestSecret && bytes.Contains([]byte(text), secret) {
			return name
		}
	}
	return ""
}
