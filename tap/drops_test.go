//go:build linux

package tap

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"postern/test/want"
)

// ipv4Packet is for port 443 of 192.0.2.1.
func ipv4Packet(headerWords, fragmentOffset, protocol byte) []byte {
	return []byte{0x40 | headerWords, 0, 0, 0, 0, 0, 0, fragmentOffset, 64, protocol, 0, 0, 198, 18, 0, 2, 192, 0, 2, 1, 0, 0, 1, 187}
}

func TestARejectedPacketIsDescribedByWhatItHolds(t *testing.T) {
	ipv6 := slices.Concat([]byte{6: unix.IPPROTO_UDP, 23: 0}, netip.MustParseAddr("2001:db8::1").AsSlice(), []byte{0, 0, 0, 53})
	for _, c := range []struct {
		etherType uint16
		packet    []byte
		drop      Drop
	}{
		{unix.ETH_P_IP, ipv4Packet(5, 0, unix.IPPROTO_UDP), Drop{"udp", "192.0.2.1:443"}},
		{unix.ETH_P_IP, ipv4Packet(5, 1, unix.IPPROTO_UDP), Drop{"udp", "192.0.2.1"}},
		{unix.ETH_P_IP, ipv4Packet(15, 0, unix.IPPROTO_TCP), Drop{"tcp", "192.0.2.1"}},
		{unix.ETH_P_IP, ipv4Packet(5, 0, unix.IPPROTO_ICMP), Drop{"icmp", "192.0.2.1"}},
		{unix.ETH_P_IP, ipv4Packet(5, 0, unix.IPPROTO_GRE), Drop{"ip-47", "192.0.2.1"}},
		{unix.ETH_P_IP, ipv4Packet(5, 0, unix.IPPROTO_UDP)[:19], Drop{"ether-0x0800", ""}},
		{unix.ETH_P_IPV6, ipv6, Drop{"ipv6", "[2001:db8::1]:53"}},
		{unix.ETH_P_IPV6, ipv6[:43], Drop{"ipv6", "2001:db8::1"}},
		{unix.ETH_P_IPV6, ipv6[:39], Drop{"ether-0x86dd", ""}},
	} {
		want.Equal(t, describe(c.etherType, c.packet), c.drop)
	}
}

func FuzzAnyPacketHasAShortDescription(f *testing.F) {
	f.Add(uint16(unix.ETH_P_IP), ipv4Packet(5, 0, unix.IPPROTO_UDP))
	f.Add(uint16(unix.ETH_P_IPV6), make([]byte, 44))
	f.Fuzz(func(t *testing.T, etherType uint16, packet []byte) {
		drop := describe(etherType, packet)
		want.Equal(t, drop.Protocol != "" && len(drop.Protocol)+len(drop.Destination) < 64, true)
	})
}
