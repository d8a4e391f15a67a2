package record

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"postern/audit"
	"postern/gateway/internal/decide"
)

// A Permit is the proof that a flow is allowed and that the log says so. The
// relay learns what to send, and where, from nothing else.
type Permit struct {
	recorder *Recorder
	verdict  atomic.Pointer[decide.Verdict]
}

// Commit writes a flow's verdict, and returns it with its ID. The permit is nil unless it allows.
func (r *Recorder) Commit(v decide.Verdict) (*Permit, *decide.Verdict) {
	recorded := v.Flow().Settle(v, r.Decision)
	if !recorded.Allows() {
		return nil, &recorded
	}
	permit := &Permit{recorder: r}
	permit.verdict.Store(&recorded)
	return permit, &recorded
}

// Verdict returns the recorded one, which the caller must not change.
func (p *Permit) Verdict() *decide.Verdict { return p.verdict.Load() }

// Repeat ends one attempt and records another, since the origin may see both.
// After an error the request must not be sent again.
func (p *Permit) Repeat(address string) error {
	p.writeResult(&audit.Record{Address: address}, errors.New("the origin closed the connection without an answer"))
	again := *p.Verdict()
	again.Reasons = append(slices.Clip(again.Reasons), "a second attempt at "+again.ID)
	again.Alerts = nil
	recorded := again.Flow().Settle(again, p.recorder.Decision)
	p.verdict.Store(&recorded)
	if !recorded.Allows() {
		return errors.New(recorded.Reasons[0])
	}
	return nil
}

// Finish closes the flow and writes its result.
func (p *Permit) Finish(result *audit.Record, failure error) {
	flow := p.Verdict().Flow()
	if failure != nil && flow.Context().Err() != nil {
		failure = context.Cause(flow.Context())
	}
	flow.Close()
	p.writeResult(result, failure)
}

func (p *Permit) writeResult(result *audit.Record, failure error) {
	v := p.Verdict()
	result.Kind = audit.KindResult
	result.ID = v.ID
	result.BytesOut, result.BytesIn = v.Flow().Bytes()
	result.DurationMS = Milliseconds(v.Flow().Age())
	if failure != nil {
		result.Error = p.recorder.SafeText(failure.Error())
	}
	p.recorder.Write(result)
}

// Milliseconds returns a duration as a record holds it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
