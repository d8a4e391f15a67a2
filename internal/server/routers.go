//go:build linux

package server

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/hex"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"postern/internal/fleet"
	"postern/internal/server/template"
)

// maxWarmNames bounds a status, which each router reads once a second.
const maxWarmNames = 4096

// AdmitRouters lets routers in beside other callers, if the server has the fleet's key. web has its handler and its TLS already.
// It returns the listener to serve.
func (s *Server) AdmitRouters(web *http.Server, listener net.Listener) (net.Listener, error) {
	if !s.fleetKey.IsSet() {
		return listener, nil
	}
	config, err := s.fleetKey.ServerTLS()
	if err != nil {
		return nil, err
	}
	web.Handler = s.withRouters(web.Handler)
	if web.TLSConfig == nil {
		return alsoTLS(listener, config, web.ReadHeaderTimeout), nil
	}
	web.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == fleet.ServerName {
			return config, nil
		}
		return nil, nil
	}
	return listener, nil
}

// isFromRouter relies on there being no other way to show this server a certificate.
func isFromRouter(r *http.Request) bool { return r.TLS != nil && len(r.TLS.VerifiedChains) > 0 }

func (s *Server) withRouters(api http.Handler) http.HandlerFunc {
	instance, turns := rand.Text(), newTurns()
	own := newMux(map[string]http.HandlerFunc{
		"GET " + fleet.StatusPath:  func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.status(instance)) },
		"POST " + fleet.TurnPath:   turns.take,
		"PUT " + fleet.TurnPath:    turns.update,
		"DELETE " + fleet.TurnPath: turns.update,
	})
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !isFromRouter(r):
			api.ServeHTTP(w, r)
		case r.Header.Get(fleet.CallerHeader) == "":
			own.ServeHTTP(w, r)
		default:
			serveRouted(api, w, asCallerSent(w, r))
		}
	}
}

// serveRouted keeps a panic from becoming a deadlock. net/http would then wait for the body, and the router to be asked for it.
func serveRouted(api http.Handler, w http.ResponseWriter, r *http.Request) {
	hasReturned := false
	defer func() {
		if !hasReturned {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // The connection may have ended.
		}
	}()
	api.ServeHTTP(w, r)
	hasReturned = true
}

// asCallerSent returns a router's request as it reached the router.
func asCallerSent(w http.ResponseWriter, r *http.Request) *http.Request {
	sent := *r
	sent.RemoteAddr = r.Header.Get(fleet.CallerHeader)
	if r.Header.Get(fleet.CallerTLSHeader) == "" {
		sent.TLS = nil
	}
	// A router holds a body back until it is first read here. No guest needs to know that.
	if r.Header.Get("Expect") != "" {
		r.Header.Del("Expect")
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 has it. The caller may use HTTP/2, and count on it.
	}
	return &sent
}

func (s *Server) status(instance string) fleet.Status {
	warm := s.warmFor()
	warm = warm[:min(len(warm), maxWarmNames)]
	for i, name := range warm {
		warm[i] = strings.ToLower(name)
	}
	slices.Sort(warm)
	keys := map[string]fleet.KeyStatus{}
	for digest, who := range s.keys {
		keys[hex.EncodeToString(digest[:])] = fleet.KeyStatus{Name: who.name, Builds: s.hasOwnBuilds(who)}
	}
	return fleet.Status{
		Format: fleet.StatusFormat, Name: s.name, Instance: instance, Domain: s.domain(), HasStore: s.fleet != nil,
		Draining: s.draining.Load(), Running: s.running.used.Load(), Limit: s.running.limit, Warm: warm, Keys: keys,
	}
}

// hasOwnBuilds is true of any build with no store, and else of one that has not ended.
func (s *Server) hasOwnBuilds(who *caller) bool {
	isOwn := func(b template.Build) bool {
		return s.fleet == nil || b.Status != template.Ready && b.Status != template.Failed
	}
	return slices.ContainsFunc(who.templates.List(), func(t template.Template) bool { return slices.ContainsFunc(t.Builds, isOwn) })
}

// room is how many more sandboxes this server would start.
func (s *Server) room() int64 {
	if s.draining.Load() {
		return 0
	}
	return max(s.running.limit-s.running.used.Load(), 0)
}
