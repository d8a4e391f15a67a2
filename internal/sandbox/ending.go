//go:build linux

package sandbox

import (
	"context"
	"errors"
	"time"

	"postern/audit"
	"postern/gateway/credential"
)

// The exit statuses of endings other than the command's own.
const (
	ExitAlert   = 122
	ExitGaveUp  = 123
	ExitTimeout = 124
	ExitFailed  = 125
)

// giveUpGrace is how long a task that gave up has to finish its output.
const giveUpGrace = time.Second

// An Ending says how a sandbox ended. As an error, it is why its work was cut short.
type Ending struct {
	Outcome audit.Outcome
	Exit    int
	Reason  string
	// Err is set if Postern failed.
	Err error
}

func (e Ending) Error() string { return "the sandbox has ended: " + string(e.Outcome) }

// isInterrupt reports whether the operator wants the sandbox to stop now.
func (e Ending) isInterrupt() bool { return e.Outcome == audit.Failed && e.Err == nil }

// Failure is the ending for an error, unless that error is an ending already.
func Failure(err error) Ending {
	if ending, ok := errors.AsType[Ending](err); ok {
		return ending
	}
	return Ending{Outcome: audit.Failed, Exit: ExitFailed, Err: err}
}

func (e Ending) record(credentials *credential.Set) *audit.Record {
	record := &audit.Record{Kind: audit.KindEnd, Outcome: e.Outcome}
	if e.Outcome != audit.Killed && e.Outcome != audit.Paused {
		record.Exit = &e.Exit
	}
	if e.Reason != "" {
		record.Reasons = []string{e.Reason}
	}
	if e.Err != nil {
		record.Error = credentials.Redact(e.Err.Error())
	}
	return record
}

// Stop asks the guest, and so its sandbox, to end. The first call counts.
func (g *Guest) Stop(ending Ending) {
	g.stop(ending)
	if ending.isInterrupt() {
		g.interrupt()
	}
}

// Wait returns the ending that Stop was given.
func (g *Guest) Wait() Ending {
	<-g.life.Done()
	return Failure(context.Cause(g.life))
}

func (s *Sandbox) giveUp(reason string) {
	ending := Ending{Outcome: audit.GaveUp, Exit: ExitGaveUp, Reason: reason}
	isFirst := s.gaveUp.CompareAndSwap(nil, &ending)
	if isFirst {
		s.cut()
		time.AfterFunc(giveUpGrace, func() { s.Guest.Stop(ending) })
	}
}

// IsEnding reports whether the sandbox was stopped, or will be in a moment because it gave up.
func (s *Sandbox) IsEnding() bool { return s.gaveUp.Load() != nil || s.Guest.life.Err() != nil }
