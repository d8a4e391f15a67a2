package decide

import (
	"errors"

	"postern/audit"
)

var errUnapproved = errors.New("the request now needs someone's approval: send it again")

// NeedsApproval is true of a verdict that would allow, once someone has answered its asks.
func (v *Verdict) NeedsApproval() bool { return v.allow && len(v.Asks) > 0 && v.Approval == "" }

// Approved returns the verdict after who approved the hold with that ID. Time has
// passed, so the request is judged and counted afresh.
func (v Verdict) Approved(id, who string) Verdict {
	f := v.flow
	f.mu.Lock()
	f.withdraw()
	f.mu.Unlock()
	fresh := f.AskPolicy(v.Request, nil)
	if fresh.allow && len(without(fresh.Asks, v.Asks)) > 0 {
		fresh = fresh.RefusedFor(errUnapproved)
	}
	fresh.Asks = v.Asks
	fresh.Approval = id
	fresh.Who = who
	return fresh
}

// Declined returns the refusal of a held request. who is empty if nobody answered.
func (v Verdict) Declined(id, who, reason string) Verdict {
	v.Approval = id
	v.Who = who
	v = v.Refused(audit.ByApprover, reason)
	v.Reasons = append(v.Reasons, v.Asks...)
	return v
}

// asksMore reports whether a flow's new verdict has a reason to ask that its first one lacked.
func asksMore(again, first Verdict) bool {
	// The same rule may word its reason differently as the bytes pass.
	if again.Readings[0].Usage != first.Readings[0].Usage {
		return len(again.Asks) > len(first.Asks)
	}
	return len(without(again.Asks, first.Asks)) > 0
}
