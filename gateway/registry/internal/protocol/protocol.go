// Package protocol knows the paths that each kind of package registry is read by.
package protocol

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"postern/policy"
)

// The operations.
const (
	Metadata = "metadata"
	Download = "download"
	Publish  = "publish"
	Other    = "other"
)

// A Protocol is one ecosystem's.
type Protocol struct {
	Name string
	// parse takes a decoded path below the registry's own. It knows only plain
	// reads, and no name that it returns can hold a URL.
	parse func(path string) (operation, name, version string)
	// distinctive matches paths that no other kind of server has. Any other counts
	// only from a client that agent matches.
	distinctive, agent marked
	// publishing matches the paths that only a publisher writes to.
	publishing marked
}

// A marked expression is tried only on a text with one of its marks, as every match has. Most requests so cost none.
type marked struct {
	expression *regexp.Regexp
	marks      []string
}

func mark(expression, marks string) marked {
	return marked{regexp.MustCompile(expression), strings.Fields(marks)}
}

func (m marked) matches(text string) bool {
	return slices.ContainsFunc(m.marks, func(mark string) bool { return strings.Contains(text, mark) }) && m.expression.MatchString(text)
}

// All lists the protocols, the most distinctive first.
var All = []*Protocol{oci, golang, apt, npm, pypi, cargo, maven}

// Named returns nil for an unknown name.
func Named(name string) *Protocol {
	if at := slices.IndexFunc(All, func(p *Protocol) bool { return p.Name == name }); at >= 0 {
		return All[at]
	}
	return nil
}

const maxPath = 1024

// Read returns what a GET of path, below the registry's own, asks for. It is nil for all else.
func (p *Protocol) Read(path string) *policy.Registry {
	if len(path) > maxPath {
		return nil
	}
	operation, name, version := p.parse(path)
	if operation == "" {
		return nil
	}
	return &policy.Registry{Ecosystem: p.Name, Operation: operation, Name: name, Version: version}
}

// knownPrefix is where Artifactory, Nexus and Maven's own layout put a repository.
var knownPrefix = mark(`^(?:artifactory/api/[a-z]+/[^/]+/|artifactory/[^/]+/|(?:nexus/)?repository/[^/]+/|maven2/)`, "tory/ maven2/")

// Describe guesses what a request to an unknown server means. It is nil if no protocol fits.
func Describe(method string, segments []string, hasQuery bool, header http.Header) *policy.Registry {
	path := strings.Join(segments, "/")
	if len(path) > maxPath {
		return nil
	}
	if knownPrefix.matches(path) {
		path = path[len(knownPrefix.expression.FindString(path)):]
	}
	client := header.Get("User-Agent") + " " + header.Get("Accept")
	reads := method == http.MethodGet || method == http.MethodHead
	var fallback *policy.Registry
	for _, p := range All {
		isClient := p.agent.matches(client)
		isPublishing := !reads && p.publishing.matches(path)
		if !isClient && !isPublishing && !p.distinctive.matches(path) {
			continue
		}
		fact := p.ReadUnderAnyPrefix(path)
		isKnown := fact != nil || isPublishing
		if fact == nil {
			fact = &policy.Registry{Ecosystem: p.Name, Operation: Other}
		}
		if isPublishing || isKnown && method == http.MethodPut {
			fact.Operation = Publish
		} else if !reads || hasQuery {
			fact.Operation = Other
		}
		if isKnown {
			return fact
		}
		if isClient && fallback == nil {
			fallback = fact
		}
	}
	return fallback
}

// IsClient reports whether a User-Agent is that of one of the protocol's package managers.
func (p *Protocol) IsClient(agent string) bool { return p.agent.matches(agent) }

// ReadUnderAnyPrefix is [Protocol.Read] for a path whose registry starts at an unknown folder.
func (p *Protocol) ReadUnderAnyPrefix(path string) *policy.Registry {
	const maxPrefix = 8
	// A segment of one dash starts npm's own services, and a colon may start a URL.
	for depth, more := 0, true; more && depth <= maxPrefix; depth++ {
		if fact := p.Read(path); fact != nil {
			return fact
		}
		var dropped string
		dropped, path, more = strings.Cut(path, "/")
		if dropped == "-" || dropped == "" || strings.Contains(dropped, ":") {
			break
		}
	}
	return nil
}
