//go:build linux

package server

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"postern/internal/fleet"
	"postern/internal/router"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheRouterKnowsEveryRoute(t *testing.T) {
	key := fixture.Must(fleet.ParseKey(strings.Repeat("k", 32)))
	// Its one server proves nothing, so a route that it knows ends in 503.
	nobody := httptest.NewServer(http.NotFoundHandler())
	defer nobody.Close()
	rt := fixture.Must(router.New(t.Context(), router.Config{Key: key, Servers: []string{nobody.URL}, Notice: func(string) {}}))
	isKnown := func(pattern string) bool {
		method, path, _ := strings.Cut(regexp.MustCompile(`\{\w+\}`).ReplaceAllString(pattern, "a-1"), " ")
		answer := httptest.NewRecorder()
		rt.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		return answer.Code != http.StatusNotImplemented
	}
	s := &Server{}
	s.metrics = newMetrics(s)
	checked := 0
	for _, routes := range s.routes() {
		for pattern := range routes {
			checked++
			if !isKnown(pattern) {
				t.Errorf("add %s to internal/router/routes.go", pattern)
			}
		}
	}
	want.Equal(t, checked > 60, true)
	want.Equal(t, isKnown("POST /sandboxes/{id}/new"), false)
}
