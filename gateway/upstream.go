package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"postern/dns/hostname"
	"postern/gateway/internal/upstream"
)

// Upstream says how a gateway reaches the outside.
type Upstream struct {
	Services []Service
	// InternalHosts and InternalRanges add to what is always internal.
	InternalHosts  []hostname.Pattern
	InternalRanges []netip.Prefix
	// Resolver is a DNS server. The default is the host's own setting.
	Resolver netip.AddrPort
	// Roots verify origins and the proxy. The default is the host's own.
	Roots *x509.CertPool
	// Proxy is an HTTP(S) proxy for everything but services.
	Proxy *url.URL
	// ProxyResolves sends names to Proxy, which must then guard addresses itself.
	ProxyResolves bool
	// IsOwnPort names further ports of this host that no service can open.
	IsOwnPort func(port uint16) bool
	// Dial opens connections to addresses that passed the guard, and to Proxy.
	// The default is a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Service opens one internal host and port. Policy must still allow it.
type Service struct {
	Host string
	Port uint16
	// Address is where it is. If it is zero, Host is looked up.
	Address netip.AddrPort
}

// ParseService reads HOST:PORT or HOST:PORT=IP:PORT.
func ParseService(text string) (Service, error) {
	name, where, pinned := strings.Cut(text, "=")
	pattern, err := hostname.ParsePattern(name)
	if err != nil {
		return Service{}, err
	}
	if pattern.Subdomains || pattern.Port == 0 {
		return Service{}, fmt.Errorf("%q: a service is one exact name and port, such as db.example:5432", name)
	}
	service := Service{Host: pattern.Host, Port: pattern.Port}
	if !pinned {
		return service, nil
	}
	service.Address, err = netip.ParseAddrPort(strings.TrimSpace(where))
	if err != nil || service.Address.Port() == 0 {
		return Service{}, fmt.Errorf("after %q comes an IP address and port, such as 127.0.0.1:%d", name+"=", service.Port)
	}
	return service, nil
}

func (u Upstream) network(trusted bool) (*upstream.Network, error) {
	config := upstream.Config{
		Services: map[string]netip.AddrPort{}, InternalHosts: u.InternalHosts, InternalRanges: u.InternalRanges,
		Trusted: trusted, Proxy: u.Proxy, ProxyResolves: u.ProxyResolves, Dial: u.Dial, IsOwnPort: u.IsOwnPort,
	}
	for _, service := range u.Services {
		name := hostname.Join(service.Host, service.Port)
		if other, ok := config.Services[name]; ok && other != service.Address {
			return nil, fmt.Errorf("the service %s is given twice, in different places: keep one", name)
		}
		config.Services[name] = service.Address
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	if u.Resolver.IsValid() {
		config.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, u.Resolver.String())
		}}
	}
	var err error
	config.DialProxy, err = u.proxyDialer(config.Dial)
	if err != nil {
		return nil, err
	}
	network, err := upstream.New(config)
	if err != nil {
		return nil, err
	}
	for _, service := range u.Services {
		if err := network.Screen(service.Host, service.Port); err != nil {
			return nil, fmt.Errorf("%w: remove that service", err)
		}
	}
	return network, nil
}

func (u Upstream) proxyDialer(dial upstream.DialFunc) (upstream.DialFunc, error) {
	switch {
	case u.Proxy == nil && u.ProxyResolves:
		return nil, errors.New("--upstream-proxy-resolves needs --upstream-proxy")
	case u.Proxy == nil || u.Proxy.Scheme == "http":
		return dial, nil
	case u.Proxy.Scheme != "https":
		return nil, fmt.Errorf("the upstream proxy's scheme is %q: use http or https", u.Proxy.Scheme)
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		secured := tls.Client(conn, &tls.Config{ServerName: u.Proxy.Hostname(), RootCAs: u.Roots})
		if err := secured.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return secured, nil
	}, nil
}

// Client returns an HTTP client for URLs that the operator chose, such as token
// endpoints. It goes the gateway's way, may reach internal hosts, and follows no
// redirect. Never give it a URL that a guest chose.
func (u Upstream) Client() (*http.Client, error) { return u.client(true) }

// GuardedClient is Client for URLs that others chose. Like a guest, it reaches no internal host but a service.
func (u Upstream) GuardedClient() (*http.Client, error) { return u.client(false) }

func (u Upstream) client(trusted bool) (*http.Client, error) {
	network, err := u.network(trusted)
	if err != nil {
		return nil, err
	}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, err := hostname.Split(address)
		if err != nil {
			return nil, err
		}
		route, err := network.Route(ctx, host, port)
		if err != nil {
			return nil, err
		}
		return connect(ctx, network, route)
	}
	return &http.Client{
		Timeout:       time.Minute,
		Transport:     &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: u.Roots}, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// connect keeps a nil *upstream.Conn out of the interface.
func connect(ctx context.Context, network *upstream.Network, route *upstream.Route) (net.Conn, error) {
	conn, err := network.Connect(ctx, route)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
