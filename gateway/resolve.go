package gateway

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"postern/dns"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
	"postern/policy"
)

var forwardable = []string{"SRV", "TXT", "MX"}

// ServeDNS answers the guest's UDP queries until the gateway or conn is closed.
func (g *Gateway) ServeDNS(conn *net.UDPConn) error {
	return g.serveUntilClosed(conn, func() error { return g.resolver.ServeUDP(g.life, conn) })
}

// isReachable is true of a service's name, and of an onion name if the upstream proxy, which may be Tor, gets names.
func (u Upstream) isReachable(host string) bool {
	isService := slices.ContainsFunc(u.Services, func(s Service) bool { return s.Host == host })
	return isService || u.ProxyResolves && strings.HasSuffix(host, ".onion")
}

func (g *Gateway) judgeQuery(_ context.Context, query dns.Query) dns.Ruling {
	defer g.recoverPanic()
	g.budget.Pace(g.life, timePerQuery)
	request := new(g.parser.Bare(policy.DNS, &policy.Input{Host: query.Host, Type: query.Type}))
	var verdict decide.Verdict
	switch {
	case errors.Is(query.Err, dns.ErrTableFull):
		verdict = g.recorder.Decision(decide.Refuse(request, parse.LimitError{Key: "names", Value: int64(g.limits.Names)}))
	case query.Err != nil:
		verdict = g.recorder.Decision(decide.Refuse(request, query.Err))
	case query.Host == HelpHost:
		verdict = g.recorder.BeforeGivingUp(decide.AllowOwn(request))
	default:
		record := func(v decide.Verdict) decide.Verdict { return g.recorder.Decision(g.shadow.Compare(v)) }
		verdict = g.judge.Query(request, !query.IsSpecial && slices.Contains(forwardable, query.Type), record)
	}
	ruling := dns.Ruling{Allow: verdict.Allows(), Reason: strings.Join(verdict.Reasons, "; ")}
	if verdict.Forwards() {
		ruling.Outside = g.network.Resolver
	}
	return ruling
}
