//go:build linux

package server

import (
	"net/http"
	"slices"
	"strings"

	"postern/internal/fleet"
)

// sharedOriginHeaders are all that a guest may send at an origin that is not its own.
var sharedOriginHeaders = []string{
	"Content-Type", "Content-Length", "Content-Encoding", "Content-Range", "Accept-Ranges", "Etag", "Last-Modified",
	"Connection", "Upgrade", "Sec-Websocket-Accept", "Sec-Websocket-Protocol", "Sec-Websocket-Extensions",
}

// withholdSecrets takes Postern's own headers from a request, and any other that holds a key or the sandbox's tokens.
func (s *Server) withholdSecrets(header http.Header, sandbox *record) {
	for _, name := range []string{"X-Api-Key", accessTokenHeader, trafficTokenHeader, sandboxHeader, portHeader} {
		header.Del(name)
	}
	trafficToken := sandbox.trafficToken()
	isSecret := func(value string) bool {
		return s.keys.holder(strings.TrimPrefix(value, "Bearer ")) != nil || strings.Contains(value, sandbox.Token) || strings.Contains(value, trafficToken)
	}
	for name, values := range header {
		if slices.ContainsFunc(values, isSecret) || strings.HasPrefix(name, fleet.HeaderPrefix) {
			delete(header, name)
		}
	}
}

// keepOwnCookies passes on only the cookies that no other site can have set. A page's script can set one for all
// names under a domain of several labels, unless its name starts with __Host-. Browsers refuse that for one label.
func keepOwnCookies(header http.Header, to target, domain string) {
	if to.isNamed && !strings.Contains(domain, ".") {
		return
	}
	var own []string
	for cookie := range strings.SplitSeq(strings.Join(header.Values("Cookie"), ";"), ";") {
		cookie = strings.TrimSpace(cookie)
		if to.isNamed && strings.HasPrefix(cookie, "__Host-") {
			own = append(own, cookie)
		}
	}
	header.Del("Cookie")
	if len(own) > 0 {
		header.Set("Cookie", strings.Join(own, "; "))
	}
}

// confine returns the headers of a guest's answer, less any that would reach past its own origin.
func confine(header http.Header, to target) http.Header {
	if !to.isNamed {
		// This is the API's origin. A browser or a cache must not take the answer for a page of it.
		kept := http.Header{"Content-Security-Policy": {"sandbox"}, "X-Content-Type-Options": {"nosniff"}, "Cache-Control": {"no-store"}}
		for _, name := range sharedOriginHeaders {
			if values := header[name]; values != nil {
				kept[name] = values
			}
		}
		return kept
	}
	lines := header.Values("Set-Cookie")
	// Clear-Site-Data would clear the cookies of the whole domain, and Alt-Svc send the token elsewhere.
	for _, name := range []string{"Set-Cookie", "Clear-Site-Data", "Alt-Svc"} {
		header.Del(name)
	}
	// A router would take such a header for this server's word.
	fleet.DropHeaders(header)
	for _, line := range lines {
		if cookie, err := http.ParseSetCookie(line); err == nil {
			cookie.Domain = ""
			header.Add("Set-Cookie", cookie.String())
		}
	}
	// This keeps a script from widening its origin with document.domain.
	header.Set("Origin-Agent-Cluster", "?1")
	return header
}
