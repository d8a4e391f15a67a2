package decide

import (
	"fmt"
	"slices"

	"postern/audit"
	"postern/gateway/internal/rules"
)

// maxMarks bounds a sandbox's, since a rule may make their names from what the guest sends.
const maxMarks = 64

// checkMarks refuses a request whose marks could not all be kept.
func checkMarks(v Verdict) Verdict {
	if v.allow && len(v.Marks) > 0 && len(union(v.Rules.Sandbox.Marks, v.Marks)) > maxMarks {
		return v.Refused(audit.ByLimit, fmt.Sprintf("a sandbox has at most %d marks", maxMarks))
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
