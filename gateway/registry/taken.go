package registry

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// maxTakenHosts is for one sandbox. A real index has one or two.
const maxTakenHosts = 8

// takenHosts are the second hosts that registries have named, and that the operator did not list.
type takenHosts struct {
	mu  sync.RWMutex
	all []takenHost
}

type takenHost struct {
	registry     *registry
	scheme, host string
}

func (t *takenHosts) has(r *registry, address *url.URL) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Contains(t.all, takenHost{r, address.Scheme, address.Host})
}

// add reports whether the host is new, and there was room for it.
func (t *takenHosts) add(r *registry, address *url.URL) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	host := takenHost{r, address.Scheme, address.Host}
	if len(t.all) == maxTakenHosts || slices.Contains(t.all, host) {
		return false
	}
	t.all = append(t.all, host)
	return true
}

// takesHosts is true if the operator has left the registry's hosts to Postern, and its
// protocol leaves the place of a file to the registry. In npm's, a publisher writes it.
func (r *registry) takesHosts() bool {
	return r.fromHost && len(r.hosts) == 1 && (r.protocol.Name == "pypi" || r.protocol.Name == "go")
}

// takeHost accepts the host of a URL that the registry itself has given.
func (p *Pass) takeHost(ctx context.Context, address *url.URL) {
	r := p.registry
	host, port, isValid := canonicalizeHost(address)
	if !isValid || !r.takesHosts() || r.covers(host, port) || address.Scheme != "https" && address.Scheme != r.base.Scheme {
		return
	}
	isNew := p.gate.named.taken.add(r, address)
	if isNew {
		notice(ctx, fmt.Sprintf("the %s registry keeps files on %s, so the files that it names there are allowed", r.protocol.Name, address.Host))
	}
}

// Claims reports whether a request must pass [Gate.Check]: its host is covered, or it is for a file that a
// registry has named on a host that was taken. Other traffic to such a host is left to the policy.
// It may ask the registry, through the [Link] in ctx.
func (g *Gate) Claims(ctx context.Context, r *http.Request, origin, host string, port uint16) bool {
	isCovered := g.Covers(host, port)
	if !slices.ContainsFunc(g.all(), (*registry).takesHosts) || !isPlainRead(r) {
		return isCovered
	}
	address, err := addressOf(r, origin)
	if err != nil {
		return isCovered
	}
	if !IsLookup(r) {
		g.confirmHost(ctx, address)
	}
	return isCovered || g.named.find(address) != nil
}

// confirmHost takes a file's host if the index really links to it. A page is only
// searched on its way to the guest, and so a publisher's text may have named the host.
func (g *Gate) confirmHost(ctx context.Context, address *url.URL) {
	r, isNamed := g.named.unlisted.Get(address.Host)
	if !isNamed || !r.takesHosts() || r.protocol.Name != "pypi" || g.named.taken.has(r, address) {
		return
	}
	file := pythonFileAt(address)
	if file == nil {
		return
	}
	if _, err := g.checkLocks(file); err != nil {
		return
	}
	// A failure has a record of its own, and leaves the file refused.
	_, _ = g.lookUpFiles(ctx, r, file.Name, nil, func(pageFile) bool { return false })
}
