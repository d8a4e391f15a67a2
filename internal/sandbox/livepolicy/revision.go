package livepolicy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A revision orders the bundles of one source. It is a time, or numbers with dots between them.
type revision struct {
	isTime bool
	parts  []int64
}

func parseRevision(text string) (revision, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return revision{isTime: true, parts: []int64{t.Unix(), int64(t.Nanosecond())}}, nil
		}
	}
	var r revision
	for part := range strings.SplitSeq(strings.TrimPrefix(text, "v"), ".") {
		number, err := strconv.ParseUint(part, 10, 63)
		if err != nil {
			return r, fmt.Errorf("its revision %.60q cannot be ordered: build it with opa build --revision and a number (42), a version (1.4.2) or a time (2030-01-31T09:00:00Z)", text)
		}
		r.parts = append(r.parts, int64(number))
	}
	// 1.2.0 is 1.2.
	for len(r.parts) > 1 && r.parts[len(r.parts)-1] == 0 {
		r.parts = r.parts[:len(r.parts)-1]
	}
	return r, nil
}

func (r revision) compare(other revision) int { return slices.Compare(r.parts, other.parts) }
