package console_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/auditlog/console"
	"postern/test/fixture"
	"postern/test/socketlog"
	"postern/test/want"
)

func get(handler http.Handler, path string) (status int, page string) {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response.Code, response.Body.String()
}

func TestOnlyTheWholeTokenOpensTheConsole(t *testing.T) {
	handler := console.New(t.Context(), socketlog.Write(t), "token", audit.VerifyOptions{})
	for path, expected := range map[string]int{"/token/search": 200, "/": 401, "/tok": 401, "/tokens/search": 401, "/static/console.css": 401} {
		status, _ := get(handler, path)
		want.Equal(t, status, expected)
	}
}

func TestTheConsoleShowsTokensAndMessages(t *testing.T) {
	handler := console.New(t.Context(), socketlog.Write(t), "token", audit.VerifyOptions{})
	page := func(path string) string {
		_, page := get(handler, "/token/"+path)
		return page
	}
	const split = "(input: 110 fresh, 200 cache read, 50 cache write; includes estimates)"
	fixture.Eventually(t, "the tokens in the overview", func() bool { return strings.Contains(page(""), "<b>430</b> model tokens "+split) })
	want.Has(t, page("sandbox/one"), `<p class="dim">360 tokens in and 70 out `+split, "WebSocket message to")
	want.Has(t, page("sandbox/one/refused"), `href="sandbox/one/upgrade"`, "not that model")
	want.Lacks(t, page("sandbox/one/upgrade"), "A message on")
}
