//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/result"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/sandbox"
)

const (
	maxReports     = 16
	maxReportBytes = 4 << 10
)

var reportedOutcomes = []audit.Outcome{"passed", "failed", "error", "skipped"}

func protect(c call, in struct{ Paths []string }) (none, error) {
	l, err := c.box.running()
	if err != nil {
		return none{}, err
	}
	for i, given := range in.Paths {
		in.Paths[i], err = config.ParseProtectedPath(given)
		if err != nil {
			return none{}, problem{http.StatusBadRequest, fmt.Sprintf("%.80q: %v", given, err)}
		}
	}
	if err := l.guestCalls.take(tooManyGuestCalls); err != nil {
		return none{}, err
	}
	defer l.guestCalls.release()
	return none{}, l.ProtectPaths(c.Context(), in.Paths)
}

// compareAtEnd leaves out a guest that is paused, since it cannot answer.
func (s *Server) compareAtEnd(b *box, l *live, ending sandbox.Ending) {
	if ending.Outcome == audit.Paused || b.suspended.Load() {
		return
	}
	if err := l.CompareProtectedAtEnd(); err != nil {
		s.notifier.Print(fmt.Sprintf("sandbox %s: %v", l.Guest.ID, err))
	}
}

// updateLog compares a running sandbox's protected paths, and waits for the seal of one that is ending.
func (s *Server) updateLog(c call) error {
	b := s.find(c.PathValue("logged"))
	if b == nil || b.record.Load().Owner != c.who.name {
		return nil
	}
	l := b.live.Load()
	if l == nil || b.suspended.Load() {
		return nil
	}
	if err := l.guestCalls.take(tooManyGuestCalls); err != nil {
		return err
	}
	defer l.guestCalls.release()
	var err error
	if !l.IsEnding() {
		err = l.CompareProtected(c.Context())
	}
	if !l.IsEnding() {
		return err
	}
	select {
	case <-l.sealed:
		return nil
	case <-c.Context().Done():
		return c.Context().Err()
	}
}

func (s *Server) signedResult(c call, _ none) (json.RawMessage, error) {
	if err := s.updateLog(c); err != nil {
		return nil, err
	}
	builder := result.NewBuilder(c.PathValue("logged"))
	if s.trail != nil {
		builder.InFleet(s.trail.Signer())
	}
	err := s.withHistory(c, func(h history) error {
		if h.doubt != nil {
			return h.doubt
		}
		return s.eachLogged(c, h, false, builder.Add)
	})
	if errors.Is(err, result.ErrIncomplete) {
		return nil, problem{http.StatusConflict, err.Error()}
	} else if err != nil {
		return nil, err
	}
	keyFile, err := dirs.AuditKey()
	if err != nil {
		return nil, err
	}
	return builder.Sign(s.auditDir, keyFile, s.settings.Prices)
}

// A report is what a caller says of its task.
type report struct {
	Outcome audit.Outcome
	Labels  map[string]string
}

func (r report) check() error {
	switch {
	case r.Outcome == "" && len(r.Labels) == 0:
		return problem{http.StatusBadRequest, "a report needs an outcome or labels"}
	case r.Outcome != "" && !slices.Contains(reportedOutcomes, r.Outcome):
		return problem{http.StatusBadRequest, fmt.Sprintf("the outcome is one of %v: put anything else in a label", reportedOutcomes)}
	case len(fmt.Sprint(r.Labels)) > maxReportBytes:
		return problem{http.StatusBadRequest, "the labels are larger than 4 KiB"}
	}
	return nil
}

func (s *Server) addReport(c call, in report) (none, error) {
	if err := in.check(); err != nil {
		return none{}, err
	}
	keyFile, err := dirs.AuditKey()
	if err != nil {
		return none{}, err
	}
	c.who.reportMu.Lock()
	defer c.who.reportMu.Unlock()
	earlier, isShared := 0, false
	err = s.withHistory(c, func(h history) error {
		isShared = h.streams != nil
		return s.eachLogged(c, h, false, func(r *audit.Record, _ []byte) error {
			if r.Kind == audit.KindReport {
				earlier++
			}
			isShared = isShared || s.trail != nil && r.Outcome == audit.Paused
			return nil
		})
	})
	if err != nil {
		return none{}, err
	}
	if earlier >= maxReports {
		return none{}, problem{http.StatusConflict, fmt.Sprintf("the sandbox has its %d reports already", maxReports)}
	}
	err = auditlog.WriteReport(audit.Options{Dir: s.auditDir, KeyFile: keyFile}, &audit.Record{
		Kind: audit.KindReport, Parent: c.PathValue("logged"), Caller: recorded(c.who.name), Outcome: in.Outcome, Labels: in.Labels,
	})
	if err == nil && isShared {
		// Another server may be asked for the result next. If this fails, the report is copied later.
		_ = s.fleet.call(c.Context(), s.trail.Flush)
	}
	return none{}, err
}
