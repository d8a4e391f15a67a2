package console

import (
	"context"
	"slices"
	"sync"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/board"
)

const (
	keptAlerts = 50
	// The folder is verified again after verifyPause, or ten times as long as that took.
	verifyPause = 2 * time.Second
	maxFindings = 5
)

// state is what the console keeps of the whole folder. Records stay on the disk.
type state struct {
	mu        sync.Mutex
	summaries auditlog.Summarizer
	alerts    []row
	current   status
}

// status is shown on every page.
type status struct {
	// Result is empty until the first verification ends.
	Result   string
	Findings []string
	Verdicts int64
	Checked  time.Time
	// Read and Verified are percentages.
	Read, Verified int64
	Alerts         int
	Failure        string
}

func (s *state) locked(use func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use()
}

func (s *state) status() (now status) {
	s.locked(func() { now = s.current })
	return now
}

func percent(done, total int64) int64 { return 100 * done / max(total, 1) }

func (s *state) follow(ctx context.Context, dir string) {
	detector := board.ForLog(dir)
	err := auditlog.Query{
		Dir: dir, Follow: true,
		Damaged: func(error) {}, // Verification reports it.
		Outage:  s.noteOutage,
		Idle:    func() { s.locked(func() { s.current.Read = 100 }) },
		Progress: func(done, total int64) {
			s.locked(func() { s.current.Read = max(s.current.Read, percent(done, total)) })
		},
	}.Each(ctx, func(r *audit.Record, _ []byte) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.Alert != board.Name {
			s.add(r)
		}
		for _, found := range detector.Add(r) {
			s.add(found)
		}
		return nil
	})
	if ctx.Err() == nil {
		s.locked(func() { s.current.Failure = "The folder cannot be read: " + err.Error() })
	}
}

func (s *state) noteOutage(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current.Failure = ""
	if err != nil {
		s.current.Failure = "The store cannot be read, so newer records are missing: " + err.Error()
	}
}

func (s *state) add(r *audit.Record) {
	s.summaries.Add(r)
	if r.Kind == audit.KindAlert {
		s.current.Alerts++
		s.alerts = append([]row{newRow(r)}, s.alerts[:min(len(s.alerts), keptAlerts-1)]...)
	}
}

func (s *state) verify(ctx context.Context, dir string, trust audit.VerifyOptions) {
	trust.Progress = func(done, total int64) { s.locked(func() { s.current.Verified = percent(done, total) }) }
	for {
		started := time.Now()
		v, err := auditlog.Verify(ctx, dir, trust)
		s.locked(func() { s.current.setVerification(v, err) })
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(verifyPause, 10*time.Since(started))):
		}
	}
}

func (s *status) setVerification(v *auditlog.Verification, err error) {
	s.Checked = time.Now()
	s.Findings = nil
	if err != nil {
		s.Result = "error"
		s.Findings = []string{err.Error()}
		return
	}
	s.Result = v.Result
	s.Verdicts = v.Verdicts
	for _, finding := range v.Alterations[:min(len(v.Alterations), maxFindings)] {
		s.Findings = append(s.Findings, finding.String())
	}
	hasState := func(state audit.State) bool {
		return slices.ContainsFunc(v.Streams, func(r audit.StreamReport) bool { return r.State == state })
	}
	if v.Result == auditlog.Unsealed && hasState(audit.Running) && !hasState(audit.Unsealed) {
		s.Result = "running"
	}
}
