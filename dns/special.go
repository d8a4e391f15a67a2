package dns

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// A specialUse is the answer that the standards give a name, whatever any server says.
type specialUse int

const (
	ordinary specialUse = iota
	loopback
	nonexistent
)

// specialUseOf follows RFC 6761, RFC 7686 and RFC 9476. Names such as .test, .local, .internal and
// home.arpa are ordinary: private networks use them, and the gateway should see who tries to reach one.
func specialUseOf(host string) specialUse {
	switch host[strings.LastIndexByte(host, '.')+1:] {
	case "localhost":
		return loopback
	case "invalid", "onion", "alt":
		return nonexistent
	}
	return ordinary
}

func loopbackRecords(header dns.RR_Header) []dns.RR {
	switch header.Rrtype {
	case dns.TypeA:
		return []dns.RR{&dns.A{Hdr: header, A: []byte{127, 0, 0, 1}}}
	case dns.TypeAAAA:
		return []dns.RR{&dns.AAAA{Hdr: header, AAAA: netip.IPv6Loopback().AsSlice()}}
	}
	return nil
}
