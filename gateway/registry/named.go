package registry

import (
	"cmp"
	"crypto/sha256"
	"net/url"
	"regexp"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"postern/dns/hostname"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

const (
	maxNamedURLs = 200_000
	maxSmallSets = 1024
)

type digest [sha256.Size]byte

// named holds the URLs that registries and lockfiles have pointed to.
type named struct {
	// locked is filled before the first request.
	locked map[digest]entry
	urls   *lru.Cache[digest, entry]
	// realms are token services, and tokens what they have issued.
	realms *lru.Cache[string, realm]
	tokens *lru.Cache[digest, struct{}]
	// unlisted are hosts that were named, but that the operator has not listed.
	unlisted *lru.Cache[string, *registry]
	// crates maps a Cargo registry to the template of its downloads.
	crates sync.Map
}

type entry struct {
	registry *registry
	fact     policy.Registry
}

type realm struct {
	registry *registry
	service  string
}

func newNamed() *named {
	n := &named{locked: map[digest]entry{}}
	// The sizes are valid, so there are no errors.
	n.urls, _ = lru.New[digest, entry](maxNamedURLs)
	n.realms, _ = lru.New[string, realm](maxSmallSets)
	n.tokens, _ = lru.New[digest, struct{}](maxSmallSets)
	n.unlisted, _ = lru.New[string, *registry](maxSmallSets)
	return n
}

// key is the same for the spellings that clients give one URL.
func key(address *url.URL) digest {
	query, err := url.PathUnescape(address.RawQuery)
	if err != nil {
		query = address.RawQuery
	}
	return sha256.Sum256([]byte(address.Scheme + "://" + address.Host + address.Path + "\x00" + query))
}

// canonicalize gives address a canonical host, and reports whether the operator listed that.
func (n *named) canonicalize(r *registry, address *url.URL) bool {
	host, port, err := hostname.Split(address.Host)
	if err != nil || hostname.DefaultPort(address.Scheme) == 0 {
		return false
	}
	port = cmp.Or(port, hostname.DefaultPort(address.Scheme))
	address.Host = strings.TrimPrefix(hostname.Origin(address.Scheme, host, port), address.Scheme+"://")
	if !r.covers(host, port) {
		n.unlisted.Add(address.Host, r)
		return false
	}
	return true
}

func (n *named) add(r *registry, address *url.URL, fact policy.Registry) {
	if n.canonicalize(r, address) && r.read(address) == nil {
		n.urls.Add(key(address), entry{r, fact})
	}
}

func (n *named) lookUp(address *url.URL) (entry, bool) {
	if e, ok := n.locked[key(address)]; ok {
		return e, true
	}
	return n.urls.Get(key(address))
}

func (n *named) find(address *url.URL) *Pass {
	if e, ok := n.lookUp(address); ok {
		return &Pass{Fact: &e.fact, registry: e.registry}
	}
	// A Python file's metadata lies beside it (PEP 658).
	file := *address
	file.Path = strings.TrimSuffix(address.Path, ".metadata")
	if e, ok := n.lookUp(&file); ok && e.fact.Ecosystem == "pypi" && e.fact.Operation == protocol.Download {
		e.fact.Operation = protocol.Metadata
		return &Pass{Fact: &e.fact, registry: e.registry}
	}
	return cmp.Or(n.findToken(address), n.findCrate(address))
}

// findToken passes a request for a token that can only pull.
func (n *named) findToken(address *url.URL) *Pass {
	service, ok := n.realms.Get(address.Scheme + "://" + address.Host + address.Path)
	query, err := url.ParseQuery(address.RawQuery)
	if !ok || err != nil {
		return nil
	}
	fact := &policy.Registry{Ecosystem: "oci", Operation: protocol.Metadata}
	for name, values := range query {
		for _, value := range values {
			if scope := protocol.OCIPullScope.FindStringSubmatch(value); name == "scope" && scope != nil {
				fact.Name = scope[1]
			} else if name != "service" || value != service.service {
				return nil
			}
		}
	}
	return &Pass{Fact: fact, registry: service.registry, isToken: true}
}

var templateMarker = regexp.MustCompile(`\\\{(crate|version|prefix|lowerprefix|sha256-checksum)\\\}`)

// addCrates takes the "dl" of an index's config.json.
func (n *named) addCrates(r *registry, template string) {
	address, err := url.Parse(template)
	if err != nil || !n.canonicalize(r, address) {
		return
	}
	if !strings.Contains(address.Path+address.RawQuery, "{") {
		address.Path = strings.TrimSuffix(address.Path, "/") + "/{crate}/{version}/download"
	}
	pattern := templateMarker.ReplaceAllStringFunc(regexp.QuoteMeta(plain(address)), func(marker string) string {
		return map[string]string{
			"crate": `(?P<crate>[A-Za-z][\w-]{0,63})`, "version": `(?P<version>\d+\.\d+\.\d+(?:[-+][0-9A-Za-z.+-]+)?)`,
			"prefix": `[\w-]{1,2}(?:/[\w-]{1,2})?`, "lowerprefix": `[\w-]{1,2}(?:/[\w-]{1,2})?`, "sha256-checksum": `[0-9a-f]{64}`,
		}[strings.Trim(marker, `\{}`)]
	})
	if compiled, err := regexp.Compile("^" + pattern + "$"); err == nil {
		n.crates.Store(r, compiled)
	}
}

func plain(address *url.URL) string {
	return address.Scheme + "://" + address.Host + address.Path + "?" + address.RawQuery
}

func (n *named) findCrate(address *url.URL) *Pass {
	for r, template := range n.crates.Range {
		pattern := template.(*regexp.Regexp)
		match := pattern.FindStringSubmatch(plain(address))
		parts, agree := map[string]string{}, match != nil
		for i := range match {
			if name := pattern.SubexpNames()[i]; name != "" {
				agree = agree && (parts[name] == "" || parts[name] == match[i])
				parts[name] = match[i]
			}
		}
		if agree {
			fact := &policy.Registry{Ecosystem: "cargo", Operation: protocol.Download, Name: strings.ToLower(parts["crate"]), Version: parts["version"]}
			return &Pass{Fact: fact, registry: r.(*registry)}
		}
	}
	return nil
}
