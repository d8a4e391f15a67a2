package help

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
	"postern/policy"
)

const (
	maxPendingRequests = 16
	maxAccessRequests  = 256
)

// The states of an access request.
const (
	Pending  = "pending"
	Approved = "approved"
	Denied   = "denied"
	Expired  = "expired"
	// Used is the state of a grant for one request, once that has come.
	Used = "used"
)

// ErrNoSuchRequest means that this sandbox has no request with that ID.
var ErrNoSuchRequest = errors.New("there is no such request")

// An AccessRequest is the gateway's exported type of that name. Its JSON is what the guest sees.
type AccessRequest struct {
	ID      string    `json:"id"`
	Sandbox string    `json:"sandbox"`
	Host    string    `json:"host"`
	Port    uint16    `json:"port"`
	Reason  string    `json:"reason"`
	State   string    `json:"state"`
	Methods []string  `json:"methods,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Path    string    `json:"path,omitempty"`
	Once    bool      `json:"once,omitempty"`

	Who string `json:"-"`
	// Answer is the reason that Who gave.
	Answer string      `json:"-"`
	Held   *parse.Held `json:"-"`
	// wake is set while a held request waits.
	wake func()
}

// Grants are one sandbox's requests for access and its held requests, with the operator's answers.
type Grants struct {
	Sandbox  string
	Recorder *record.Recorder
	Parser   *parse.Parser
	// Timeout is how long a held request waits. OnHold is told of each, and must not wait.
	Timeout time.Duration
	OnHold  func(context.Context, AccessRequest)

	mu       sync.Mutex
	requests []AccessRequest
	// waiting and answered count the held ones among them.
	waiting, answered int
	// withdrawnUntil is when the held requests that the guest withdrew will have been forgiven.
	withdrawnUntil time.Time
}

// Covering returns the ID of a grant that allows every reading of a request, or "".
// own is the one that the request has used already.
func (s *Grants) Covering(readings []*policy.Input, own string, isNew bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		isLive := r.State == Approved && (!r.Once || isNew && own == "") || r.State == Used && r.ID == own
		if isLive && r.Held == nil && time.Now().Before(r.Expires) && !slices.ContainsFunc(readings, r.excludes) {
			return r.ID
		}
	}
	return ""
}

func (r *AccessRequest) excludes(in *policy.Input) bool {
	isBelow := strings.HasPrefix(in.Path+"/", strings.TrimSuffix(r.Path, "/")+"/")
	return in.Host != r.Host || in.Port != r.Port || len(r.Methods) > 0 && !slices.Contains(r.Methods, in.Method) || !isBelow
}

// Use reports whether one more request may use a grant that covers it.
func (s *Grants) Use(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.requests[s.indexOf(id)]
	isLive := r.State == Approved
	if isLive && r.Once {
		r.State = Used
	}
	return isLive
}

// IsHeld reports whether id is that of a held request.
func (s *Grants) IsHeld(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := s.indexOf(id)
	return at >= 0 && s.requests[at].Held != nil
}

func (s *Grants) indexOf(id string) int {
	return slices.IndexFunc(s.requests, func(r AccessRequest) bool { return r.ID == id })
}

// All returns every request, the oldest first.
func (s *Grants) All() []AccessRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// ask returns the open request for that host and port, if there is one.
func (s *Grants) ask(host string, port uint16, reason string) (AccessRequest, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := 0
	for _, r := range s.requests {
		if r.State != Pending || r.Held != nil {
			continue
		}
		if r.Host == host && r.Port == port {
			return r, nil
		}
		pending++
	}
	if pending >= maxPendingRequests || len(s.requests)-s.waiting-s.answered >= maxAccessRequests {
		return AccessRequest{}, fmt.Errorf("a sandbox may have %d requests open, and make %d in all", maxPendingRequests, maxAccessRequests)
	}
	entry := &audit.Record{Kind: audit.KindGrant, Action: audit.GrantRequest, Host: host, Port: port, Reasons: []string{reason}}
	if err := s.Recorder.Log.Write(entry); err != nil {
		return AccessRequest{}, errors.New("the request cannot be recorded")
	}
	r := AccessRequest{ID: entry.ID, Sandbox: s.Sandbox, Host: host, Port: port, Reason: reason, State: Pending}
	s.requests = append(s.requests, r)
	s.Recorder.Notice(fmt.Sprintf("the task asks for %s: %q (to answer: postern sandbox approve|deny %s)", hostname.Join(host, port), reason, r.ID))
	return r, nil
}

// Answer changes a request whose state is from, or for "" one that is still open.
func (s *Grants) Answer(id, from string, change func(*AccessRequest, *audit.Record) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := s.indexOf(id)
	if at < 0 {
		return ErrNoSuchRequest
	}
	r := s.requests[at]
	if r.Held != nil {
		from = Pending
	}
	if r.State == Denied || r.State == Expired || from != "" && r.State != from {
		return fmt.Errorf("the request %s is already %s", id, r.State)
	}
	entry := &audit.Record{Kind: audit.KindGrant, ID: id, Host: r.Host, Port: r.Port}
	if err := change(&r, entry); err != nil {
		return err
	}
	if err := s.Recorder.Log.Write(entry); err != nil {
		return fmt.Errorf("the answer cannot be recorded, so it is not given: %w", err)
	}
	s.requests[at] = r
	if r.wake != nil {
		r.wake()
	}
	return nil
}
