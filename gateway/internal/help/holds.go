package help

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
)

const (
	maxHeld = 32
	// keptAnswers is how many held requests stay listed once they have an answer.
	keptAnswers = 64
	// A withdrawn request keeps its place this long, after those before it. Else a guest could call its approver at any rate.
	withdrawalCost = 2 * time.Second
)

var errTooManyHeld = fmt.Errorf("%d requests are waiting for approval already, or were withdrawn just now", maxHeld)

// Hold waits for someone's answer, if v needs one. message is the payload of a WebSocket message.
func (s *Grants) Hold(v decide.Verdict, message []byte) decide.Verdict {
	if !v.NeedsApproval() {
		return v
	}
	ctx := v.Flow().Context()
	held, err := s.Parser.Hold(ctx, v.Request, message)
	if err != nil {
		return v.RefusedFor(cmp.Or(context.Cause(ctx), err))
	}
	ctx, answered := context.WithTimeout(ctx, s.Timeout)
	defer answered()
	r, err := s.addHold(&v, held, answered)
	if err != nil {
		return v.Refused(audit.ByLimit, err.Error())
	}
	s.Recorder.Notice(fmt.Sprintf("holding %s: %s (to answer: postern sandbox approve|deny %s)", v.Subject(), r.Reason, r.ID))
	s.OnHold(ctx, r)
	<-ctx.Done()
	r = s.endHold(r.ID)
	switch {
	case r.State == Approved:
		return v.Approved(r.ID, r.Who)
	case r.State == Denied:
		return v.Declined(r.ID, r.Who, strings.TrimSuffix("its approver turned it down: "+r.Answer, ": "))
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return v.Declined(r.ID, "", fmt.Sprintf("it needs approval, and nobody answered within %s", s.Timeout))
	}
	s.noteWithdrawal()
	v.Approval = r.ID
	return v.RefusedFor(context.Cause(ctx))
}

func (s *Grants) addHold(v *decide.Verdict, held *parse.Held, wake func()) (AccessRequest, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	withdrawn := max(time.Until(s.withdrawnUntil), 0) / withdrawalCost
	if s.waiting+int(withdrawn) >= maxHeld {
		return AccessRequest{}, errTooManyHeld
	}
	target, expires := v.Readings[0], time.Now().UTC().Add(s.Timeout)
	entry := &audit.Record{
		Kind: audit.KindGrant, Action: audit.GrantHold, Host: target.Host, Port: target.Port,
		Reasons: s.Recorder.SafeTexts(v.Asks), Expires: expires, RequestSHA256: held.BodySHA256,
	}
	if err := s.Recorder.WriteIfRoom(entry); err != nil {
		return AccessRequest{}, err
	}
	r := AccessRequest{
		ID: entry.ID, Sandbox: s.Sandbox, Host: target.Host, Port: target.Port, State: Pending, Expires: expires,
		Reason: s.Recorder.SafeText(strings.Join(entry.Reasons, "; ")), Held: held, wake: wake,
	}
	s.requests = append(s.requests, r)
	s.waiting++
	return r, nil
}

func (s *Grants) noteWithdrawal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withdrawnUntil = time.Now().Add(max(time.Until(s.withdrawnUntil), 0) + withdrawalCost)
}

// endHold returns the request with its last state, and lets go of what was shown.
func (s *Grants) endHold(id string) AccessRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting--
	r := &s.requests[s.indexOf(id)]
	if r.State == Pending {
		r.State = Expired
		s.Recorder.Write(&audit.Record{Kind: audit.KindGrant, Action: audit.GrantExpire, ID: id, Host: r.Host, Port: r.Port})
	}
	r.Held = new(*r.Held)
	r.Held.Facts = nil
	r.Held.Body = ""
	r.wake = nil
	ended := *r
	s.answered++
	if s.answered > keptAnswers {
		oldest := slices.IndexFunc(s.requests, func(r AccessRequest) bool { return r.Held != nil && r.wake == nil })
		s.requests = slices.Delete(s.requests, oldest, oldest+1)
		s.answered--
	}
	return ended
}
