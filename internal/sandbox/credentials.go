//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"slices"

	"postern/dns/hostname"
	"postern/gateway/credential"
)

func (g *Guest) prepareCredentials(ctx context.Context) error {
	specs, err := g.options.Credentials.Specs()
	if err != nil {
		return err
	}
	for _, secret := range g.options.Credentials.Secrets {
		specs[secret.Name] = g.alwaysSentToRegistry(specs[secret.Name])
	}
	options := credential.Options{Dir: g.options.Credentials.Dir, Client: g.profile.client, Placeholders: g.inherited.Placeholders, Given: g.addRegistryLogins(specs)}
	g.credentials, err = credential.Open(ctx, specs, options)
	return err
}

// alwaysSentToRegistry has the gateway send a --secret that is only for
// registries, since package managers do not know its variable.
func (g *Guest) alwaysSentToRegistry(spec credential.Spec) credential.Spec {
	if slices.ContainsFunc(spec.Hosts, func(p hostname.Pattern) bool { return g.profile.registries.KindAt(p) == "" }) {
		return spec
	}
	switch g.profile.registries.KindAt(spec.Hosts[0]) {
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
func (g *Guest) addRegistryLogins(specs map[string]credential.Spec) map[string]string {
	given := map[string]string{}
	for _, login := range g.profile.registries.Logins() {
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
