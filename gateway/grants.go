package gateway

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"postern/audit"
	"postern/gateway/internal/help"
	"postern/gateway/internal/rules"
)

// HelpHost is the name at which the gateway itself answers the guest.
const HelpHost = help.Host

const maxGrantLife = 24 * time.Hour

// DefaultGrantLife is how long a grant lasts unless its operator says otherwise.
const DefaultGrantLife = 10 * time.Minute

// ErrNoSuchRequest means that this sandbox has no request with that ID.
var ErrNoSuchRequest = help.ErrNoSuchRequest

// An AccessRequest is a guest's wish to reach one host, and what became of it.
type AccessRequest struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
	// Reason is the guest's own text.
	Reason string `json:"reason"`
	// State is "pending", "approved", "denied" or "expired".
	State string `json:"state"`
	// Methods is empty if an approval covers them all.
	Methods []string  `json:"methods,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
}

// A Grant is an operator's approval.
type Grant struct {
	// For is how long it lasts, at most a day.
	For time.Duration
	// Methods narrows it. The default is every method.
	Methods []string
	Who     string
}

// Requests returns every request for access, the oldest first.
func (g *Gateway) Requests() []AccessRequest {
	var all []AccessRequest
	for _, r := range g.grants.All() {
		all = append(all, AccessRequest(r))
	}
	return all
}

// Approve lets HTTP requests that no rule allows through to the host and port
// of a pending request. Deny rules, guardrails and the address guard still apply.
func (g *Gateway) Approve(id string, grant Grant) error {
	life := cmp.Or(grant.For, DefaultGrantLife)
	if life < 0 || life > maxGrantLife {
		return fmt.Errorf("a grant lasts for up to %s", maxGrantLife)
	}
	err := g.answerRequest(id, help.Pending, func(r *help.AccessRequest, record *audit.Record) {
		r.State = help.Approved
		r.Expires = time.Now().UTC().Add(life)
		for _, method := range grant.Methods {
			r.Methods = append(r.Methods, strings.ToUpper(strings.TrimSpace(method)))
		}
		record.Action = audit.GrantApprove
		record.Who = grant.Who
		record.Expires = r.Expires
		record.Reasons = []string{"methods: " + cmp.Or(strings.Join(r.Methods, ", "), "all")}
	})
	if err == nil {
		g.spawn(func() { g.expireAfter(id, life) })
	}
	return err
}

func (g *Gateway) expireAfter(id string, life time.Duration) {
	select {
	case <-g.life.Done():
	case <-time.After(life):
		// Recorded or not, its time is up.
		_ = g.answerRequest(id, help.Approved, func(r *help.AccessRequest, record *audit.Record) {
			r.State = help.Expired
			record.Action = audit.GrantExpire
		})
	}
}

// Deny turns a pending request down, or ends a grant early.
func (g *Gateway) Deny(id, who string) error {
	return g.answerRequest(id, "", func(r *help.AccessRequest, record *audit.Record) {
		r.State = help.Denied
		record.Action = audit.GrantDeny
		record.Who = who
	})
}

// answerRequest changes a grant as it would the rules, so that the flows under it are judged again.
func (g *Gateway) answerRequest(id, from string, change func(*help.AccessRequest, *audit.Record)) error {
	return g.judge.Change(func(current *rules.Set) (*rules.Set, error) {
		return current, g.grants.Answer(id, from, change)
	})
}
