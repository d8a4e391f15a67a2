//go:build linux

package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/credential"
)

// shortestSecret keeps a tiny secret from matching honest text by chance.
const shortestSecret = 8

func (s *Sandbox) prepareCredentials(ctx context.Context) error {
	specs, err := s.options.Credentials.Specs()
	if err != nil {
		return err
	}
	given := map[string]string{}
	for _, login := range s.registries.Logins() {
		// The operator's own credential for that host goes before what a client's settings hold.
		if slices.ContainsFunc(slices.Collect(maps.Values(specs)), func(spec credential.Spec) bool {
			_, isLogin := given[spec.From]
			return !isLogin && slices.ContainsFunc(spec.Hosts, func(p hostname.Pattern) bool { return p.Match(login.Host.Host, login.Host.Port) })
		}) {
			continue
		}
		name := fmt.Sprintf("%s-registry-%d", login.Kind, len(given)+1)
		spec := credential.Spec{Hosts: []hostname.Pattern{login.Host}, Paths: []string{login.Paths}, From: name, AllowHTTP: login.Plain}
		if login.Bearer {
			spec.Header, spec.Scheme = "Authorization", "Bearer"
		} else {
			spec.Basic = &credential.Basic{Username: login.Username}
		}
		specs[name], given[name] = spec, login.Password
	}
	s.credentials, err = credential.Open(ctx, specs, credential.Options{Dir: s.options.Credentials.Dir, Client: s.client, Given: given})
	return err
}

// Environment returns the variables that Postern itself gives a guest.
func (s *Sandbox) Environment() []string {
	env := slices.Concat(s.registries.GuestEnv(), s.credentials.GuestEnv())
	for _, name := range slices.Sorted(maps.Keys(s.canaries)) {
		env = append(env, name+"="+s.canaries[name])
	}
	return env
}

// guestEnvironment adds the user's variables, which may replace no placeholder and hold no secret.
func (s *Sandbox) guestEnvironment() ([]string, error) {
	env := s.Environment()
	for _, variable := range s.options.Task.Env {
		_, isCanary := s.canaries[variable.Name]
		if isCanary || slices.ContainsFunc(s.credentials.GuestEnv(), func(entry string) bool { return strings.HasPrefix(entry, variable.Name+"=") }) {
			return nil, fmt.Errorf("--env %s would replace a placeholder or a canary: remove it", variable.Name)
		}
		if name := s.secretIn(variable.Value); name != "" {
			return nil, fmt.Errorf("--env %s holds the secret of credential %s, which must stay outside the guest: remove it", variable.Name, name)
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env, nil
}

// secretIn returns the name of a credential whose value is in text, or "".
func (s *Sandbox) secretIn(text string) string {
	for name, secret := range s.credentials.Secrets() {
		if text == string(secret) || len(secret) >= shortestSecret && bytes.Contains([]byte(text), secret) {
			return name
		}
	}
	return ""
}
