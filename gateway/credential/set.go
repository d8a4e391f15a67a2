package credential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/scrub"
)

const tokenUsername = "x-access-token"

// Options say how sources and token endpoints are reached.
type Options struct {
	// Dir is the base of relative file: paths, and where exec: commands run.
	// The default is the working folder.
	Dir string
	// Client calls token endpoints. It is never allowed to follow a redirect.
	// The default dials directly and trusts the system's roots.
	Client *http.Client
	// Given holds secrets that the caller has read itself, under the text that
	// a Spec has as its From.
	Given map[string]string
	// Placeholders are those of an earlier Set, for a guest that still holds them.
	Placeholders map[string][]string
}

// A Set holds the credentials of one sandbox. It is safe for concurrent use,
// and printing it shows no secret.
type Set struct {
	credentials []*credential // in order of name
	known       scrub.Scrubber
	cookies     issuedCookies
	issued      issuedKeys
}

// Open checks the specs, reads every source and makes new placeholders. Its
// errors name the credential.
func Open(ctx context.Context, specs map[string]Spec, opts Options) (*Set, error) {
	names := slices.Sorted(maps.Keys(specs))
	// No command runs for a configuration that is wrong further down.
	for _, name := range names {
		if !validName.MatchString(name) {
			return nil, errors.New("the name of a credential has 1 to 128 letters, digits, dots, - and _")
		}
		if err := specs[name].validate(); err != nil {
			return nil, fmt.Errorf("credential %s: %w", name, err)
		}
	}
	s := &Set{cookies: newIssuedCookies(), issued: newIssuedKeys()}
	owners := map[string]string{}
	for _, name := range names {
		c, err := openCredential(ctx, name, specs[name], opts)
		if err != nil {
			return nil, err
		}
		for _, entry := range c.guestEnv {
			variable, _, _ := strings.Cut(entry, "=")
			if other, taken := owners[variable]; taken {
				return nil, fmt.Errorf("credentials %s and %s both set the guest's $%s: merge them, or give one another `env`", other, name, variable)
			}
			owners[variable] = name
		}
		s.credentials = append(s.credentials, c)
		s.known = append(s.known, &c.known)
	}
	return s, nil
}

// GuestEnv returns the guest's NAME=placeholder entries.
func (s *Set) GuestEnv() (env []string) {
	for _, c := range s.credentials {
		env = append(env, c.guestEnv...)
	}
	return env
}

// Placeholders returns each credential's, for [Options].
func (s *Set) Placeholders() map[string][]string {
	all := map[string][]string{}
	for _, c := range s.credentials {
		all[c.name] = slices.Clone(c.placeholders)
	}
	return all
}

// A GitLogin is what the guest's git offers when an origin asks who it is.
type GitLogin struct {
	// Origin is scheme://host[:port]. The host may start with "*.".
	Origin   string
	Username string
	// Password is a placeholder.
	Password string
}

// GitLogins returns one login for each origin that a placeholder is bound to.
func (s *Set) GitLogins() (logins []GitLogin) {
	for _, c := range s.credentials {
		if c.spec.Env == "" {
			continue
		}
		for _, origin := range c.origins() {
			if !slices.ContainsFunc(logins, func(l GitLogin) bool { return l.Origin == origin }) {
				logins = append(logins, GitLogin{origin, cmp.Or(c.spec.GitUsername, tokenUsername), c.placeholders[0]})
			}
		}
	}
	return logins
}

func (c *credential) origins() (origins []string) {
	for _, p := range c.spec.Hosts {
		host := p.Host
		if p.Subdomains {
			host = "*." + host
		}
		origins = append(origins, hostname.Origin("https", host, p.Port))
		if c.spec.AllowHTTP {
			origins = append(origins, hostname.Origin("http", host, p.Port))
		}
	}
	return origins
}

// Binds reports whether a credential is bound to the canonical host and the
// port. A host with no port counts for both 80 and 443.
func (s *Set) Binds(host string, port uint16) bool {
	return slices.ContainsFunc(s.credentials, func(c *credential) bool { return c.binds(host, port) })
}

// Masks reports whether the header may carry a credential, and so must be
// hidden from policy and logs.
func (s *Set) Masks(header string) bool {
	return carrier.IsSensitiveHeader(header) ||
		slices.ContainsFunc(s.credentials, func(c *credential) bool { return c.namesHeader(header) })
}

// MasksQuery is [Set.Masks] for a query parameter.
func (s *Set) MasksQuery(name string) bool {
	return carrier.IsSensitiveParameter(name) ||
		slices.ContainsFunc(s.credentials, func(c *credential) bool { return c.namesParameter(name) })
}

// Secrets returns the values last read, by credential name. The further secrets
// of a credential are under NAME/PART, such as ci/refresh_token.
func (s *Set) Secrets() map[string][]byte {
	secrets := map[string][]byte{}
	for _, c := range s.credentials {
		c.mu.Lock()
		for name, value := range c.current {
			secrets[name] = []byte(value.Reveal())
		}
		c.mu.Unlock()
	}
	return secrets
}

// Redact replaces every present and earlier secret in text, escaped and base64
// forms included.
func (s *Set) Redact(text string) string { return s.known.Redact(text) }
