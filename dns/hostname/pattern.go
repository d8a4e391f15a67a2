package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// A Pattern names a host, or all subdomains of one, and a port.
type Pattern struct {
	// Host is canonical.
	Host string
	// Subdomains makes the pattern match every name below Host, but not Host.
	Subdomains bool
	// Port 0 means 80 and 443.
	Port uint16
}

// ParsePattern reads HOST, *.HOST or either with :PORT. It also takes an HTTP(S)
// URL with no path, which means that URL's one port.
func ParsePattern(text string) (Pattern, error) {
	rest := strings.TrimSpace(text)
	var schemePort uint16
	if scheme, after, ok := strings.Cut(rest, "://"); ok {
		schemePort = DefaultPort(strings.ToLower(scheme))
		if schemePort == 0 {
			return Pattern{}, fmt.Errorf("the scheme %q is not HTTP(S): write HOST:PORT", scheme)
		}
		rest = after
	}
	if strings.Contains(rest, "@") {
		// The text is not repeated, since it may hold a password.
		return Pattern{}, errors.New("a host cannot have a user name or password: write HOST or HOST:PORT")
	}
	rest = strings.TrimSuffix(rest, "/")
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		return Pattern{}, fmt.Errorf("%q has a path, but this names a whole host: write %q, and narrow it in Rego", text, rest[:i])
	}
	var p Pattern
	rest, p.Subdomains = strings.CutPrefix(rest, "*.")
	if strings.Contains(rest, "*") {
		return Pattern{}, fmt.Errorf("%q has a misplaced *: the only wildcard is a leading one, as in *.example.com", text)
	}
	var err error
	p.Host, p.Port, err = Split(rest)
	if err != nil {
		return Pattern{}, err
	}
	if _, err := netip.ParseAddr(p.Host); err == nil && p.Subdomains {
		return Pattern{}, fmt.Errorf("%q: an IP address has no subdomains, so drop the *", text)
	}
	if p.Port == 0 {
		p.Port = schemePort
	}
	return p, nil
}

// MatchHost reports whether the canonical host matches, whatever its port.
func (p Pattern) MatchHost(host string) bool {
	if !p.Subdomains {
		return host == p.Host
	}
	below, ok := strings.CutSuffix(host, p.Host)
	return ok && len(below) > 1 && below[len(below)-1] == '.'
}

// Match reports whether the canonical host and the port both match.
func (p Pattern) Match(host string, port uint16) bool {
	if p.Port == 0 {
		return (port == 80 || port == 443) && p.MatchHost(host)
	}
	return port == p.Port && p.MatchHost(host)
}

// String returns the form that [ParsePattern] reads.
func (p Pattern) String() string {
	if p.Subdomains {
		return "*." + Join(p.Host, p.Port)
	}
	return Join(p.Host, p.Port)
}

// MarshalText implements [encoding.TextMarshaler].
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}
