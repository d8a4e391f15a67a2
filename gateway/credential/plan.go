package credential

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/sigv4"
)

// A Target says where a request goes.
type Target struct {
	// Scheme is "https" only if the upstream connection is verified TLS.
	Scheme string
	// Host is canonical.
	Host string
	Port uint16
	// Methods and Paths hold every way in which a server could read the
	// request. A binding must hold for all of them.
	Methods, Paths []string
}

// A Plan is what the credentials mean for one request. It holds no secret.
// Every request that is forwarded goes through [Plan.Attach] and its response
// through [Plan.Scrub], whether or not a credential is attached.
type Plan struct {
	set    *Set
	target Target
	// url is as the guest sent it.
	url *url.URL
	// bound are the credentials of the target's host and port.
	bound []*credential
	uses  []use
	// awaited are the credentials that apply, but whose placeholders are at no place in the URL or headers that is swapped.
	awaited []*credential
	strays  []string
	refusal error
	// sent are the guest's headers that hold a placeholder to swap. They are
	// kept here since naming one in Connection removes it from the request.
	sent http.Header
	// asked is the request before it got its secrets, if its answer can hand out keys that count.
	asked *http.Request
	// batch is the body of a request to Git LFS, if it was read whole.
	batch        []byte
	handsOutKeys bool
}

// A use is one credential that a request calls for.
type use struct {
	*credential
	headers []string // in which its placeholder is swapped
	inPath  *carrier.PathPlace
	// inBody and inMessages are set if it may turn out to be there.
	inBody     fieldSwap
	inMessages bool
	signed     *sigv4.Request // for AWS
	withheld   bool
	// yields says that its fixed header holds a key which the host gave out, and keeps it.
	yields bool
}

// Plan decides which credentials r gets. It does no I/O and leaves r as it is.
func (s *Set) Plan(r *http.Request, t Target) *Plan {
	p := &Plan{set: s, target: t, url: r.URL}
	for _, c := range s.credentials {
		if !c.binds(t.Host, t.Port) {
			if c.isVisible(r, t) {
				p.strays = append(p.strays, c.name)
			}
			continue
		}
		p.bound = append(p.bound, c)
		if c.appliesTo(t) {
			r = c.withEchoRestored(r)
			p.consider(c, r)
		} else if t.Scheme != "https" && !c.spec.AllowHTTP && c.isVisible(r, t) {
			p.refuse(fmt.Errorf("credential %s is not sent over plain HTTP: use https://, or set `allow_http: true` on it in the config file", c.name))
		}
	}
	if guard := p.guard(); guard != nil {
		if place := p.foreignKey(r); place != "" {
			p.refuse(fmt.Errorf("%s holds a credential other than %s, which is bound to this host: %s, or set `allow_foreign_keys: true` on it in the config file",
				place, guard.name, guard.advice()))
		}
	}
	return p
}

// isVisible reports whether a placeholder of c is anywhere in r but its body.
func (c *credential) isVisible(r *http.Request, t Target) bool {
	return slices.ContainsFunc(c.placeholders, func(placeholder string) bool {
		for _, values := range r.Header {
			if holdsPlaceholder(values, placeholder) {
				return true
			}
		}
		// A host is in lower case, and a + in a query may or may not be a space.
		return len(t.Host) >= len(placeholder) && strings.Contains(t.Host, strings.ToLower(placeholder)) ||
			strings.Contains(r.URL.Path, placeholder) || strings.Contains(r.URL.RawQuery, placeholder) ||
			strings.Contains(carrier.Unescape(r.URL.RawQuery), placeholder)
	})
}

// holdsPlaceholder looks in a header's values, and in the Basic logins among them.
func holdsPlaceholder(values []string, placeholder string) bool {
	return slices.ContainsFunc(values, func(value string) bool {
		if len(value) < len(placeholder) {
			return false
		}
		login, isBasic := carrier.DecodeBasic(value)
		return strings.Contains(value, placeholder) || isBasic && strings.Contains(login, placeholder)
	})
}

// consider adds a use of c, which applies to r, if r calls for it.
func (p *Plan) consider(c *credential, r *http.Request) {
	u := use{credential: c, yields: p.keepsIssued(r.Header, c.fixedHeader())}
	wanted := c.certificate != nil || c.fixedHeader() != "" || c.fixedParameter() != ""
	switch {
	case c.aws != nil:
		var err error
		u.signed, err = c.aws.accept(r)
		if err != nil {
			p.refuse(c.failure(err))
		}
		wanted = u.signed != nil
	case c.spec.Env != "":
		u.headers = p.findPlaceholder(c, r.Header)
		u.inPath = p.findInPath(c)
		wanted = wanted || len(u.headers) > 0 || u.inPath != nil || c.inQuery(r.URL.RawQuery)
		if !wanted {
			p.awaited = append(p.awaited, c)
		}
		if len(c.spec.PlaceholderFields) > 0 {
			u.inBody = swapFor(r)
		}
		u.inMessages = len(c.spec.PlaceholderMessages) > 0 && isWebSocket(r)
		wanted = wanted || u.inBody != nil || u.inMessages
	}
	if wanted {
		p.uses = append(p.uses, u)
	}
}

// findPlaceholder returns the credential headers that hold c's placeholder.
func (p *Plan) findPlaceholder(c *credential, header http.Header) (names []string) {
	for name, values := range header {
		if holdsPlaceholder(values, c.placeholders[0]) && (carrier.IsHeader(name) || c.namesHeader(name)) {
			if p.sent == nil {
				p.sent = http.Header{}
			}
			p.sent[name] = slices.Clone(values)
			names = append(names, name)
		}
	}
	return names
}

func (c *credential) inQuery(query string) bool {
	if c.spec.Query == "" {
		return false
	}
	for name, value := range carrier.Parameters(query) {
		if name == c.spec.Query && c.isPlaceholder(value) {
			return true
		}
	}
	return false
}

func (p *Plan) refuse(err error) {
	if p.refusal == nil {
		p.refusal = err
	}
}

// Names returns the credentials that would be attached, in order of name.
func (p *Plan) Names() (names []string) {
	for _, u := range p.uses {
		if !u.withheld {
			names = append(names, u.name)
		}
	}
	return names
}

// Strays returns the credentials whose placeholders are in the request's headers
// or URL although they are bound to other hosts. They stay placeholders.
func (p *Plan) Strays() []string { return p.strays }

// Refusal returns why the request must not be sent, or nil. Its text is meant
// for the guest, and holds none of the request's values.
func (p *Plan) Refusal() error { return p.refusal }

// Withhold keeps the named credentials from being attached.
func (p *Plan) Withhold(names []string) {
	for i := range p.uses {
		p.uses[i].withheld = p.uses[i].withheld || slices.Contains(names, p.uses[i].name)
	}
}

// Certificate returns the client certificate to present and its credential's
// name, or "". A connection that presented it must serve no request for which
// the name differs.
func (p *Plan) Certificate() (name string, cert func() (*tls.Certificate, error)) {
	for _, u := range p.uses {
		if u.certificate == nil || u.withheld {
			continue
		}
		return u.name, func() (*tls.Certificate, error) {
			cert, err := u.certificate(context.Background())
			if err != nil {
				return nil, u.failure(err)
			}
			return cert, nil
		}
	}
	return "", nil
}
