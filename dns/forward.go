package dns

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const forwardTimeout = 10 * time.Second

// forward asks a question of its own, so that nothing but the name and the type
// leaves, and no real address comes back.
func forward(ctx context.Context, outside *net.Resolver, host string, header dns.RR_Header, reply *dns.Msg) *dns.Msg {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	var err error
	reply.Answer, err = lookUp(ctx, outside, host+".", header)
	if failure, ok := errors.AsType[*net.DNSError](err); err == nil || ok && failure.IsNotFound {
		return reply
	}
	return explain(reply, dns.RcodeServerFailure, dns.ExtendedErrorCodeNetworkError, "the outside resolver gave no usable answer")
}

func lookUp(ctx context.Context, outside *net.Resolver, name string, header dns.RR_Header) (answer []dns.RR, err error) {
	switch header.Rrtype {
	case dns.TypeSRV:
		var found []*net.SRV
		_, found, err = outside.LookupSRV(ctx, "", "", name)
		for _, srv := range found {
			answer = append(answer, &dns.SRV{Hdr: header, Priority: srv.Priority, Weight: srv.Weight, Port: srv.Port, Target: srv.Target})
		}
	case dns.TypeMX:
		var found []*net.MX
		found, err = outside.LookupMX(ctx, name)
		for _, mx := range found {
			answer = append(answer, &dns.MX{Hdr: header, Preference: mx.Pref, Mx: mx.Host})
		}
	case dns.TypeTXT:
		var found []string
		found, err = outside.LookupTXT(ctx, name)
		for _, text := range found {
			answer = append(answer, &dns.TXT{Hdr: header, Txt: textStrings(text)})
		}
	}
	return answer, err
}

// textStrings cuts text to the size of a DNS string, in miekg/dns's notation.
func textStrings(text string) (parts []string) {
	for part := range slices.Chunk([]byte(text), 255) {
		parts = append(parts, strings.ReplaceAll(string(part), `\`, `\\`))
	}
	return parts
}
