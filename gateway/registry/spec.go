package registry

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"go.yaml.in/yaml/v3"

	"postern/dns/hostname"
	"postern/gateway/registry/internal/protocol"
)

// A Spec names one registry that a sandbox may read.
type Spec struct {
	// Kind is "npm", "pypi", "go", "cargo", "maven", "apt" or "oci".
	Kind string `yaml:"kind"`
	// URL is what a client would be set to. Empty means the host's own setting.
	URL string `yaml:"url,omitempty"`
	// Hosts keep the registry's files or issue its tokens. They have no wildcards.
	Hosts []hostname.Pattern `yaml:"hosts,omitempty"`
}

// ParseSpec reads KIND[=URL][,HOST[:PORT]]...
func ParseSpec(text string) (Spec, error) {
	text = strings.TrimSpace(text)
	// A password may hold a comma, so the hosts begin after the user info.
	userEnd := strings.LastIndexByte(text, '@') + 1
	parts := strings.Split(text[userEnd:], ",")
	kind, address, _ := strings.Cut(text[:userEnd]+parts[0], "=")
	spec := Spec{Kind: strings.ToLower(strings.TrimSpace(kind)), URL: strings.TrimSpace(address)}
	for _, host := range parts[1:] {
		pattern, err := hostname.ParsePattern(host)
		if err != nil {
			return Spec{}, fmt.Errorf("a registry's second host: %w", err)
		}
		spec.Hosts = append(spec.Hosts, pattern)
	}
	return spec, spec.validate()
}

func (s Spec) validate() error {
	if protocol.Named(s.Kind) == nil {
		const known = "npm, pypi, go, cargo, maven, apt or oci"
		if strings.ContainsAny(s.Kind, ":/@") {
			return errors.New("a registry is written KIND=URL, where KIND is " + known)
		}
		return fmt.Errorf("%q is no kind of registry: use %s", s.Kind, known)
	}
	for _, host := range s.Hosts {
		if host.Subdomains {
			return fmt.Errorf("the %s registry's second host %s has a wildcard: list each host by name", s.Kind, host)
		}
	}
	if s.URL == "" {
		return nil
	}
	_, err := parseBase(s.Kind, s.URL)
	return err
}

// parseBase returns a registry's URL with a canonical host and no final slash.
// Its errors do not repeat the text, which may hold a password.
func parseBase(kind, text string) (*url.URL, error) {
	text = strings.TrimPrefix(text, "sparse+")
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	base, err := url.Parse(text)
	if err != nil || hostname.DefaultPort(base.Scheme) == 0 || base.RawQuery != "" || base.Fragment != "" {
		return nil, fmt.Errorf("the %s registry needs an http:// or https:// URL with no query, and with special characters in a password percent-encoded", kind)
	}
	host, port, err := hostname.Split(base.Host)
	if err != nil {
		return nil, fmt.Errorf("the %s registry's URL has no valid host and port", kind)
	}
	if port == hostname.DefaultPort(base.Scheme) {
		port = 0
	}
	base = &url.URL{Scheme: base.Scheme, User: base.User, Host: hostname.Join(host, port), Path: strings.TrimRight(base.Path, "/"), RawPath: strings.TrimRight(base.RawPath, "/")}
	if strings.Contains(base.Path+"/", "/../") || strings.Contains(base.Path+"/", "/./") || strings.Contains(base.Path, "//") {
		return nil, fmt.Errorf("the %s registry's URL has an empty or dot segment: write its plain path", kind)
	}
	return base, nil
}

// String returns the form that [ParseSpec] reads, without any user info.
func (s Spec) String() string {
	text := s.Kind
	if base, err := parseBase(s.Kind, s.URL); s.URL != "" && err == nil {
		base.User = nil
		text += "=" + base.String()
	}
	for _, host := range s.Hosts {
		text += "," + host.String()
	}
	return text
}

// MarshalText implements [encoding.TextMarshaler]. It leaves out user info.
func (s Spec) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Spec) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSpec(string(text))
	return err
}

// UnmarshalYAML reads the flag's form, or a map of kind, url and hosts.
func (s *Spec) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind == yaml.ScalarNode {
		err = s.UnmarshalText([]byte(node.Value))
	} else {
		for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
			if key := node.Content[i]; key.Value != "kind" && key.Value != "url" && key.Value != "hosts" {
				return fmt.Errorf("line %d: a registry has no key %q: use kind, url and hosts", key.Line, key.Value)
			}
		}
		type fields Spec
		err = node.Decode((*fields)(s))
		if err == nil {
			s.Kind = strings.ToLower(s.Kind)
			err = s.validate()
		}
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return nil
}
