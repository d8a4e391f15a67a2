//go:build linux

package server

import (
	"fmt"
	"net/http"
	"testing"

	"postern/test/want"
)

func TestAGuestGetsNoCookieThatAnotherSiteCanHaveSet(t *testing.T) {
	for _, c := range []struct {
		domain  string
		isNamed bool
		kept    string
	}{
		{"localhost", true, "a=1; __Host-b=2"},
		{"boxes.example", true, "__Host-b=2"},
		{"localhost", false, ""},
	} {
		header := http.Header{"Cookie": {"a=1; __Host-b=2"}}
		keepOwnCookies(header, target{isNamed: c.isNamed}, c.domain)
		want.Equal(t, header.Get("Cookie"), c.kept)
	}
}

func TestAGuestsHeadersStayWithinItsOrigin(t *testing.T) {
	sent := http.Header{
		"Set-Cookie": {"a=1; dOmAiN = .boxes.example; HttpOnly", "b=2; Domain=boxes.example"}, "Clear-Site-Data": {`"cookies"`},
		"Location": {"/next"}, "Content-Type": {"text/html"},
	}
	want.Equal(t, fmt.Sprint(confine(sent.Clone(), target{isNamed: true})),
		"map[Content-Type:[text/html] Location:[/next] Origin-Agent-Cluster:[?1] Set-Cookie:[a=1; HttpOnly b=2]]")
	want.Equal(t, fmt.Sprint(confine(sent.Clone(), target{})),
		"map[Cache-Control:[no-store] Content-Security-Policy:[sandbox] Content-Type:[text/html] X-Content-Type-Options:[nosniff]]")
}
