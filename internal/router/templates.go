package router

import (
	"net/http"
	"slices"
)

// builders returns the servers in the order in which every router asks them about a key's templates. So all calls of one
// build reach one server, and so does the next build, which finds its steps cached there.
func (c *call) builders() []*server {
	servers := slices.DeleteFunc(c.rt.servers.byHash(c.keyName), func(s *server) bool { return !s.knows(c.key) })
	rank := func(s *server) int {
		switch {
		case s.Draining:
			return 2
		case s.Keys[c.key].Builds:
			return 0
		default:
			return 1
		}
	}
	slices.SortStableFunc(servers, func(a, b *server) int { return rank(a) - rank(b) })
	return servers
}

// toBuilder goes on past a server that lacks the template or the build, which may be older than the present order.
func toBuilder(c *call) (*http.Response, error) {
	// Its templates would seem not to exist, and be built a second time.
	if name := c.rt.servers.awayWithBuilds(c.key); name != "" {
		return nil, outOfReach(name)
	}
	var notInStore error
	return c.eachInTurn(c.builders(), func(s *server) (*http.Response, error) {
		// Each server would read the store and say the same. But only one knows a build that has failed.
		if notInStore != nil && s.HasStore && !s.Keys[c.key].Builds && c.PathValue("build") == "" {
			return nil, notInStore
		}
		response, err := c.sendIfKnown(s)
		if err != nil && s.HasStore && asProblem(err).Status == http.StatusNotFound {
			notInStore = err
		}
		return response, err
	})
}

// toUpload follows the address, which only the server that signed it can check.
func toUpload(c *call) (*http.Response, error) {
	s := c.rt.servers.named(c.URL.Query().Get("server"))
	if s == nil {
		return nil, problem{http.StatusForbidden, "this address names no server of the fleet: ask for a new one"}
	} else if !s.isUp {
		return nil, outOfReach(s.Name)
	}
	return c.send(s)
}
