package upstream

import (
	"net/netip"
	"slices"
)

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

var (
	// metadata is where clouds hand out a machine's own credentials.
	metadata = prefixes(
		"169.254.169.0/24", "169.254.170.0/24", "169.254.0.23/32", "169.254.10.10/32", "169.254.42.42/32",
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::/32", "fd20:ce::254/128", "fd00:42::42/128", "fd00:a9fe:a9fe::1/128", "fd00:c1::a9fe:a9fe/128",
		"fe80::a9fe:a9fe/128",
	)
	// special is what IANA lists as not globally reachable, and multicast.
	special = prefixes(
		"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
		"192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24",
		"203.0.113.0/24", "224.0.0.0/3",
		"2001::/23", "2001:db8::/32", "3fff::/20",
	)
	// publicIPv6 is global unicast, and NAT64, which is judged by what it wraps.
	publicIPv6 = prefixes("2000::/3", "64:ff9b::/96")

	wrappedAtEnd = prefixes("::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
	sixToFour    = netip.MustParsePrefix("2002::/16")
	teredo       = netip.MustParsePrefix("2001::/32")
)

// IsPublicRange reports whether an IPv4 range holds no reserved or metadata address.
func IsPublicRange(addresses netip.Prefix) bool {
	return !slices.ContainsFunc(slices.Concat(special, metadata), addresses.Overlaps)
}

// spellings returns the address, and the IPv4 address that it wraps, if any.
func spellings(address netip.Addr) []netip.Addr {
	address = address.Unmap().WithZone("")
	if address.Is4() {
		return []netip.Addr{address}
	}
	all, b := []netip.Addr{address}, address.As16()
	isatap := b[8]&^2 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe
	if isatap || within(wrappedAtEnd, address) {
		all = append(all, netip.AddrFrom4([4]byte(b[12:])))
	}
	if sixToFour.Contains(address) {
		all = append(all, netip.AddrFrom4([4]byte(b[2:6])))
	}
	if teredo.Contains(address) {
		all = append(all, netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}))
	}
	return all
}

func within(ranges []netip.Prefix, addresses ...netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return slices.ContainsFunc(addresses, r.Contains) })
}
