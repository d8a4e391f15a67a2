package workspace

import (
	"cmp"
	"io"
	"slices"
)

// Report says what came back. A guest chose its paths: escape them for display.
type Report struct {
	Changes  []Change   // what the task did to the workspace, written or not
	Skipped  []Skipped  // what was not written or deleted as the task left it
	SetAside []SetAside // files of a separate destination that made way for the guest's
	Notes    []string   // about an earlier merge that was killed, and about this one's journal
}

// Lines says what a user should know of the report.
func (r Report) Lines() []string {
	lines := slices.Clone(r.Notes)
	for _, skipped := range r.Skipped {
		lines = append(lines, "not brought back: "+skipped.Path+": "+skipped.Reason)
	}
	for _, moved := range r.SetAside {
		lines = append(lines, "the old "+moved.Path+" is now "+moved.As)
	}
	return lines
}

// Change is a file or link that differs from the workspace as it went in.
type Change struct {
	Path   string `json:"path"`
	Change string `json:"change"`           // "added", "changed" or "deleted"
	SHA256 string `json:"sha256,omitempty"` // of the new content, or of a link's target
}

// Skipped is a path that was left as it is on the host, with all below it.
type Skipped struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// SetAside is a file that now has the name As.
type SetAside struct {
	Path string `json:"path"`
	As   string `json:"as"`
}

// Compare returns the changes that Apply would report, and writes nothing.
// base may be nil. limit is as for PrepareOut.
func Compare(base *Snapshot, tar io.Reader, limit int64) ([]Change, error) {
	r := newResult(base, limit)
	if err := r.receive(tar); err != nil {
		return nil, err
	}
	return r.changes(), nil
}

func (r *result) changes() []Change {
	var changes []Change
	isListed := func(e *entry) bool { return e != nil && (e.kind == kindFile || e.kind == kindLink) }
	for name, now := range r.entries {
		switch before := r.base.entries[name]; {
		case !isListed(now) || now.same(before):
		case isListed(before):
			changes = append(changes, Change{name, "changed", now.sum.String()})
		default:
			changes = append(changes, Change{name, "added", now.sum.String()})
		}
	}
	for name, before := range r.base.entries {
		if isListed(before) && !isListed(r.entries[name]) && !r.refused(name) {
			changes = append(changes, Change{Path: name, Change: "deleted"})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}
