package gateway

import (
	"errors"
	"fmt"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/upstream"
)

var errNamesDisagree = errors.New("the names disagree")

// route applies the address guard. Only an allowed flow's name is looked up. The
// error is a failure to find the way, which is no refusal.
func (f *flow) route() (*upstream.Route, error) {
	if !f.allow {
		f.gateway.screen(&f.ruling)
		return nil, nil
	}
	route, err := f.gateway.network.Route(f.ctx, f.host(), f.readings[0].Port)
	if blocked, ok := errors.AsType[*upstream.Blocked](err); ok {
		f.block(blocked)
		return nil, nil
	}
	return route, err
}

// screen marks a refusal as the guard's if the target is plainly internal, so
// that a probe shows as one whatever policy said.
func (g *Gateway) screen(r *ruling) {
	in := r.readings[0]
	if blocked, ok := errors.AsType[*upstream.Blocked](g.network.Screen(in.Host, in.Port)); ok {
		reasons := r.reasons
		r.block(blocked)
		r.reasons = append(r.reasons, reasons...)
	}
}

func (r *ruling) block(blocked *upstream.Blocked) {
	r.refuse(audit.ByGuard, blocked.Error())
	r.suspicion = alertInternal
	if blocked.Final {
		return
	}
	r.hint = "to open it: --service " + hostname.Join(blocked.Host, blocked.Port)
	if blocked.Address.IsValid() && blocked.Address.String() != blocked.Host {
		r.hint = fmt.Sprintf("it is at %s; %s", blocked.Address, r.hint)
	}
}
