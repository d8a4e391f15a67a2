package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"golang.org/x/mod/module"

	"postern/gateway/internal/leased"
	"postern/gateway/registry/internal/listing"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

const (
	lookupTimeout      = 2 * time.Minute
	maxLookupRedirects = 5
	// lookupAgent marks the gate's own requests for the policy. No guest may send it to a registry.
	lookupAgent = "postern-date-lookup"
	// maxRefusal is how much of a refusal is read for its reason.
	maxRefusal = 2048
	// maxVersionDocument limits the document about one version that stands in for the latest.
	maxVersionDocument = 4 << 20
)

// A lookup is a request of the gate's own. Its context carries it to [Gate.Check], where no guest can.
type lookup struct {
	url      *url.URL
	registry *registry
	name     string
	document document
	// latest is set by the answer, if that is a list: the version that "latest" means under the limit.
	latest string

	// onFile is set if a Python page is read for its files.
	onFile func(page *Pass, file listing.File) error

	// kept pays for body. It is nil if only the dates are wanted.
	kept   *leased.Bytes
	body   []byte
	status int
	header http.Header
}

type lookupKey struct{}

func lookupFrom(ctx context.Context) *lookup {
	l, _ := ctx.Value(lookupKey{}).(*lookup)
	return l
}

// IsLookup reports whether r is a gate's own request, and not the guest's.
func IsLookup(r *http.Request) bool { return lookupFrom(r.Context()) != nil }

// IsFileLookup reports whether r is a gate's own request for where a package's files are.
func IsFileLookup(r *http.Request) bool {
	l := lookupFrom(r.Context())
	return l != nil && l.onFile != nil
}

func namesLookupAgent(agent string) bool {
	return strings.Contains(strings.ToLower(agent), lookupAgent)
}

func (l *lookup) Header() http.Header { return l.header }

func (l *lookup) WriteHeader(status int) { l.status = status }

func (l *lookup) Write(p []byte) (int, error) {
	switch {
	case l.status != http.StatusOK:
		l.body = append(l.body, p[:min(len(p), maxRefusal-len(l.body))]...)
	case l.kept == nil:
	case len(l.body)+len(p) > maxVersionDocument:
		return 0, errors.New("the document is too long")
	default:
		if err := l.kept.Take(3 * int64(len(p))); err != nil {
			return 0, err
		}
		l.body = append(l.body, p...)
	}
	return len(p), nil
}

// pass lets the lookup read Python's JSON API, which is closed to the guest.
func (l *lookup) pass(address *url.URL) *Pass {
	if l == nil || l.document != pypiProject || address.Host != l.registry.base.Host || address.Path != l.url.Path {
		return nil
	}
	fact := &policy.Registry{Ecosystem: "pypi", Operation: protocol.Metadata, Name: l.name}
	return &Pass{Fact: fact, registry: l.registry, document: pypiProject}
}

// admit keeps a redirect from leading a lookup to another kind of document, whose own lookups could wait for it.
func (l *lookup) admit(p *Pass) error {
	if p.document != l.document {
		return errors.New("the registry redirects to another kind of document")
	}
	return nil
}

// newLookup prepares to read a document of the request's package. Only some kinds of document have a version.
func (p *Pass) newLookup(kind document, version string) *lookup {
	base, name := p.registry.base, p.Fact.Name
	address := *base
	below := name
	switch kind {
	case npmPackage, npmVersion:
		below = path.Join(name, version)
		address.RawPath = base.EscapedPath() + "/" + path.Join(strings.Replace(name, "/", "%2f", 1), version)
	case pypiPage:
		below = name + "/"
	case pypiProject:
		address.Path = strings.TrimSuffix(path.Dir(base.Path), "/")
		below = "pypi/" + name + "/json"
	case cargoIndex:
		below = strings.ToLower(protocol.CratePrefix(name) + "/" + name)
	case goList, goInfo:
		// What cannot be escaped leaves a path that the gate refuses.
		escapedName, _ := module.EscapePath(name)
		escapedVersion, _ := module.EscapeVersion(version)
		below = escapedName + "/@v/list"
		if kind == goInfo {
			below = escapedName + "/@v/" + escapedVersion + ".info"
		}
	}
	address.Path += "/" + below
	return &lookup{url: &address, registry: p.registry, name: name, document: kind}
}

// run reports whether the registry has the document. The gate learns from it as it passes.
func (p *Pass) run(ctx context.Context, l *lookup) (isFound bool, err error) {
	link := linkFrom(ctx)
	if link == nil {
		return false, errors.New("this gate has no gateway to ask")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lookupTimeout, fmt.Errorf("the registry took longer than %s", lookupTimeout))
	defer cancel()
	ctx = context.WithValue(ctx, lookupKey{}, l)
	address := l.url
	for range maxLookupRedirects + 1 {
		if err := link.Serve(l.reset(), p.newRequest(ctx, address)); err != nil {
			return false, err
		}
		switch location := l.header.Get("Location"); {
		case l.status == http.StatusOK:
			return true, nil
		case l.status == http.StatusNotFound || l.status == http.StatusGone:
			return false, nil
		case l.status/100 != 3 || location == "":
			return false, l.failure()
		default:
			address, err = address.Parse(location)
			if err != nil || !p.gate.named.canonicalize(p.registry, address) {
				return false, fmt.Errorf("%s redirects to a host that --registry does not list", l.url)
			}
		}
	}
	return false, fmt.Errorf("%s redirects more than %d times", l.url, maxLookupRedirects)
}

func (l *lookup) reset() *lookup {
	l.header = http.Header{}
	l.body = nil
	l.status = 0
	return l
}

func (p *Pass) newRequest(ctx context.Context, address *url.URL) *http.Request {
	header := http.Header{"User-Agent": {lookupAgent}}
	if p.Fact.Ecosystem == "pypi" {
		header.Set("Accept", simpleJSON)
	}
	// A placeholder there may be what brings the registry's credential.
	if p.authorization != "" && address.Scheme == p.url.Scheme && address.Host == p.url.Host {
		header.Set("Authorization", p.authorization)
	}
	request := &http.Request{Method: http.MethodGet, URL: new(*address), Host: address.Host, Header: header, Body: http.NoBody, RequestURI: address.RequestURI()}
	return request.WithContext(ctx)
}

func (l *lookup) failure() error {
	_, reason, hasReason := strings.Cut(string(l.body), "\nreason: ")
	if l.header.Get("Postern-Record") == "" || !hasReason {
		return fmt.Errorf("%s answered %d", l.url, l.status)
	}
	reason, _, _ = strings.Cut(reason, "\n")
	return fmt.Errorf("the request for %s failed: %s", l.url, reason)
}

// datedBy lists the documents that can have an ecosystem's dates, the best first.
var datedBy = map[string][]document{"npm": {npmPackage}, "pypi": {pypiPage, pypiProject}, "go": {goInfo}, "cargo": {cargoIndex}}

// lookUpDate asks the registry unless the date is known. It returns zero if the registry has none.
func (p *Pass) lookUpDate(ctx context.Context, release string) (time.Time, error) {
	known := &p.gate.named.dates
	for _, kind := range datedBy[p.Fact.Ecosystem] {
		if !known.get(p.listed(), release).IsZero() {
			break
		}
		if err := p.learnFrom(ctx, kind, release); err != nil {
			return time.Time{}, err
		}
	}
	return known.get(p.listed(), release), nil
}

// learnFrom reads a document for its dates. Requests that need the same one at once share it.
func (p *Pass) learnFrom(ctx context.Context, kind document, release string) error {
	if kind != goInfo {
		release = ""
	}
	if kind == pypiProject && path.Base(p.registry.base.Path) != "simple" {
		return nil // The JSON API lies beside that folder.
	}
	l := p.newLookup(kind, release)
	if p.holdsAnswer {
		// Another request's lookup could be waiting for the memory that this one holds.
		_, err := p.run(ctx, l)
		return err
	}
	_, err, _ := p.gate.named.lookups.Do(l.url.String(), func() (any, error) { return p.run(ctx, l) })
	if err != nil && l.header == nil {
		// The lookup was another request's, whose client may have left.
		_, err = p.run(ctx, l)
	}
	return err
}

func (p *Pass) listed() listedPackage { return listedPackage{p.registry, p.Fact.Name} }
