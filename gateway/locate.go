package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/internal/reading"
	"postern/policy"
)

// locate says where a request goes, and refuses one that names another place
// than its connection. The input is fit for a record even then.
func locate(r *http.Request, c *guestConn) (*policy.Input, error) {
	in := &policy.Input{
		Scheme: "http", Host: c.host, Port: c.port,
		Method: strings.ToUpper(reading.Text(r.Method)), RawPath: cmp.Or(reading.RawPath(r.URL), "/"),
	}
	if r.TLS != nil {
		in.Scheme = "https"
	}
	var err error
	if c.host == "" {
		err = locateAbsolute(r, in)
	}
	in.Origin = hostname.Origin(in.Scheme, in.Host, in.Port)
	in.Segments = reading.Segments(in.RawPath)
	for i, segment := range in.Segments {
		in.Segments[i] = reading.Text(segment)
	}
	in.Path = reading.Join(in.Segments)
	switch {
	case in.Method == http.MethodConnect:
		return in, errors.New("CONNECT is not forwarded: connect to the host itself")
	case in.Method == "PRI":
		return in, errors.New("HTTP/2 without TLS (h2c) is not forwarded")
	case err != nil:
		return in, err
	case r.URL.Opaque != "" || r.URL.User != nil:
		return in, errors.New("the request's target is not a plain path or URL")
	case r.URL.Scheme != "" && r.URL.Scheme != in.Scheme:
		return in, fmt.Errorf("%w: the connection is %s, but the request's URL is not", errNamesDisagree, in.Scheme)
	case c.serverName != "" && c.serverName != in.Host:
		return in, fmt.Errorf("%w: the connection is to %s, but the SNI is %s", errNamesDisagree, in.Host, c.serverName)
	}
	// HTTP/2 can carry a Host header beside its authority.
	for _, authority := range append([]string{r.Host}, r.Header["Host"]...) {
		if err := checkAuthority(authority, in); err != nil {
			return in, err
		}
	}
	return in, nil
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
	in.Scheme, in.Host, in.Port = r.URL.Scheme, host, cmp.Or(port, hostname.DefaultPort(r.URL.Scheme))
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
			errNamesDisagree, hostname.Join(in.Host, in.Port), hostname.Join(host, port))
	}
	return nil
}
