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
func (s *Sandbox) Environment() []string {
	env, _ := s.profile.registries.GuestSettings()
	env = append(env, s.credentials.GuestEnv()...)
	for _, name := range slices.Sorted(maps.Keys(s.inherited.Canaries)) {
		env = append(env, name+"="+s.inherited.Canaries[name])
	}
	return env
}

// guestEnvironment adds the user's variables, which may replace no placeholder and hold no secret.
func (s *Sandbox) guestEnvironment() ([]string, error) {
	env := s.Environment()
	for _, variable := range s.options.Task.Env {
		_, isCanary := s.inherited.Canaries[variable.Name]
		if isCanary || slices.ContainsFunc(s.credentials.GuestEnv(), func(entry string) bool { return strings.HasPrefix(entry, variable.Name+"=") }) {
			return nil, fmt.Errorf("--env %s would replace a placeholder or a canary: remove it", variable.Name)
		}
		if name := s.SecretIn(variable.Value); name != "" {
			return nil, fmt.Errorf("--env %s holds the secret of credential %s, which must stay outside the guest: remove it", variable.Name, name)
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env, nil
}

// SecretIn returns the name of a credential whose value is in text, or "".
func (s *Sandbox) SecretIn(text string) string {
	for name, secret := range s.credentials.Secrets() {
		if text == string(secret) || len(secret) >= shortestSecret && bytes.Contains([]byte(text), secret) {
			return name
		}
	}
	return ""
}
