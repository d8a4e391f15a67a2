package auditlog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"postern/audit"
	"postern/internal/auditlog/trail"
)

// A History is one sandbox's streams, which may come from several servers: its runs in order, and then its reports.
type History []Stream

// A Stream is what a History knows of one.
type Stream struct {
	// Path is that of its first file.
	Name, Path string
	Caller     string
	IsSealed   bool

	// run counts from 1, and is 0 for a report.
	run     int
	first   audit.Record
	records uint64
	outcome audit.Outcome
}

// IsFinal reports whether no run can follow this one. A resume that failed leaves its sandbox paused.
func (s Stream) IsFinal() bool {
	return s.IsSealed && s.outcome != audit.Paused && (s.outcome != audit.Failed || s.run == 1)
}

// ReadHistory reads the sandbox id's streams in some folders. Of two copies of one it takes the longer, or else the first.
func ReadHistory(id string, folders []string) (History, error) {
	var h History
	for _, folder := range folders {
		paths, err := audit.Streams(folder)
		if err != nil {
			return nil, err
		}
		for name, path := range paths {
			if !trail.IsStreamOf(name, id) {
				continue
			}
			s, err := readStream(id, name, path)
			if err != nil {
				return nil, err
			}
			twin := slices.IndexFunc(h, func(other Stream) bool { return other.Name == name && other.first.Prev == s.first.Prev })
			if twin < 0 && s.records > 0 {
				h = append(h, s)
			} else if twin >= 0 && s.records > h[twin].records {
				h[twin] = s
			}
		}
	}
	slices.SortFunc(h, func(a, b Stream) int {
		if (a.run == 0) != (b.run == 0) {
			return b.run - a.run
		}
		return cmp.Or(a.run-b.run, a.first.Time.Compare(b.first.Time))
	})
	return h, nil
}

func readStream(id, name, path string) (Stream, error) {
	s := Stream{Name: name, Path: path, run: 1}
	if name != id {
		s.run, _ = strconv.Atoi(strings.TrimPrefix(name, id+"_")) // A report's is no number.
	}
	err := Query{Dir: path}.Each(context.Background(), func(r *audit.Record, _ []byte) error {
		if s.records == 0 {
			s.first, s.Caller = *r, r.Caller
		}
		if r.Kind == audit.KindEnd {
			s.outcome = r.Outcome
		}
		s.records, s.IsSealed = r.Seq, r.Kind == audit.KindSeal
		return nil
	})
	return s, err
}

// LastRun is false if there are only reports.
func (h History) LastRun() (Stream, bool) {
	for _, s := range slices.Backward(h) {
		if s.run > 0 {
			return s, true
		}
	}
	return Stream{}, false
}

// LastName returns the name of the last run's stream, or "".
func (h History) LastName() string {
	last, _ := h.LastRun()
	return last.Name
}

func (h History) has(stream string, seq uint64) bool {
	return slices.ContainsFunc(h, func(s Stream) bool { return s.Name == stream && s.records >= seq })
}

// CheckWhole follows each resume back to the record at which its guest was stored. If the sandbox is paused, pausedIn
// and pausedAt name that record for its last run, which no other leads to.
func (h History) CheckWhole(pausedIn string, pausedAt uint64) error {
	if pausedIn != "" && !h.has(pausedIn, pausedAt) {
		return fmt.Errorf("the sandbox's log lacks its last run: it was paused at record %d of %s, which is missing", pausedAt, pausedIn)
	}
	for _, s := range h {
		if s.run < 2 {
			continue
		}
		if !h.has(s.first.Parent, s.first.ParentSeq) {
			return fmt.Errorf("the sandbox's log lacks an earlier run: %s goes on from record %d of %s, which is missing", s.Name, s.first.ParentSeq, s.first.Parent)
		}
	}
	return nil
}
