//go:build linux

package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"postern/audit"
	"postern/policy"
)

const (
	defaultLogBytes = 1 << 30
	// recordHeader is more than a stream adds to the fields of a record.
	recordHeader = 256
	// maxStepsAtLimit is how often a sandbox with a full log can still be resumed or
	// copied. Its work must not be lost, but each of those steps adds records.
	maxStepsAtLimit = 32
)

// ErrLogFull is wrapped by the refusal of anything that would take the log past limits.log_size.
var ErrLogFull = errors.New("the sandbox's log has no room")

// LogUse is how much of limits.log_size a sandbox has used, in all its runs.
type LogUse struct {
	Bytes        int64 `json:"bytes"`
	StepsAtLimit int   `json:"steps_at_limit,omitempty"`
}

// A logMeter holds what a guest and its caller add to the log to limits.log_size.
// The operator's own records and those of an ending count too, but are never refused.
type logMeter struct {
	limit int64
	// stream is nil until the sandbox's start is sure to fit.
	stream *audit.Stream
	// policyStores is shared by the sandboxes of a profile, which have one audit folder.
	policyStores *singleflight.Group
	notice       func(string)

	// outside is what the stream does not know of: earlier runs, the caller's policies, and records under way.
	outside atomic.Int64
	denied  atomic.Int64
	// isDiskFull is set while the stream refuses records for lack of room.
	isDiskFull atomic.Bool

	// mu makes a check and its charge one step, and guards what follows.
	mu           sync.Mutex
	stepsAtLimit int
	refusals     int64
}

func (p *Profile) newLogMeter(earlier LogUse) *logMeter {
	l := &logMeter{
		limit: cmp.Or(p.options.Limits.LogBytes, defaultLogBytes), stepsAtLimit: earlier.StepsAtLimit,
		policyStores: &p.policyStores, notice: p.Notifier.Print,
	}
	l.outside.Store(earlier.Bytes)
	return l
}

// Write is never refused for the limit. The gateway checks Size first where it should be.
func (l *logMeter) Write(r *audit.Record) error {
	if r.Decision == audit.Deny {
		l.denied.Add(1)
	}
	err := l.stream.Write(r)
	l.noteDisk(r, err)
	return err
}

// Refusals counts what the gateway has refused so far.
func (s *Sandbox) Refusals() int64 { return s.log.denied.Load() }

// StoreBody keeps a captured body, which the stream counts.
func (l *logMeter) StoreBody(content []byte, truncated bool) (*audit.Body, error) {
	return l.stream.StoreBody(content, truncated)
}

// StorePolicy writes a new policy once, however many sandboxes take it at the same time.
func (l *logMeter) StorePolicy(digest string, archive []byte) error {
	_, err, _ := l.policyStores.Do(digest, func() (any, error) { return nil, l.stream.StorePolicy(digest, archive) })
	return err
}

// Size returns all that counts toward the limit.
func (l *logMeter) Size() int64 {
	if l.stream == nil {
		return l.outside.Load()
	}
	return l.outside.Load() + l.stream.Size()
}

// charge counts n bytes if they fit.
func (l *logMeter) charge(what string, n int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	left := max(l.limit-l.Size(), 0)
	if n > left {
		return fmt.Errorf("%w for %s of %d bytes: %d are left (limits.log_size is %d)", ErrLogFull, what, n, left, l.limit)
	}
	l.outside.Add(n)
	return nil
}

// chargeStep counts a resume, a snapshot or a fork if the log is full.
func (l *logMeter) chargeStep() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Size() < l.limit {
		return nil
	}
	if l.stepsAtLimit >= maxStepsAtLimit {
		return fmt.Errorf("%w, and it has been resumed or copied %d times since (limits.log_size is %d)", ErrLogFull, maxStepsAtLimit, l.limit)
	}
	l.stepsAtLimit++
	return nil
}

// writeIfRoom writes a record that a guest or its caller asked for.
func (l *logMeter) writeIfRoom(r *audit.Record) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	size := int64(len(encoded)) + recordHeader
	if err := l.charge("this "+string(r.Kind)+" record", size); err != nil {
		return l.refuse(err)
	}
	defer l.outside.Add(-size)
	return l.Write(r)
}

// refuse records the first refusal, and returns cause. The others share one record at the end.
func (l *logMeter) refuse(cause error) error {
	l.mu.Lock()
	l.refusals++
	isFirst := l.refusals == 1
	l.mu.Unlock()
	if !isFirst {
		return cause
	}
	l.notice(cause.Error())
	return errors.Join(cause, l.writeRefusals(1))
}

func (l *logMeter) writeLaterRefusals() error {
	l.mu.Lock()
	later := l.refusals - 1
	l.mu.Unlock()
	if later <= 0 {
		return nil
	}
	return l.writeRefusals(later)
}

func (l *logMeter) writeRefusals(count int64) error {
	return l.Write(&audit.Record{Kind: audit.KindLimit, Limit: "log_size", Count: count})
}

// LogUse returns what a later run of this sandbox must be told. It is final once End has returned.
func (s *Sandbox) LogUse() LogUse {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return LogUse{Bytes: s.log.Size(), StepsAtLimit: s.log.stepsAtLimit}
}

// AdmitStep must pass before a caller's snapshot or fork, and before a resume in place.
func (s *Sandbox) AdmitStep() error {
	if err := s.log.chargeStep(); err != nil {
		return s.log.refuse(err)
	}
	return nil
}

// admitStart runs before a stream is made, so that a refusal leaves nothing in the audit folder.
func (s *Sandbox) admitStart(order Order, guardrails []*policy.Policy) error {
	if order.IsResume {
		return s.log.chargeStep() // Its policies are counted already.
	}
	return s.log.charge("a policy", s.profile.callersBytes(guardrails, nil))
}

// setGuardrails counts the caller's policies among them that are not in force yet.
func (s *Sandbox) setGuardrails(guardrails []*policy.Policy) error {
	size := s.profile.callersBytes(guardrails, s.Gateway.Rules().Guardrails)
	// Even a change that brings no new policy has a record, which the stream will count.
	if err := s.log.charge("a policy", size+recordHeader); err != nil {
		return s.log.refuse(err)
	}
	defer s.log.outside.Add(-recordHeader)
	return s.Gateway.SetGuardrails(guardrails)
}

// callersBytes is the size of the archives that are neither the operator's nor among the digests counted.
func (p *Profile) callersBytes(guardrails []*policy.Policy, counted []string) int64 {
	var size int64
	for _, guardrail := range guardrails {
		if !slices.Contains(p.guardrails, guardrail) && !slices.Contains(counted, guardrail.Digest()) {
			size += int64(len(guardrail.Archive()))
		}
	}
	return size
}
