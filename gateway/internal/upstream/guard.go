package upstream

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"postern/dns/hostname"
)

// Blocked is the address guard's refusal. It does not name the address that a
// name led to, since the guest reads it.
type Blocked struct {
	Host string
	Port uint16
	// What completes "HOST is ...".
	What string
	// Address is the one refused, if it came to that.
	Address netip.Addr
	// Final means that not even a service may be there.
	Final bool
}

func (b *Blocked) Error() string {
	if b.Final {
		return fmt.Sprintf("%s is %s, which nothing can open", hostname.Join(b.Host, b.Port), b.What)
	}
	return fmt.Sprintf("%s is %s", hostname.Join(b.Host, b.Port), b.What)
}

// InternalName reports whether a name is internal, whatever its address.
func (n *Network) InternalName(host string) bool {
	return host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(n.InternalHosts, func(p hostname.Pattern) bool { return p.MatchHost(host) })
}

// Screen refuses what can be refused without a lookup.
func (n *Network) Screen(host string, port uint16) error {
	pinned, isService := n.Services[hostname.Join(host, port)]
	if pinned.IsValid() {
		return n.check(host, port, []netip.AddrPort{pinned}, true)
	}
	if literal, err := netip.ParseAddr(host); err == nil {
		if !isService && within([]netip.Prefix{n.MadeUp}, spellings(literal)...) {
			return &Blocked{Host: host, Port: port, What: "a made-up address of no name", Address: literal, Final: true}
		}
		return n.check(host, port, []netip.AddrPort{netip.AddrPortFrom(literal, port)}, isService)
	}
	if !isService && !n.Trusted && n.InternalName(host) {
		return &Blocked{Host: host, Port: port, What: "an internal name"}
	}
	return nil
}

// check refuses all addresses if one is bad: an honest public name has no
// internal address among its own.
func (n *Network) check(host string, port uint16, addresses []netip.AddrPort, isService bool) error {
	for _, address := range addresses {
		what, final, err := n.classify(address, isService || n.Trusted)
		if err != nil {
			return err
		}
		if what != "" {
			return &Blocked{Host: host, Port: port, What: what, Address: address.Addr(), Final: final}
		}
	}
	return nil
}

func (n *Network) classify(address netip.AddrPort, isService bool) (what string, final bool, err error) {
	all := spellings(address.Addr())
	if within(metadata, all...) {
		return "a cloud metadata address", true, nil
	}
	ownPort := n.isOwnPort(address.Port())
	if isService && !ownPort {
		return "", false, nil
	}
	local, err := n.HostAddresses()
	if err != nil {
		return "", false, fmt.Errorf("listing this host's addresses: %w", err)
	}
	isLocal := slices.ContainsFunc(all, func(a netip.Addr) bool {
		return a.IsLoopback() || a.IsUnspecified() || slices.Contains(local, a)
	})
	switch {
	case isLocal && ownPort:
		return "Postern's own listener", true, nil
	case isService:
		return "", false, nil
	case isLocal || within(special, all...) || within(n.InternalRanges, all...) || all[0].Is6() && !within(publicIPv6, all[0]):
		return "an internal address", false, nil
	}
	return "", false, nil
}

// Protect makes a port of this host one that no service can open.
func (n *Network) Protect(port uint16) { n.ownPorts.Store(port, true) }

func (n *Network) isOwnPort(port uint16) bool {
	_, own := n.ownPorts.Load(port)
	return own || n.IsOwnPort != nil && n.IsOwnPort(port)
}

func interfaceAddresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, one := range found {
		if prefix, err := netip.ParsePrefix(one.String()); err == nil {
			addresses = append(addresses, prefix.Addr().Unmap())
		}
	}
	return addresses, err
}
