//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/time/rate"

	"postern/dns/hostname"
	"postern/gateway"
	"postern/internal/sandbox/control"
	"postern/internal/sandbox/webhook"
)

// A guest can withdraw requests and send new ones at any rate. Questions past these wait.
const (
	questionsPerSecond = 10
	questionBurst      = 32
)

// approverPorts are those of this host's approvers, which no guest of any profile may reach.
var approverPorts sync.Map

func isClosedToGuests(port uint16) bool {
	_, isApprovers := approverPorts.Load(port)
	return isApprovers || isOwnPort(port)
}

// An approver is the program of --approver.
type approver struct {
	*webhook.Approver
	// name is for records. It lacks the URL's path, which may be a secret.
	name string
}

// loadApprover follows loadNetwork, since it closes to guests what p.client can still reach.
func (p *Profile) loadApprover(context.Context) error {
	p.upstream.IsOwnPort = isClosedToGuests
	o := p.options.Policy
	if (o.Approver == "") != (o.ApproverKey == "") {
		return errors.New("--approver and --approver-key go together: each call is signed")
	}
	if o.Approver == "" {
		return nil
	}
	key, err := webhook.ReadKey(o.ApproverKey)
	if err != nil {
		return fmt.Errorf("--approver-key: %w", err)
	}
	address, err := url.Parse(o.Approver)
	if err != nil {
		return errors.New("--approver: write an https:// URL")
	}
	host, port, err := hostname.Split(net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), fmt.Sprint(hostname.DefaultPort(address.Scheme)))))
	if err != nil {
		return fmt.Errorf("--approver: %w", err)
	}
	client := *p.client
	client.Timeout = 0 // The approver may hold the call for as long as the request waits.
	if isLoopback(host) {
		client.Transport = p.loopbackTransport()
	} else if address.Scheme != "https" {
		return errors.New("--approver: anyone on the way could forge an answer over http://, so use https://, or an address on loopback such as http://127.0.0.1:8000")
	}
	p.closeToGuests(host, port)
	p.approver = &approver{webhook.NewApprover(o.Approver, key, &client), "approver " + hostname.Join(host, port)}
	return nil
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// loopbackTransport passes through no proxy, and reaches no port that a guest has published: either could forge an answer.
func (p *Profile) loopbackTransport() http.RoundTripper {
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil || !target.Addr().IsLoopback() || isOwnPort(target.Port()) {
			return errors.New("that address is not on loopback, or is Postern's own listener")
		}
		return nil
	}}
	return &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: p.upstream.Roots}, DisableKeepAlives: true}
}

// closeToGuests makes the approver's host internal. A service of its name and port then only tells Postern where it is.
func (p *Profile) closeToGuests(host string, port uint16) {
	u := &p.upstream
	if isLoopback(host) {
		approverPorts.Store(port, true)
	} else if address, err := netip.ParseAddr(host); err == nil {
		u.InternalRanges = append(slices.Clip(u.InternalRanges), netip.PrefixFrom(address, address.BitLen()))
	} else {
		u.InternalHosts = append(slices.Clip(u.InternalHosts), hostname.Pattern{Host: host})
	}
	u.Services = slices.DeleteFunc(slices.Clone(u.Services), func(s gateway.Service) bool { return s.Host == host && s.Port == port })
}

// onHold returns what asks the approver about each held request, or nil if there is no approver.
func (s *Sandbox) onHold() func(context.Context, gateway.AccessRequest) {
	if s.profile.approver == nil {
		return nil
	}
	pace := rate.NewLimiter(questionsPerSecond, questionBurst)
	return func(ctx context.Context, request gateway.AccessRequest) {
		if pace.Wait(ctx) != nil {
			return
		}
		// Once ctx has ended, someone else has answered or the guest has gone.
		if err := s.askApprover(ctx, request); err != nil && ctx.Err() == nil {
			s.notifier.Print(fmt.Sprintf("the approver did not answer request %s, which still waits: %v", request.ID, err))
		}
	}
}

func (s *Sandbox) askApprover(ctx context.Context, request gateway.AccessRequest) error {
	approver := s.profile.approver
	answer, err := approver.Ask(ctx, webhook.Question{AccessRequest: request, Caller: s.start.Caller, Labels: s.start.Labels, Metadata: s.start.Metadata})
	if err != nil {
		return err
	}
	who := control.OnBehalfOf(approver.name, answer.Who)
	switch answer.Decision {
	case webhook.Approve:
		return s.Gateway.Approve(request.ID, gateway.Grant{Who: who, Reason: answer.Reason})
	case webhook.Deny:
		return s.Gateway.DenyFor(request.ID, who, answer.Reason)
	}
	return nil
}
