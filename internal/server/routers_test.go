//go:build linux

package server

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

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

func TestAPanicEndsACallWhoseBodyARouterHoldsBack(t *testing.T) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveRouted(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), w, r)
	}))
	defer web.Close()
	conn := fixture.Must(net.Dial("tcp", web.Listener.Addr().String()))
	defer conn.Close()
	want.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	fixture.Must(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n"))
	_, err := io.ReadAll(conn)
	want.NoError(t, err)
}
