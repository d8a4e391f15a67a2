package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/policy"
)

const (
	maxPendingRequests = 16
	maxAccessRequests  = 256
	maxGrantLife       = 24 * time.Hour
)

// DefaultGrantLife is how long a grant lasts unless its operator says otherwise.
const DefaultGrantLife = 10 * time.Minute

// ErrNoSuchRequest means that this sandbox has no request with that ID.
var ErrNoSuchRequest = errors.New("there is no such request")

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

const (
	statePending  = "pending"
	stateApproved = "approved"
	stateDenied   = "denied"
	stateExpired  = "expired"
)

// A Grant is an operator's approval.
type Grant struct {
	// For is how long it lasts, at most a day.
	For time.Duration
	// Methods narrows it. The default is every method.
	Methods []string
	Who     string
}

type grants struct {
	mu       sync.Mutex
	requests []AccessRequest
}

// covering returns the ID of a grant that allows every reading of a request.
func (s *grants) covering(readings []*policy.Input) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		outside := func(in *policy.Input) bool {
			return in.Host != r.Host || in.Port != r.Port || len(r.Methods) > 0 && !slices.Contains(r.Methods, in.Method)
		}
		if r.State == stateApproved && time.Now().Before(r.Expires) && !slices.ContainsFunc(readings, outside) {
			return r.ID
		}
	}
	return ""
}

// Requests returns every request for access, the oldest first.
func (g *Gateway) Requests() []AccessRequest {
	g.grants.mu.Lock()
	defer g.grants.mu.Unlock()
	return slices.Clone(g.grants.requests)
}

// requestAccess returns the open request for that host and port, if there is one.
func (g *Gateway) requestAccess(host string, port uint16, reason string) (AccessRequest, error) {
	g.grants.mu.Lock()
	defer g.grants.mu.Unlock()
	pending := 0
	for _, r := range g.grants.requests {
		if r.State == statePending {
			if pending++; r.Host == host && r.Port == port {
				return r, nil
			}
		}
	}
	if pending >= maxPendingRequests || len(g.grants.requests) >= maxAccessRequests {
		return AccessRequest{}, fmt.Errorf("a sandbox may have %d requests open, and make %d in all", maxPendingRequests, maxAccessRequests)
	}
	record := &audit.Record{Kind: audit.KindGrant, Action: audit.GrantRequest, Host: host, Port: port, Reasons: []string{reason}}
	if err := g.config.Log.Write(record); err != nil {
		return AccessRequest{}, errors.New("the request cannot be recorded")
	}
	r := AccessRequest{ID: record.ID, Sandbox: g.config.Sandbox.ID, Host: host, Port: port, Reason: reason, State: statePending}
	g.grants.requests = append(g.grants.requests, r)
	g.notice(fmt.Sprintf("the task asks for %s: %q (to answer: postern sandbox approve|deny %s)", hostname.Join(host, port), reason, r.ID))
	return r, nil
}

// Approve lets HTTP requests that no rule allows through to the host and port
// of a pending request. Deny rules, guardrails and the address guard still apply.
func (g *Gateway) Approve(id string, grant Grant) error {
	life := cmp.Or(grant.For, DefaultGrantLife)
	if life < 0 || life > maxGrantLife {
		return fmt.Errorf("a grant lasts for up to %s", maxGrantLife)
	}
	err := g.answerRequest(id, statePending, func(r *AccessRequest, record *audit.Record) {
		r.State, r.Expires = stateApproved, time.Now().UTC().Add(life)
		for _, method := range grant.Methods {
			r.Methods = append(r.Methods, strings.ToUpper(strings.TrimSpace(method)))
		}
		record.Action, record.Who, record.Expires = audit.GrantApprove, grant.Who, r.Expires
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
		_ = g.answerRequest(id, stateApproved, func(r *AccessRequest, record *audit.Record) {
			r.State, record.Action = stateExpired, audit.GrantExpire
		})
		// Recorded or not, its time is up.
		g.reconsiderAll()
	}
}

// Deny turns a pending request down, or ends a grant early.
func (g *Gateway) Deny(id, who string) error {
	return g.answerRequest(id, "", func(r *AccessRequest, record *audit.Record) {
		r.State, record.Action, record.Who = stateDenied, audit.GrantDeny, who
	})
}

// answerRequest changes a request whose state is from, or for "" one that is still open.
func (g *Gateway) answerRequest(id, from string, change func(*AccessRequest, *audit.Record)) error {
	defer g.reconsiderAll()
	g.rulesMu.Lock()
	defer g.rulesMu.Unlock()
	g.grants.mu.Lock()
	defer g.grants.mu.Unlock()
	at := slices.IndexFunc(g.grants.requests, func(r AccessRequest) bool { return r.ID == id })
	if at < 0 {
		return ErrNoSuchRequest
	}
	r := g.grants.requests[at]
	if r.State == stateDenied || r.State == stateExpired || from != "" && r.State != from {
		return fmt.Errorf("the request %s is already %s", id, r.State)
	}
	record := &audit.Record{Kind: audit.KindGrant, ID: id, Host: r.Host, Port: r.Port}
	change(&r, record)
	if err := g.config.Log.Write(record); err != nil {
		return fmt.Errorf("the answer cannot be recorded, so it is not given: %w", err)
	}
	g.grants.requests[at] = r
	return nil
}
