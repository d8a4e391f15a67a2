package image

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Agent is what an image holds for one coding agent, beyond the tools that every agent gets.
type Agent struct {
	NPM      []string `json:"npm,omitempty"`      // global packages, as NAME@VERSION
	Packages []string `json:"packages,omitempty"` // Debian's
	Node     int      `json:"node,omitempty"`     // the oldest major version of Node that will do
}

var agentPackages = []string{"gh", "nodejs", "ripgrep"}

// The folders that the user and npm packages fill come last, so that they hide no program from root. npm.sh names them too.
var agentConfig = Config{User: "agent", Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/agent/bin:/home/agent/.local/bin"}}

var validNPMPackage = regexp.MustCompile(`^(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*@[0-9A-Za-z][\w.+-]*$`)

func (a *Agent) check() error {
	for _, name := range a.NPM {
		if !validNPMPackage.MatchString(name) {
			return fmt.Errorf("%.80q is not an npm package: write NAME@VERSION", name)
		}
	}
	return checkPackages(a.Packages)
}

// Equal ignores the order of packages. Nil stands for an image that is no agent's.
func (a *Agent) Equal(b *Agent) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Node == b.Node && slices.Equal(sortedSet(a.NPM), sortedSet(b.NPM)) && slices.Equal(sortedSet(a.Packages), sortedSet(b.Packages))
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// nodeOfSuite is the major version of Node in Debian's releases. A later release is taken at its word until Node is installed.
var nodeOfSuite = map[string]int{"buster": 10, "bullseye": 12, "bookworm": 18}

const (
	// oldestNode is what npm needs.
	oldestNode = 18
	newerSuite = "trixie"
)

// withNode moves to a newer release on the same mirrors if the host's has too old a Node.
func (h hostApt) withNode(major int) hostApt {
	has, known := nodeOfSuite[h.codename]
	if !known || has >= major {
		return h
	}
	h.sources = slices.Clone(h.sources)
	for i, s := range h.sources {
		h.sources[i].suite = newerSuite + strings.TrimPrefix(s.suite, h.suite)
	}
	h.suite, h.codename = newerSuite, newerSuite
	return h
}
