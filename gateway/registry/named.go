package registry

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"net/url"
	"regexp"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"postern/dns/hostname"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// With [listedFiles], these keep what a gate learns under 10 MiB.
const (
	// Clients follow a redirect at once, so few are needed.
	maxRedirects = 2048
	maxSmallSets = 1024
	maxRealms    = 64
	// maxKeptText limits a remembered name and version, token service or template.
	maxKeptText = 1024
	// maxMarkers limits a template's markers, of which Cargo has five.
	maxMarkers = 10
)

// salt keeps a guest from searching for two URLs whose digests start alike.
var salt = rand.Text()

type digest [sha256.Size]byte

// named holds the URLs that registries and lockfiles have pointed to.
type named struct {
	// locked is filled before the first request.
	locked    map[digest]entry
	files     listedFiles
	redirects *lru.Cache[digest, entry]
	// realms are token services, and tokens what they have issued.
	realms *lru.Cache[string, realm]
	tokens *lru.Cache[digest, struct{}]
	// unlisted are hosts that were named, but that the operator has not listed.
	unlisted *lru.Cache[string, *registry]
	taken    takenHosts
	// said has the other mirrors that the operator has been told of.
	said *lru.Cache[string, struct{}]
	// crates maps a Cargo registry to the template of its downloads.
	crates sync.Map

	dates dates
	// lookups has the documents that are being read for their dates.
	lookups singleflight.Group
}

type entry struct {
	registry *registry
	fact     policy.Registry
	document document
}

type realm struct {
	registry *registry
	service  string
}

func newNamed() *named {
	n := &named{locked: map[digest]entry{}}
	// The sizes are valid, so there are no errors.
	n.redirects, _ = lru.New[digest, entry](maxRedirects)
	n.realms, _ = lru.New[string, realm](maxRealms)
	n.tokens, _ = lru.New[digest, struct{}](maxSmallSets)
	n.unlisted, _ = lru.New[string, *registry](maxSmallSets)
	n.said, _ = lru.New[string, struct{}](maxRealms)
	return n
}

// key is the same for the spellings that clients give one URL.
func key(address *url.URL) digest {
	query, err := url.PathUnescape(address.RawQuery)
	if err != nil {
		query = address.RawQuery
	}
	return sha256.Sum256([]byte(salt + address.Scheme + "://" + address.Host + address.Path + "\x00" + query))
}

// canonicalize gives address a canonical host, and reports whether the operator listed that, or it was taken.
func (n *named) canonicalize(r *registry, address *url.URL) bool {
	host, port, isValid := canonicalizeHost(address)
	if !isValid {
		return false
	}
	if !r.covers(host, port) && !n.taken.has(r, address) {
		n.unlisted.Add(strings.Clone(address.Host), r)
		return false
	}
	return true
}

func canonicalizeHost(address *url.URL) (host string, port uint16, isValid bool) {
	host, port, err := hostname.Split(address.Host)
	if err != nil || hostname.DefaultPort(address.Scheme) == 0 {
		return "", 0, false
	}
	port = cmp.Or(port, hostname.DefaultPort(address.Scheme))
	address.Host = strings.TrimPrefix(hostname.Origin(address.Scheme, host, port), address.Scheme+"://")
	return host, port, true
}

// needsNaming reports whether address may be served, but is none of the protocol's own reads.
func (n *named) needsNaming(r *registry, address *url.URL) bool {
	return n.canonicalize(r, address) && r.read(address) == nil
}

func (n *named) addFile(p listedPackage, address *url.URL) {
	if n.needsNaming(p.registry, address) {
		n.files.add(key(address), p)
	}
}

func (n *named) addRedirect(from *Pass, address *url.URL) {
	r, fact := from.registry, *from.Fact
	if len(fact.Name)+len(fact.Version) > maxKeptText || !n.needsNaming(r, address) {
		return
	}
	// Each may be a part of a long request line.
	fact.Name = strings.Clone(fact.Name)
	fact.Version = strings.Clone(fact.Version)
	n.redirects.Add(key(address), entry{r, fact, from.document})
}

func (n *named) addRealm(r *registry, address *url.URL, service string) {
	if len(address.Path)+len(service) <= maxKeptText && n.canonicalize(r, address) {
		n.realms.Add(address.Scheme+"://"+address.Host+address.Path, realm{r, strings.Clone(service)})
	}
}

func (n *named) lookUp(address *url.URL) (entry, bool) {
	sum := key(address)
	if e, ok := n.locked[sum]; ok {
		return e, true
	}
	if p, ok := n.files.get(sum); ok {
		if fact := p.readFile(address); fact != nil {
			return entry{registry: p.registry, fact: *fact}, true
		}
	}
	return n.redirects.Get(sum)
}

func (n *named) find(address *url.URL) *Pass {
	if e, ok := n.lookUp(address); ok {
		return &Pass{Fact: &e.fact, registry: e.registry, document: e.document}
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
	if !ok {
		return nil
	}
	query, err := url.ParseQuery(address.RawQuery)
	if err != nil {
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
	if len(template) > maxKeptText {
		return
	}
	address, err := url.Parse(template)
	if err != nil || !n.canonicalize(r, address) {
		return
	}
	if !strings.Contains(address.Path+address.RawQuery, "{") {
		address.Path = strings.TrimSuffix(address.Path, "/") + "/{crate}/{version}/download"
	}
	if strings.Count(plain(address), "{") > maxMarkers {
		return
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
		parts := map[string]string{}
		agree := match != nil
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
