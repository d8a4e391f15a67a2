package credential

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bmatcuk/doublestar/v4"

	"postern/dns/hostname"
	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/scrub"
	"postern/gateway/credential/internal/secret"
	"postern/gateway/internal/memory"
)

// A credential is a Spec that has been opened.
type credential struct {
	name string
	spec Spec
	// placeholders are what the guest holds. The first is the one that it sends.
	placeholders []string
	guestEnv     []string
	pathPlaces   []carrier.PathPlace
	// noticed says where the operator has been told of an unswapped placeholder.
	noticed [spots]atomic.Bool

	// One of these three is set, by kind.
	value       secret.Source
	aws         *awsAccount
	certificate func(context.Context) (*tls.Certificate, error)
	// caches hold what is worth fetching again after a 401.
	caches []*secret.Cache

	// echoes are looked for in responses; known, which adds the secrets that
	// tokens are minted from, in messages.
	echoes, known scrub.Dictionary

	mu      sync.Mutex              // guards current
	current map[string]secret.Value // by the names that Set.Secrets gives
}

// binds reports whether the credential is about this host and port at all.
func (c *credential) binds(host string, port uint16) bool {
	return slices.ContainsFunc(c.spec.Hosts, func(p hostname.Pattern) bool { return p.Match(host, port) })
}

// appliesTo reports whether the credential may be sent with a request.
func (c *credential) appliesTo(t Target) bool {
	if t.Scheme != "https" && (t.Scheme != "http" || !c.spec.AllowHTTP) {
		return false
	}
	return slices.ContainsFunc(c.spec.Hosts, func(p hostname.Pattern) bool {
		return p.Match(t.Host, t.Port) && (p.Port != 0 || t.Port == hostname.DefaultPort(t.Scheme))
	}) && c.allowsMethods(t.Methods) && allMatch(t.Paths, c.spec.Paths, doublestar.MatchUnvalidated)
}

func (c *credential) allowsMethods(methods []string) bool {
	// The answer to TRACE is the request.
	echoes := func(method string) bool {
		return strings.EqualFold(method, http.MethodTrace) || strings.EqualFold(method, "TRACK")
	}
	return !slices.ContainsFunc(methods, echoes) && allMatch(methods, c.spec.Methods, strings.EqualFold)
}

// allMatch reports whether each reading matches a pattern, or there are no patterns.
func allMatch(readings, patterns []string, match func(pattern, reading string) bool) bool {
	if len(patterns) == 0 {
		return true
	}
	for _, reading := range readings {
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return match(pattern, reading) }) {
			return false
		}
	}
	return len(readings) > 0
}

// fixedHeader returns the header that is set whatever the guest sends, or "".
func (c *credential) fixedHeader() string {
	switch s := c.spec; {
	case s.Header != "":
		return http.CanonicalHeaderKey(s.Header)
	case s.Basic != nil, c.value != nil && s.Env == "" && s.Query == "":
		return "Authorization"
	}
	return ""
}

// fixedParameter is fixedHeader for the query.
func (c *credential) fixedParameter() string {
	if c.spec.Env != "" {
		return ""
	}
	return c.spec.Query
}

// namesHeader reports whether the spec makes header a credential header.
func (c *credential) namesHeader(header string) bool {
	same := func(name string) bool { return carrier.SameHeader(name, header) }
	return same(c.spec.Header) || slices.ContainsFunc(c.spec.PlaceholderHeaders, same)
}

func (c *credential) namesParameter(name string) bool {
	return c.spec.Query != "" && carrier.SameParameter(c.spec.Query, name)
}

// isPlaceholder reports whether a value in a URL stands for the secret. A masked echo
// does, so that redirects and links to a next page keep working.
func (c *credential) isPlaceholder(value string) bool {
	return c.spec.Env != "" && (value == c.placeholders[0] || isMasked(value))
}

func isMasked(value string) bool { return value != "" && strings.Trim(value, string(scrub.Mask)) == "" }

// remember notes a secret before it is used. The part is "" for the one in From.
func (c *credential) remember(part string, value secret.Value) {
	c.known.Add(value)
	name := c.name
	if part != "" {
		name += "/" + part
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current[name] = value
}

// failure names the credential in err. It keeps only the text, redacted, since
// a wrapped error may hold what a token endpoint answered.
func (c *credential) failure(err error) error {
	redacted := redactedError{text: "credential " + c.name + ": " + scrub.Scrubber{&c.known}.Redact(err.Error())}
	if errors.Is(err, memory.ErrNoRoom) {
		redacted.cause = memory.ErrNoRoom
	}
	return redacted
}

type redactedError struct {
	text string
	// cause is nil, or an error that can hold no secret.
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
