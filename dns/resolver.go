// Package dns is a guest's resolver. It answers from a table of made-up
// addresses, and never passes a guest's packet on.
package dns

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"

	"postern/dns/hostname"
)

const (
	ttlSeconds = 300
	// ednsSize fits one packet on any link.
	ednsSize = 1232
)

// A Query is one question of a guest.
type Query struct {
	// Host is canonical, unless Err is set.
	Host string
	// Type is the record type, such as "A".
	Type string
	// Err says why the question cannot be answered, whatever policy says.
	Err error
	// IsSpecial is set for a name such as x.invalid or app.localhost, which is never looked up outside.
	IsSpecial bool
}

// A Ruling says how to answer a query. Its zero value refuses.
type Ruling struct {
	Allow bool
	// Reason goes to the guest with a refusal.
	Reason string
	// Outside really looks up an SRV, TXT or MX query, if it is not nil.
	Outside *net.Resolver
}

// A Resolver answers one guest.
type Resolver struct {
	Table *Table
	// Judge is called once for each query, before it is answered.
	Judge func(context.Context, Query) Ruling
	// IsReachable, if set, says which special-use names lead somewhere, and so are answered like any other.
	IsReachable func(host string) bool

	initPending sync.Once
	pendingTCP  *semaphore.Weighted // shared by all of the guest's connections
}

func (r *Resolver) answer(ctx context.Context, request *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable, reply.Compress = true, true
	if request.IsEdns0() != nil {
		reply.SetEdns0(ednsSize, false)
	}
	if request.Opcode != dns.OpcodeQuery || len(request.Question) != 1 || request.Question[0].Qclass != dns.ClassINET {
		r.Judge(ctx, Query{Err: errNotAQuery})
		return explain(reply, dns.RcodeNotImplemented, dns.ExtendedErrorCodeNotSupported, errNotAQuery.Error())
	}
	question := request.Question[0]
	query := readQuestion(question)
	use := r.useOf(query.Host)
	query.IsSpecial = use != ordinary
	var address netip.Addr
	if query.Err == nil && !query.IsSpecial && question.Qtype == dns.TypeA {
		address, query.Err = r.Table.Address(query.Host)
	}
	ruling := r.Judge(ctx, query)
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: ttlSeconds}
	switch {
	case query.Err != nil || !ruling.Allow:
		return explain(reply, dns.RcodeNameError, dns.ExtendedErrorCodeBlocked, ruling.Reason)
	case use == nonexistent:
		reply.Rcode = dns.RcodeNameError
	case use == loopback:
		reply.Answer = loopbackRecords(header)
	case address.IsValid():
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: address.AsSlice()}}
	case ruling.Outside != nil:
		return forward(ctx, ruling.Outside, query.Host, header, reply)
	}
	return reply
}

func (r *Resolver) useOf(host string) specialUse {
	use := specialUseOf(host)
	if use != ordinary && r.IsReachable != nil && r.IsReachable(host) {
		return ordinary
	}
	return use
}

func readQuestion(question dns.Question) Query {
	query := Query{Host: question.Name, Type: dns.Type(question.Qtype).String()}
	host, err := hostname.Canonical(question.Name)
	if err != nil {
		query.Err = err
		return query
	}
	query.Host = host
	if _, err := netip.ParseAddr(host); err == nil {
		query.Err = errAddressAsName
	}
	return query
}

// explain adds an Extended DNS Error, for clients that speak EDNS.
func explain(reply *dns.Msg, rcode int, code uint16, reason string) *dns.Msg {
	const maxReason = 200
	reply.Rcode = rcode
	if options := reply.IsEdns0(); options != nil {
		options.Option = append(options.Option, &dns.EDNS0_EDE{InfoCode: code, ExtraText: reason[:min(len(reason), maxReason)]})
	}
	return reply
}
