//go:build linux

package server

import (
	"net/http"
	"testing"

	"postern/internal/server/e2b"
	"postern/test/want"
)

func TestAGuestCannotRedirectItsCallerOrServeItAPage(t *testing.T) {
	for kind, sent := range map[string]string{
		"application/json": "application/json",
		e2b.StreamType:     e2b.StreamType,
		"text/html":        "application/octet-stream",
		"image/svg+xml":    "application/octet-stream",
		"":                 "application/octet-stream",
	} {
		response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {kind}, "Set-Cookie": {"a=1"}}}
		want.NoError(t, sanitizeResponse(response))
		want.Equal(t, response.Header, http.Header{"Content-Type": {sent}, "X-Content-Type-Options": {"nosniff"}})
	}
	for _, status := range []int{101, 302, 307, 600} {
		want.Error(t, sanitizeResponse(&http.Response{StatusCode: status}), "sent the status")
	}
}
