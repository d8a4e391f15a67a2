package gateway

import (
	"fmt"
	"net/netip"
	"slices"

	"postern/dns"
	"postern/gateway/internal/upstream"
)

// CheckAddressRange says why a sandbox cannot take its made-up addresses from addresses. Zero is the default range.
// An internal address must never stand for a name, or an attempt to reach it would raise no alert.
func CheckAddressRange(addresses netip.Prefix, u Upstream, limits Limits) error {
	if !addresses.IsValid() || addresses == dns.DefaultRange {
		return nil
	}
	if !addresses.Addr().Is4() || addresses != addresses.Masked() {
		return fmt.Errorf("address_range %s is not an IPv4 range that starts at its first address: write one like 11.0.0.0/16", addresses)
	}
	if !upstream.IsPublicRange(addresses) || slices.ContainsFunc(u.InternalRanges, addresses.Overlaps) {
		return fmt.Errorf("address_range %s holds internal or reserved addresses: choose public ones that the task does not use, such as 11.0.0.0/16", addresses)
	}
	for _, service := range u.Services {
		literal, err := netip.ParseAddr(service.Host)
		if err == nil && addresses.Contains(literal) {
			return fmt.Errorf("address_range %s holds the service %s: choose another range", addresses, service.Host)
		}
	}
	room, names := dns.Capacity(addresses), limits.withDefaults().Names
	if room < names {
		return fmt.Errorf("address_range %s has room for %d names, but limits.names is %d: choose a larger range, or lower that limit", addresses, room, names)
	}
	return nil
}
