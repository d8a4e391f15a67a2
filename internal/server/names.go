//go:build linux

package server

import (
	"cmp"
	"net"
	"net/http"
	"net/url"

	"postern/internal/fleet"
)

const (
	sandboxHeader = fleet.SandboxHeader
	portHeader    = fleet.PortHeader
)

// A target is the port that a request is for, as the caller wrote it.
type target struct {
	sandbox, port string
	// isNamed says that the request came to the port's own name, and so has an origin of its own.
	isNamed bool
}

func (s *Server) domain() string { return cmp.Or(s.settings.Domain, fleet.DefaultDomain) }

// domainFor adds the port at which r reached the server, since the SDKs make their addresses from the domain alone.
func (s *Server) domainFor(r *http.Request) string {
	if port := (&url.URL{Host: r.Host}).Port(); port != "" {
		return net.JoinHostPort(s.domain(), port)
	}
	return s.domain()
}

func (s *Server) targetOf(r *http.Request) (to target) {
	to.sandbox, to.port, to.isNamed = fleet.TargetOf(r, s.domain())
	return to
}

// routeByName never serves the API at a sandbox's name.
func (s *Server) routeByName(api, agent http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch to := s.targetOf(r); {
		case to.port != envdPort:
			s.toPort(w, r, to)
		case to.isNamed:
			r.Header.Set(sandboxHeader, to.sandbox)
			r.Header.Set(portHeader, envdPort)
			agent.ServeHTTP(w, r)
		default:
			api.ServeHTTP(w, r)
		}
	}
}
