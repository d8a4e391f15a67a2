package registry

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// A StandIn is the gate's own answer to a package manager that asks another mirror, because
// its lockfile names that one or it has no setting for ours. That mirror is never contacted.
// The answer only points to a registry, where the next request is judged like any other.
type StandIn struct {
	registry *registry
	// Either location or document is set.
	location string
	document []byte
}

// Reason is for the request's record.
func (s *StandIn) Reason() string {
	return fmt.Sprintf("Postern answers this itself, and points to the %s registry at %s", s.registry.protocol.Name, s.registry.base)
}

// Send writes the answer, and returns its status.
func (s *StandIn) Send(w http.ResponseWriter) int {
	status := http.StatusOK
	if s.location != "" {
		status = http.StatusTemporaryRedirect
		w.Header().Set("Location", s.location)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Length", strconv.Itoa(len(s.document)))
	w.WriteHeader(status)
	_, _ = w.Write(s.document) // The client may be gone.
	return status
}

// StandIn returns the answer to a request that would be refused, or nil if no registry has what it asks for.
// The error is for the guest to read. The lease in ctx pays for the answer, and the [Link] there serves its lookups.
func (g *Gate) StandIn(ctx context.Context, r *http.Request, origin string) (*StandIn, error) {
	if g == nil || !isPlainRead(r) || r.URL.RawQuery != "" || IsLookup(r) {
		return nil, nil
	}
	address, err := addressOf(r, origin)
	if err != nil {
		return nil, err
	}
	for _, registry := range g.registries {
		if !registry.protocol.IsClient(r.UserAgent()) {
			continue
		}
		answer, err := g.standInAt(ctx, registry, address, r.Header)
		if err != nil {
			return nil, err
		}
		if answer != nil {
			g.noticeStandIn(ctx, registry, address)
			return answer, nil
		}
	}
	return nil, nil
}

func (g *Gate) noticeStandIn(ctx context.Context, r *registry, address *url.URL) {
	if address.Host == r.base.Host || g.named.taken.has(r, address) {
		return
	}
	isRepeated, _ := g.named.said.ContainsOrAdd(address.Host, struct{}{})
	if !isRepeated {
		notice(ctx, fmt.Sprintf("a client asks %s for packages, and gets them from the %s registry at %s", address.Host, r.protocol.Name, r.base))
	}
}

func (g *Gate) standInAt(ctx context.Context, r *registry, address *url.URL, header http.Header) (*StandIn, error) {
	switch r.protocol.Name {
	case "npm":
		return g.redirectTarball(r, address)
	case "pypi":
		if file := pythonFileAt(address); file != nil {
			return g.redirectPythonFile(ctx, r, file, path.Base(address.Path))
		}
		if strings.HasPrefix(header.Get("User-Agent"), "poetry/") {
			return g.answerPoetry(ctx, r, address, header)
		}
		if g.uvIndex != nil {
			project, isBelow := strings.CutPrefix(address.String(), strings.TrimSuffix(g.uvIndex.String(), "/")+"/")
			if isBelow {
				return g.redirectPage(r, r.protocol.Read("simple/"+project))
			}
		}
	}
	return nil, nil
}

func (g *Gate) redirect(r *registry, fact *policy.Registry, below string) (*StandIn, error) {
	if _, err := g.checkLocks(fact); err != nil {
		return nil, err
	}
	return &StandIn{registry: r, location: r.base.String() + "/" + below}, nil
}

func (g *Gate) redirectTarball(r *registry, address *url.URL) (*StandIn, error) {
	fact := r.protocol.ReadUnderAnyPrefix(strings.TrimPrefix(address.Path, "/"))
	if fact == nil || fact.Operation != protocol.Download {
		return nil, nil
	}
	return g.redirect(r, fact, fact.Name+"/-/"+path.Base(fact.Name)+"-"+fact.Version+".tgz")
}

func (g *Gate) redirectPage(r *registry, page *policy.Registry) (*StandIn, error) {
	if page == nil || page.Version != "" {
		return nil, nil
	}
	return g.redirect(r, page, page.Name+"/")
}

// redirectPythonFile asks the index, since each keeps its files in a place of its own.
func (g *Gate) redirectPythonFile(ctx context.Context, r *registry, fact *policy.Registry, name string) (*StandIn, error) {
	if _, err := g.checkLocks(fact); err != nil {
		return nil, err
	}
	bare, isMetadata := strings.CutSuffix(name, ".metadata")
	kept := leased.NewBytes(ctx, memory.Stream)
	defer kept.Release()
	files, err := g.lookUpFiles(ctx, r, fact.Name, kept, func(file pageFile) bool { return file.name == bare })
	if err != nil || len(files) == 0 {
		return nil, err
	}
	location := files[0].Link
	if isMetadata {
		location += ".metadata"
	}
	return &StandIn{registry: r, location: location}, nil
}
