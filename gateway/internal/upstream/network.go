// Package upstream finds, checks and dials the addresses behind a name. Nothing
// that a guest says about an address is used here.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"postern/dns/hostname"
)

const (
	lookupTimeout = 15 * time.Second
	// A checked route is reused this long, which spares a lookup per request.
	routeLife    = 5 * time.Second
	cachedRoutes = 1024
)

// A DialFunc opens a TCP connection to an IP address and port, or to a proxy.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Config says how one sandbox reaches the outside.
type Config struct {
	// Services maps HOST:PORT to its address, which is zero to look it up.
	Services       map[string]netip.AddrPort
	InternalHosts  []hostname.Pattern
	InternalRanges []netip.Prefix
	// MadeUp is the range of the guest's made-up addresses, if it is not the default one.
	MadeUp netip.Prefix
	// Trusted opens every internal name, for URLs that the operator chose.
	Trusted bool
	// Resolver is the host's own if nil.
	Resolver      *net.Resolver
	Proxy         *url.URL
	ProxyResolves bool
	// DialProxy opens the connection to Proxy.
	DialProxy DialFunc
	Dial      DialFunc
	IsOwnPort func(uint16) bool
	// HostAddresses lists those of this host's interfaces if nil.
	HostAddresses func() ([]netip.Addr, error)
}

// A Network is one sandbox's view of the outside.
type Network struct {
	Config
	routes   *lru.Cache[string, *Route]
	ownPorts sync.Map
}

// A Route is a checked way to one host and port.
type Route struct {
	target string
	// addresses is empty if the proxy resolves the name.
	addresses []netip.AddrPort
	viaProxy  bool
	expires   time.Time
}

// New returns a network with an empty cache.
func New(config Config) (*Network, error) {
	if config.Resolver == nil {
		config.Resolver = &net.Resolver{}
	}
	if config.HostAddresses == nil {
		config.HostAddresses = interfaceAddresses
	}
	routes, err := lru.New[string, *Route](cachedRoutes)
	return &Network{Config: config, routes: routes}, err
}

// Route looks host up and checks what it finds. Call it only for an allowed
// request, since the lookup leaves this host. The guard's error is a *Blocked.
func (n *Network) Route(ctx context.Context, host string, port uint16) (*Route, error) {
	target := hostname.Join(host, port)
	if route, ok := n.routes.Get(target); ok && time.Now().Before(route.expires) {
		return route, nil
	}
	if err := n.Screen(host, port); err != nil {
		return nil, err
	}
	pinned, isService := n.Services[target]
	route := &Route{target: target, viaProxy: n.Proxy != nil && !isService}
	literal, notLiteral := netip.ParseAddr(host)
	switch {
	case pinned.IsValid():
		route.addresses = []netip.AddrPort{pinned}
	case notLiteral == nil:
		route.addresses = []netip.AddrPort{netip.AddrPortFrom(literal, port)}
	case !route.viaProxy || !n.ProxyResolves:
		var err error
		route.addresses, err = n.lookUp(ctx, host, port, isService || n.Trusted)
		if err != nil {
			return nil, err
		}
		if err := n.check(host, port, route.addresses, isService); err != nil {
			return nil, err
		}
	}
	route.expires = time.Now().Add(routeLife)
	n.routes.Add(target, route)
	return route, nil
}

func (n *Network) lookUp(ctx context.Context, host string, port uint16, isService bool) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	name := host
	if !isService {
		// A search domain would turn the name that was judged into another.
		name += "."
	}
	found, err := n.Resolver.LookupNetIP(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		// The full text would tell the guest the resolver's address.
		cause := "the resolver gave no usable answer"
		if failure.IsNotFound {
			cause = "no such host"
		}
		return nil, fmt.Errorf("looking up %s: %s", host, cause)
	} else if err != nil {
		return nil, fmt.Errorf("looking up %s: %w", host, err)
	}
	addresses := make([]netip.AddrPort, len(found))
	for i, address := range found {
		addresses[i] = netip.AddrPortFrom(address.Unmap(), port)
	}
	return addresses, nil
}
