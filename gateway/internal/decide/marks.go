package decide

import (
	"errors"
	"fmt"
	"slices"

	"postern/audit"
	"postern/gateway/internal/rules"
)

// maxMarks bounds a sandbox's, since a rule may make their names from what the guest sends.
const maxMarks = 64

var (
	errTooManyMarks = fmt.Errorf("a sandbox has at most %d marks", maxMarks)
	errUnmarked     = errors.New("the request would now set a mark: send it again")
)

// checkMarks refuses a request whose marks could not all be kept.
func checkMarks(v Verdict) Verdict {
	if v.allow && len(v.Marks) > 0 && len(union(v.Rules.Sandbox.Marks, v.Marks)) > maxMarks {
		return v.Refused(audit.ByLimit, errTooManyMarks.Error())
	}
	return v
}

// Mark sets the marks of a recorded verdict. When it returns they are in force, also for open flows.
func (j *Judge) Mark(v *Verdict) {
	if !v.allow || len(v.Marks) == 0 {
		return
	}
	// A second request with the same mark must wait for that too.
	j.marksMu.Lock()
	defer j.marksMu.Unlock()
	added := without(v.Marks, j.Rules().Sandbox.Marks)
	if len(added) == 0 {
		return
	}
	// Others may have taken the room since the decision.
	if len(j.Rules().Sandbox.Marks)+len(added) > maxMarks {
		v.flow.Cancel(fmt.Errorf("%w: %w", ErrCutOff, errTooManyMarks))
		return
	}
	v.flow.mu.Lock()
	v.flow.ownMarks = added
	v.flow.mu.Unlock()
	_ = j.Change(func(old *rules.Set) (*rules.Set, error) { // This change cannot fail.
		marked := *old
		marked.Sandbox.Marks = slices.Sorted(slices.Values(union(old.Sandbox.Marks, added)))
		return &marked, nil
	})
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}
