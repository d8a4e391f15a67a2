package registry

import (
	"context"
	"net/url"
	"path"
	"strings"

	"postern/gateway/internal/leased"
	"postern/gateway/registry/internal/listing"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

const (
	// pageFileCost covers a kept file and its part of an answer, apart from its text.
	pageFileCost = 1024
	// pageTextCopies is how often that text may be held at once, if all of it needs escaping.
	pageTextCopies = 8
)

// A pageFile is one file on a Python project's page. Its Link is absolute.
type pageFile struct {
	listing.File
	name, version string
}

// lookUpFiles reads a project's page at r, learns its files, and returns those that isWanted picks. kept pays for them.
// The page is parsed, not searched, so nothing that a publisher wrote in it can pass for a link.
func (g *Gate) lookUpFiles(ctx context.Context, r *registry, project string, kept *leased.Bytes, isWanted func(pageFile) bool) (files []pageFile, err error) {
	endTurn, err := awaitTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	p := g.pagePass(r, project)
	l := p.newLookup(pypiPage, "")
	l.onFile = func(page *Pass, listed listing.File) error {
		file, isFile := page.learnFile(ctx, listed)
		if !isFile || !isWanted(file) {
			return nil
		}
		files = append(files, file)
		return kept.Take(pageFileCost + pageTextCopies*int64(len(file.Link)+len(file.SHA256)+len(file.RequiresPython)))
	}
	_, err = p.run(ctx, l)
	return files, err
}

// pagePass stands for a request for a project's page, so that lookups can be made from it.
func (g *Gate) pagePass(r *registry, project string) *Pass {
	return &Pass{Fact: &policy.Registry{Ecosystem: "pypi", Operation: protocol.Metadata, Name: project}, gate: g, registry: r, url: r.base}
}

// learnFile reports whether a link of the page is to a file of its project that the locks allow.
func (p *Pass) learnFile(ctx context.Context, listed listing.File) (pageFile, bool) {
	address, err := p.url.Parse(listed.Link)
	if err != nil {
		return pageFile{}, false
	}
	fact := p.listed().readFile(address)
	if fact == nil {
		return pageFile{}, false
	}
	if _, err := p.gate.checkLocks(fact); err != nil {
		return pageFile{}, false
	}
	if !listed.IsExternal {
		p.takeHost(ctx, address)
	}
	p.gate.named.addFile(p.listed(), address)
	address.User = nil
	address.Fragment = ""
	listed.Link = address.String()
	return pageFile{listed, path.Base(address.Path), fact.Version}, true
}

// pythonFileAt returns what a URL's last segment names, or nil.
func pythonFileAt(address *url.URL) *policy.Registry {
	fact := protocol.Named("pypi").Read(path.Base(address.Path))
	if fact == nil || strings.HasSuffix(address.Path, "/") {
		return nil
	}
	return fact
}
