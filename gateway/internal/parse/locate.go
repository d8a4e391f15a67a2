package parse

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"postern/dns/hostname"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/reading"
	"postern/policy"
)

// ErrNamesDisagree is wrapped by the refusal of traffic that names two places.
var ErrNamesDisagree = errors.New("the names disagree")

// Until its readings are listed, a request's record holds this much of its path and method.
const (
	maxLocatedPath   = 1024
	maxLocatedMethod = 64
)

// A Peer is what a connection says about where its requests go.
type Peer struct {
	// Host and Port are where the guest connected to. They are empty for a
	// client of the explicit proxy, which names them in each request.
	Host string
	Port uint16
	// ServerName is the SNI, canonical if it can be.
	ServerName string
}

// Locate says where a request goes, and refuses one that names another place
// than its connection. The request is fit for a record even then.
func (p *Parser) Locate(r *http.Request, c Peer) (Request, error) {
	in := &policy.Input{
		Scheme:  "http",
		Host:    c.Host,
		Port:    c.Port,
		Method:  strings.ToUpper(plain.Shorten(r.Method, maxLocatedMethod)),
		RawPath: plain.Shorten(rawPath(r), maxLocatedPath),
	}
	if r.TLS != nil {
		in.Scheme = "https"
	}
	var err error
	if c.Host == "" {
		err = locateAbsolute(r, in)
	}
	in.Origin = hostname.Origin(in.Scheme, in.Host, in.Port)
	in.Segments = reading.Segments(in.RawPath)
	for i, segment := range in.Segments {
		in.Segments[i] = reading.Text(segment)
	}
	in.Path = reading.Join(in.Segments)
	located := p.Bare(policy.HTTP, in)
	located.http = r
	if located.rules.HTTP.Findings || p.Masks.hidesFindings() {
		located.maskedURL = p.Masks.maskURL(in.Origin, rawPath(r), r.URL.RawQuery)
	}
	return located, checkTarget(r, c, in, err)
}

func rawPath(r *http.Request) string { return cmp.Or(reading.RawPath(r.URL), "/") }

// checkTarget returns unlocated, why the place is not known, if nothing worse is wrong.
func checkTarget(r *http.Request, c Peer, in *policy.Input, unlocated error) error {
	switch {
	case !httpguts.ValidHeaderFieldName(r.Method):
		// HTTP/2 carries any text there, and an HTTP/1 origin would read "DELETE " as DELETE.
		return errors.New("the request's method is not one word")
	case in.Method == http.MethodConnect:
		return errors.New("CONNECT is not forwarded: connect to the host itself")
	case in.Method == "PRI":
		return errors.New("HTTP/2 without TLS (h2c) is not forwarded")
	case unlocated != nil:
		return unlocated
	case r.URL.Opaque != "" || r.URL.User != nil:
		return errors.New("the request's target is not a plain path or URL")
	case r.URL.Scheme != "" && r.URL.Scheme != in.Scheme:
		return fmt.Errorf("%w: the connection is %s, but the request's URL is not", ErrNamesDisagree, in.Scheme)
	case c.ServerName != "" && c.ServerName != in.Host:
		return fmt.Errorf("%w: the connection is to %s, but the SNI is %s", ErrNamesDisagree, in.Host, c.ServerName)
	}
	// HTTP/2 can carry a Host header beside its authority.
	for _, authority := range append([]string{r.Host}, r.Header["Host"]...) {
		if err := checkAuthority(authority, in); err != nil {
			return err
		}
	}
	return nil
}

// locateAbsolute reads the URL that a client of the explicit proxy sends.
func locateAbsolute(r *http.Request, in *policy.Input) error {
	if hostname.DefaultPort(r.URL.Scheme) == 0 {
		return errors.New("this is a proxy: send CONNECT HOST:PORT, or a whole http:// URL")
	}
	host, port, err := hostname.Split(r.URL.Host)
	if err != nil {
		return err
	}
	in.Scheme = r.URL.Scheme
	in.Host = host
	in.Port = cmp.Or(port, hostname.DefaultPort(r.URL.Scheme))
	return nil
}

// checkAuthority lets a client leave out the authority or its port. Neither is
// forwarded as it was sent.
func checkAuthority(authority string, in *policy.Input) error {
	if authority == "" {
		return nil
	}
	host, port, err := hostname.Split(authority)
	if err != nil {
		return errors.New("the request's Host is no host name and port")
	}
	if host != in.Host || port != 0 && port != in.Port {
		return fmt.Errorf("%w: the connection is to %s, but the request is for %s",
			ErrNamesDisagree, hostname.Join(in.Host, in.Port), hostname.Join(host, port))
	}
	return nil
}
