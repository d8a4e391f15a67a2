package credential

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"postern/dns/hostname"
)

const (
	// maxIssued keeps a sandbox's digests of issued keys under 1 MiB.
	maxIssued = 4096
	maxRealms = 64
)

// A digest stands for values that need only be recognised, at a size that no guest chooses.
type digest [sha256.Size]byte

func digestOf(parts ...string) digest { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

// issuedKeys remembers the keys that bound hosts gave to this sandbox, each with
// what it was given for. They pass the guard against foreign keys there alone.
type issuedKeys struct {
	keys *lru.Cache[issuedKey, struct{}]
	// realms are the token services that OCI registries named, by the digest of their URLs.
	realms *lru.Cache[digest, realm]
}

type issuedKey struct{ scope, value digest }

func newIssuedKeys() issuedKeys {
	// They fail only for a size below 1.
	keys, _ := lru.New[issuedKey, struct{}](maxIssued)
	realms, _ := lru.New[digest, realm](maxRealms)
	return issuedKeys{keys, realms}
}

// The places of a key in a request.
const (
	inHeader = "header"
	inQuery  = "query"
)

// What a key may be used for.
const (
	forReading  = "read"
	forTransfer = "transfer"
	forRegistry = "registry"
)

func (t Target) origin() string { return hostname.Origin(t.Scheme, t.Host, t.Port) }

func (t Target) isRead() bool {
	return allMatch(t.Methods, []string{http.MethodGet, http.MethodHead}, strings.EqualFold)
}

// wasIssued reports whether a bound host gave out this value for a request such as p's.
func (p *Plan) wasIssued(place, name, value string) bool {
	has := func(purpose, path string) bool {
		_, ok := p.set.issued.keys.Get(issuedKey{digestOf(purpose, p.target.origin(), path), digestOf(place, name, value)})
		return ok
	}
	return has(forTransfer, p.url.Path) ||
		p.target.isRead() && has(forReading, p.url.Path) ||
		has(forRegistry, p.target.registryRoot())
}

// keepsIssued reports whether the header holds just one value, which a bound host gave out.
func (p *Plan) keepsIssued(header http.Header, name string) bool {
	values := header[name]
	return len(values) == 1 && p.set.issued.keys.Len() > 0 && p.wasIssued(inHeader, name, values[0])
}

// resolve returns where a link in the answer to p leads.
func (p *Plan) resolve(link string) (t Target, address *url.URL, ok bool) {
	base, err := url.Parse(p.target.origin() + p.url.EscapedPath())
	if err != nil || link == "" {
		return t, nil, false
	}
	address, err = base.Parse(link)
	if err != nil {
		return t, nil, false
	}
	t = Target{Scheme: address.Scheme, Host: strings.ToLower(address.Hostname()), Port: hostname.DefaultPort(address.Scheme)}
	if address.Port() == "" {
		return t, address, true
	}
	port, err := strconv.ParseUint(address.Port(), 10, 16)
	t.Port = uint16(port)
	return t, address, err == nil
}

// speaksFor reports whether p's host may give out keys for another target: it is
// that target, or a credential keeps foreign keys from both.
func (p *Plan) speaksFor(other Target) bool {
	if other.origin() == p.target.origin() {
		return true
	}
	return p.target.Scheme == "https" && slices.ContainsFunc(p.bound, func(c *credential) bool {
		return !c.spec.AllowForeignKeys && c.binds(other.Host, other.Port)
	})
}

// HandsOutKeys reports whether the response that went through [Plan.Scrub] may
// hold keys that the host made for this sandbox, so that its body must not be stored.
func (p *Plan) HandsOutKeys() bool { return p.handsOutKeys }
