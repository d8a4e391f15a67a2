package registry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// A Pass is one request that the gate lets through.
type Pass struct {
	Fact *policy.Registry

	gate     *Gate
	registry *registry
	url      *url.URL
	// hashes are those that a download may have. It is nil if any will do.
	hashes  []string
	isToken bool

	document document
	// lookup is nil unless the request is the gate's own.
	lookup *lookup
	// authorization is the request's header, for the lookups that it causes.
	authorization string
	// hasAskedForJSON is true of a Python page that a lookup would find no better.
	hasAskedForJSON bool
	// holdsAnswer is true once the registry's answer is in memory.
	holdsAnswer bool
	refusal     string
}

// Check passes or refuses a request to a covered host. The error is for the guest to read.
// It removes containerd's query from r. It may wait for a version's date, which it asks for through the [Link] in the request's context.
func (g *Gate) Check(r *http.Request, origin string) (*Pass, error) {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return nil, errors.New("a registry is only read here: it takes GET and HEAD")
	case r.ContentLength != 0:
		return nil, errors.New("a registry is only read here: it takes no body")
	case !IsLookup(r) && slices.ContainsFunc(r.Header.Values("User-Agent"), namesLookupAgent):
		return nil, fmt.Errorf("the user agent %s is for Postern's own requests: send another", lookupAgent)
	}
	address, err := addressOf(r, origin)
	if err != nil {
		return nil, err
	}
	hasNamespace := g.isNamespaced(address)
	if hasNamespace {
		address.RawQuery = ""
	}
	own := lookupFrom(r.Context())
	pass := cmp.Or(own.pass(address), g.find(address))
	if pass == nil || own == nil && pass.document == pypiProject {
		return nil, unknownURLError{g.explain(address)}
	}
	if hasNamespace {
		r.URL.RawQuery = ""
	}
	pass.Fact.NamedBy = ""
	if g.named.taken.has(pass.registry, address) {
		pass.Fact.NamedBy = pass.registry.origin()
	}
	pass.gate = g
	pass.url = address
	pass.lookup = own
	pass.authorization = r.Header.Get("Authorization")
	// A lookup serves a request that the locks have passed, and may be about other versions.
	if own != nil {
		return pass, own.admit(pass)
	}
	pass.hashes, err = g.checkLocks(pass.Fact)
	if err != nil {
		return pass, err
	}
	return pass, pass.checkAge(r.Context())
}

func addressOf(r *http.Request, origin string) (*url.URL, error) {
	address, err := url.Parse(origin)
	if err != nil {
		return nil, err
	}
	address.Path = r.URL.Path
	address.RawPath = r.URL.RawPath
	address.RawQuery = r.URL.RawQuery
	return address, nil
}

func isPlainRead(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0
}

type unknownURLError struct{ error }

// IsUnknownURL reports whether [Gate.Check] refused a request only because no registry has its URL.
func IsUnknownURL(err error) bool {
	return errors.As(err, new(unknownURLError))
}

var namespaceQuery = regexp.MustCompile(`^ns=[A-Za-z0-9.-]{1,253}(?:(?::|%3[Aa])\d{1,5})?$`)

// isNamespaced reports whether address is an OCI read with the query by which containerd tells a mirror
// whose image it wants. That must not travel on, since a mirror may fetch from the host that it names.
func (g *Gate) isNamespaced(address *url.URL) bool {
	if !namespaceQuery.MatchString(address.RawQuery) {
		return false
	}
	bare := *address
	bare.RawQuery = ""
	return slices.ContainsFunc(g.ofKind("oci"), func(r *registry) bool { return r.read(&bare) != nil })
}

func (g *Gate) find(address *url.URL) *Pass {
	for _, r := range g.registries {
		if fact := r.read(address); fact != nil {
			pass := &Pass{Fact: fact, registry: r}
			pass.document = pass.documentAt(address.Path)
			return pass
		}
	}
	if needlesslyEscaped.MatchString(address.EscapedPath()) {
		return nil
	}
	return g.named.find(address)
}

// Honest clients leave letters and digits as they are, and other spellings could carry a message.
var needlesslyEscaped = regexp.MustCompile(`(?i)%(?:3\d|[46][1-9a-f]|[57][0-9a]|2[de])`)

// read returns the fact for one of the protocol's own reads under the registry's URL.
func (r *registry) read(address *url.URL) *policy.Registry {
	path, isBelow := strings.CutPrefix(address.Path, r.base.Path+"/")
	if !isBelow || address.Scheme != r.base.Scheme || address.Host != r.base.Host || address.RawQuery != "" {
		return nil
	}
	raw := strings.ToLower(strings.TrimPrefix(address.EscapedPath(), r.base.EscapedPath()))
	if r.protocol.Name == "npm" && strings.HasPrefix(path, "@") {
		raw = strings.Replace(raw, "%2f", "/", 1)
	}
	if strings.Contains(raw, "%2f") || needlesslyEscaped.MatchString(raw) {
		return nil
	}
	if r.protocol.Name == "pypi" {
		path = "simple/" + path
	}
	fact := r.protocol.Read(path)
	// Crates are wherever the index says.
	if fact != nil && r.protocol.Name == "cargo" && fact.Operation == protocol.Download {
		return nil
	}
	return fact
}

func (g *Gate) explain(address *url.URL) error {
	for _, r := range g.registries {
		if address.Host != r.base.Host {
			continue
		}
		if address.RawQuery != "" {
			return fmt.Errorf("the %s registry takes no query here", r.protocol.Name)
		}
		return fmt.Errorf("this is none of the %s protocol's own reads under %s, and the registry has not named it", r.protocol.Name, r.base)
	}
	return errors.New("this host serves only the URLs that a registry or a lockfile has named")
}

// Hint says how to open a host that a registry named but the operator did not list, or is "".
func (g *Gate) Hint(host string, port uint16) string {
	if g == nil {
		return ""
	}
	if port == 80 || port == 443 {
		port = 0
	}
	place := hostname.Join(host, port)
	r, ok := g.named.unlisted.Get(place)
	if !ok {
		return ""
	}
	spec := Spec{Kind: r.protocol.Name, Hosts: r.hosts[1:]}
	if !r.fromHost {
		spec.URL = r.base.String()
	}
	return fmt.Sprintf("the %s registry keeps files or tokens on this host: list it, as in --registry %s,%s", spec.Kind, spec, place)
}
