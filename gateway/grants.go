package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"postern/audit"
	"postern/gateway/internal/help"
	"postern/gateway/internal/rules"
)

// HelpHost is the name at which the gateway itself answers the guest.
const HelpHost = help.Host

const (
	maxGrantLife      = 24 * time.Hour
	maxGrantPath      = 2048
	defaultAskTimeout = 5 * time.Minute
)

// DefaultGrantLife is how long a grant lasts unless its operator says otherwise.
const DefaultGrantLife = 10 * time.Minute

// ErrNoSuchRequest means that this sandbox has no request with that ID.
var ErrNoSuchRequest = help.ErrNoSuchRequest

// An AccessRequest is a guest's wish to reach one host, or one request that a rule asks about, and what became of it.
type AccessRequest struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
	// Reason is the guest's own text. For a held request it is the rules' reasons, which may quote the guest.
	Reason string `json:"reason"`
	// State is "pending", "approved", "denied" or "expired", or "used" for a grant that was for one request.
	State string `json:"state"`
	// Methods is empty if an approval covers them all.
	Methods []string `json:"methods,omitempty"`
	// Expires is when a grant ends, or when a held request is refused.
	Expires time.Time `json:"expires,omitzero"`
	// Path and Once are those of the grant.
	Path string `json:"path,omitempty"`
	Once bool   `json:"once,omitempty"`
	// Who answered.
	Who string `json:"who,omitempty"`
	// Held is nil unless this is one request that waits, or has waited.
	Held *HeldRequest `json:"held,omitempty"`
}

// A HeldRequest is what an approver sees. The guest chose all of it.
type HeldRequest struct {
	// Method names each that a server could take it for, joined by " or ". It is "WEBSOCKET" for an
	// upgrade, whose messages may then pass unasked, and "MESSAGE" for one of those.
	Method string `json:"method"`
	// URL is masked, and is cut after 8 KiB.
	URL string `json:"url"`
	// Facts are the masked headers, and what the rules read of the request's protocol and body, for each reading in
	// which that differs, up to 32 KiB. They and Body are dropped once there is an answer.
	Facts []json.RawMessage `json:"facts,omitempty"`
	// Body is the start of the decoded and masked body, up to 4 KiB.
	Body string `json:"body,omitempty"`
	// BodySize and BodySHA256 describe all of it, as it will be sent.
	BodySize   int64  `json:"body_size"`
	BodySHA256 string `json:"body_sha256,omitempty"`
	// Incomplete is set if URL, Facts or Body leaves something out.
	Incomplete bool `json:"incomplete,omitempty"`
}

// A Grant is an operator's approval.
type Grant struct {
	// For is how long it lasts, at most a day.
	For time.Duration
	// Methods narrows it. The default is every method.
	Methods []string
	// Path narrows it to that path and those below it.
	Path string
	// Once ends it with the first request that uses it.
	Once bool
	Who  string
	// Reason is recorded with the answer.
	Reason string
}

// Requests returns every request for access, the oldest first.
func (g *Gateway) Requests() []AccessRequest {
	var all []AccessRequest
	for _, r := range g.grants.All() {
		all = append(all, exported(r))
	}
	return all
}

func exported(r help.AccessRequest) AccessRequest {
	return AccessRequest{
		ID: r.ID, Sandbox: r.Sandbox, Host: r.Host, Port: r.Port, Reason: r.Reason, State: r.State,
		Methods: r.Methods, Expires: r.Expires, Path: r.Path, Once: r.Once, Who: r.Who, Held: (*HeldRequest)(r.Held),
	}
}

// onHold calls Config.OnHold.
func (g *Gateway) onHold(ctx context.Context, r help.AccessRequest) {
	if g.config.OnHold != nil {
		g.spawn(func() { g.config.OnHold(ctx, exported(r)) })
	}
}

// Approve lets a held request go on, or lets HTTP requests that no rule allows through to the
// host and port of a request for access. Deny rules, guardrails and the address guard still apply.
func (g *Gateway) Approve(id string, grant Grant) error {
	life := cmp.Or(grant.For, DefaultGrantLife)
	if life < 0 || life > maxGrantLife {
		return fmt.Errorf("a grant lasts for up to %s", maxGrantLife)
	}
	path, err := url.PathUnescape(grant.Path)
	if err != nil || path != "" && (path[0] != '/' || len(path) > maxGrantPath || strings.ContainsAny(grant.Path, "?#*")) {
		return errors.New("a grant's path starts with /, and has no host, query or wildcard: it covers all that is below it")
	}
	grant.Path = path
	isHeld := g.grants.IsHeld(id)
	err = g.answerRequest(id, help.Pending, func(r *help.AccessRequest, record *audit.Record) error {
		if isHeld && (grant.For != 0 || len(grant.Methods) > 0 || grant.Path != "") {
			return errors.New("a held request is approved once, as it is: leave out the time, methods and path")
		}
		g.noteAnswer(r, record, help.Approved, grant.Who, grant.Reason)
		record.Action = audit.GrantApprove
		if !isHeld {
			grant.open(r, record, life)
		}
		return nil
	})
	if err == nil && !isHeld {
		g.spawn(func() { g.expireAfter(id, life) })
	}
	return err
}

func (grant Grant) open(r *help.AccessRequest, record *audit.Record, life time.Duration) {
	r.Expires = time.Now().UTC().Add(life)
	r.Path = grant.Path
	r.Once = grant.Once
	for _, method := range grant.Methods {
		r.Methods = append(r.Methods, strings.ToUpper(strings.TrimSpace(method)))
	}
	terms := []string{"methods: " + cmp.Or(strings.Join(r.Methods, ", "), "all")}
	if r.Path != "" {
		terms = append(terms, "path: "+r.Path)
	}
	if r.Once {
		terms = append(terms, "once")
	}
	record.Expires = r.Expires
	record.Reasons = append(terms, record.Reasons...)
}

func (g *Gateway) noteAnswer(r *help.AccessRequest, record *audit.Record, state, who, reason string) {
	r.State = state
	r.Who = who
	r.Answer = g.recorder.SafeText(reason)
	record.Who = who
	if reason != "" {
		record.Reasons = []string{r.Answer}
	}
}

func (g *Gateway) expireAfter(id string, life time.Duration) {
	select {
	case <-g.life.Done():
	case <-time.After(life):
		// Recorded or not, its time is up.
		_ = g.answerRequest(id, help.Approved, func(r *help.AccessRequest, record *audit.Record) error {
			r.State = help.Expired
			record.Action = audit.GrantExpire
			return nil
		})
	}
}

// Deny turns a pending request down, or ends a grant early.
func (g *Gateway) Deny(id, who string) error { return g.DenyFor(id, who, "") }

// DenyFor is [Gateway.Deny] with a reason, which is recorded. The guest reads it in the refusal of a held request.
func (g *Gateway) DenyFor(id, who, reason string) error {
	return g.answerRequest(id, "", func(r *help.AccessRequest, record *audit.Record) error {
		g.noteAnswer(r, record, help.Denied, who, reason)
		record.Action = audit.GrantDeny
		return nil
	})
}

// answerRequest changes a grant as it would the rules, so that the flows under it are judged again.
func (g *Gateway) answerRequest(id, from string, change func(*help.AccessRequest, *audit.Record) error) error {
	if g.grants.IsHeld(id) {
		return g.grants.Answer(id, from, change)
	}
	return g.judge.Change(func(current *rules.Set) (*rules.Set, error) {
		return current, g.grants.Answer(id, from, change)
	})
}
