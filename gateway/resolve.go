package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"postern/audit"
	"postern/dns"
	"postern/policy"
)

var forwardable = []string{"SRV", "TXT", "MX"}

// ServeDNS answers the guest's UDP queries until the gateway or conn is closed.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	return g.serveUntilClosed(conn, func() error { return g.resolver.ServeUDP(g.life, conn) })
}

func (g *Gateway) judgeQuery(_ context.Context, query dns.Query) dns.Ruling {
	defer g.contain()
	g.rulesMu.RLock()
	defer g.rulesMu.RUnlock()
	r := g.newRuling(policy.DNS, &policy.Input{Host: query.Host, Type: query.Type})
	switch {
	case errors.Is(query.Err, dns.ErrTableFull):
		r.refuse(audit.ByLimit, limitReason("names", int64(g.limits.Names)))
	case query.Err != nil:
		r.refuse(audit.ByGuard, query.Err.Error())
	case query.Host == HelpHost:
		r.allow, r.by = true, audit.ByGuard
	default:
		g.judge(&r)
	}
	// Observe mode lifts a refusal, but sends no query out for it.
	forward := r.allow && r.by == audit.ByPolicy && r.forward && slices.Contains(forwardable, query.Type)
	if forward && g.network.InternalName(query.Host) {
		r.refuse(audit.ByGuard, query.Host+" is an internal name")
	} else if forward {
		r.reasons = []string{"forwarded to the outside resolver"}
	}
	g.record(&r)
	answer := dns.Ruling{Allow: r.allow, Reason: strings.Join(r.reasons, "; ")}
	if r.allow && forward {
		answer.Outside = g.network.Resolver
	}
	return answer
}
