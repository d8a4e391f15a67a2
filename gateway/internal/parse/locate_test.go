package parse

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"postern/gateway/internal/rules"
	"postern/policy"
	"postern/test/want"
)

func TestEveryNameOfARequestMustAgreeWithItsConnection(t *testing.T) {
	parser := &Parser{Complete: func(*policy.Input) *rules.Set { return new(rules.Set) }}
	for _, c := range []struct {
		target, host, sni string
		agree             bool
	}{
		{"/", "a.example", "a.example", true},
		{"/", "A.Example.:443", "", true},
		{"/", "", "a.example", true},
		{"https://a.example/", "a.example", "a.example", true},
		{"/", "b.example", "a.example", false},
		{"/", "a.example:8443", "a.example", false},
		{"/", "a.example", "b.example", false},
		{"http://a.example/", "a.example", "a.example", false},
	} {
		r := httptest.NewRequest(http.MethodGet, c.target, nil)
		r.Host = c.host
		r.TLS = &tls.ConnectionState{}
		request, err := parser.Locate(r, Peer{Host: "a.example", Port: 443, ServerName: c.sni})
		want.Equal(t, request.Target().Origin, "https://a.example")
		if (err == nil) != c.agree || !c.agree && !errors.Is(err, ErrNamesDisagree) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
