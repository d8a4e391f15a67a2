//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"slices"

	"postern/dns/hostname"
	"postern/gateway/credential"
)

func (s *Sandbox) prepareCredentials(ctx context.Context) error {
	specs, err := s.options.Credentials.Specs()
	if err != nil {
		return err
	}
	for _, secret := range s.options.Credentials.Secrets {
		specs[secret.Name] = s.alwaysSentToRegistry(specs[secret.Name])
	}
	options := credential.Options{Dir: s.options.Credentials.Dir, Client: s.profile.client, Placeholders: s.inherited.Placeholders, Given: s.addRegistryLogins(specs)}
	s.credentials, err = credential.Open(ctx, specs, options)
	return err
}

// alwaysSentToRegistry has the gateway send a --secret that is only for
// registries, since package managers do not know its variable.
func (s *Sandbox) alwaysSentToRegistry(spec credential.Spec) credential.Spec {
	if slices.ContainsFunc(spec.Hosts, func(p hostname.Pattern) bool { return s.profile.registries.KindAt(p) == "" }) {
		return spec
	}
	switch s.profile.registries.KindAt(spec.Hosts[0]) {
	case "pypi":
		spec.Basic = &credential.Basic{Username: "__token__"}
	case "cargo":
		spec.Header = "Authorization"
	default:
		spec.Header, spec.Scheme = "Authorization", "Bearer"
	}
	return spec
}

// addRegistryLogins adds a spec for each registry that has a login and no other credential, and returns their secrets.
func (s *Sandbox) addRegistryLogins(specs map[string]credential.Spec) map[string]string {
	given := map[string]string{}
	for _, login := range s.profile.registries.Logins() {
		taken := false
		for _, spec := range specs {
			taken = taken || slices.ContainsFunc(spec.Hosts, func(p hostname.Pattern) bool { return p.Match(login.Host.Host, login.Host.Port) })
		}
		if taken {
			continue
		}
		name := fmt.Sprintf("%s-registry-%d", login.Kind, len(given)+1)
		spec := credential.Spec{Hosts: []hostname.Pattern{login.Host}, From: name, AllowHTTP: login.Plain}
		if login.Bearer {
			spec.Header, spec.Scheme = "Authorization", "Bearer"
		} else {
			spec.Basic = &credential.Basic{Username: login.Username}
		}
		specs[name], given[name] = spec, login.Password
	}
	return given
}
