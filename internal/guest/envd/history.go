//go:build linux

package envd

import (
	"slices"

	"postern/internal/server/e2b"
)

const (
	maxEndedRuns    = 256
	maxEndedBacklog = 16 << 20
)

// A history has the runs that ended last, the newest first.
type history []*run

func (h history) with(ended *run) history {
	h = slices.Insert(h, 0, ended)
	size := 0
	for i, r := range h {
		size += r.feed.backlogSize()
		if i == maxEndedRuns || size > maxEndedBacklog {
			return slices.Delete(h, i, len(h))
		}
	}
	return h
}

func (h history) find(call e2b.Call) *run {
	for _, r := range h {
		if r.matches(call) {
			return r
		}
	}
	return nil
}
