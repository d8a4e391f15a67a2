// Package mint turns long-lived secrets into what is shown to a host: access
// tokens and certificates.
package mint

import (
	"errors"
	"net/http"
	"net/url"
	"time"
)

const (
	// A token with no stated end is used for this long.
	defaultLife = 10 * time.Minute
	// A token is replaced this long before its end, or after half its life.
	renewBefore = 5 * time.Minute
)

// Client returns a copy of base, which may be nil, that follows no redirect and
// keeps no cookie.
func Client(base *http.Client) *http.Client {
	// Unlike the default transport, this ignores the proxy variables.
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	if base != nil && base.Transport != nil {
		client.Transport = base.Transport
	}
	if base != nil {
		client.Timeout = base.Timeout
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client
}

// CheckEndpoint says whether secrets may be sent to address. Its errors
// continue a sentence that names the setting.
func CheckEndpoint(address string, allowHTTP bool) error {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http":
		return errors.New("is not a URL: write https://HOST/PATH")
	case u.User != nil:
		return errors.New("cannot hold a user name or password")
	case u.Scheme == "http" && !allowHTTP:
		return errors.New("is plain HTTP: use https://, or set `allow_http: true`")
	}
	return nil
}

// usableFor returns how long to use a token that ends at expires.
func usableFor(expires time.Time) time.Duration {
	if expires.IsZero() {
		return defaultLife
	}
	life := time.Until(expires)
	// The floor is for a host whose clock is ahead of the server's.
	return max(life-renewBefore, life/2, time.Second/2)
}
