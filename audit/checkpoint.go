package audit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

var errClosed = fmt.Errorf("the stream is sealed: %w", os.ErrClosed)

// appendSigned vouches for all that is written so far. The caller holds mu.
func (s *Stream) appendSigned(kind Kind) (Record, error) {
	r := Record{Kind: kind, Lost: s.lost}
	text := s.startLine(&r)
	if r.Lost > 0 {
		text = fmt.Appendf(text, `,"lost":%d`, r.Lost)
	}
	if err := s.appendLine(kind, line.Stream.Sign(s.key, text)); err != nil {
		return r, err
	}
	s.unsigned, s.lost = 0, 0
	return r, nil
}

// scheduleCheckpoint arms the timer, so an idle stream costs nothing. The caller
// holds mu.
func (s *Stream) scheduleCheckpoint() {
	if s.timer == nil && s.broken == nil {
		s.timer = time.AfterFunc(s.options.CheckpointInterval, s.timedCheckpoint)
	}
}

func (s *Stream) timedCheckpoint() {
	s.mu.Lock()
	s.timer = nil
	s.broken = cmp.Or(s.broken, s.checkInPlace())
	if s.broken == nil && (s.unsigned > 0 || s.lost > 0) {
		if _, err := s.appendSigned(KindCheckpoint); err != nil {
			s.scheduleCheckpoint()
		}
	}
	seq := s.last.Records
	s.mu.Unlock()
	_ = s.flush(seq) // a failure breaks the stream, so the next Write reports it
}

// checkInPlace notices a file that was deleted, replaced or cut, as by an outside
// log rotator. Records written to it would reach nobody.
func (s *Stream) checkInPlace() error {
	ours, err := s.file.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(s.file.Name())
	if err != nil || !os.SameFile(ours, named) || !s.torn && ours.Size() != s.offset {
		return fmt.Errorf("something else moved, deleted or changed %s while the sandbox ran", s.file.Name())
	}
	return nil
}

// flush returns once record seq is on the disk. Whoever gets the lock flushes for
// all who wrote while the flush before it ran.
func (s *Stream) flush(seq uint64) error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if s.flushed >= seq {
		return nil
	}
	s.mu.Lock()
	file, written := s.file, s.last.Records
	s.mu.Unlock()

	err := file.Sync()
	if errors.Is(err, os.ErrClosed) {
		err = nil // rotate flushed it before closing it
	}
	if err == nil && s.flushed == 0 {
		dir := s.options.Dir
		err = disk.Sync(filepath.Join(dir, ledgerName), dir)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	// The kernel reports a failed flush once and may drop the data, so a second
	// try would prove nothing.
	s.flushErr = cmp.Or(s.flushErr, err)
	if s.flushErr != nil {
		s.broken = cmp.Or(s.broken, s.flushErr)
		return s.flushErr
	}
	s.flushed = written
	return nil
}

// rotate goes on in a new file. The caller holds mu.
func (s *Stream) rotate() error {
	next, err := s.createPart(s.last.Part + 1)
	if err != nil {
		return err
	}
	if _, err := s.appendSigned(KindRotate); err != nil {
		discard(next)
		return err
	}
	s.flushErr = errors.Join(s.file.Sync(), disk.Sync(s.options.Dir), disk.Release(s.file))
	s.file, s.offset, s.broken = next, 0, s.flushErr
	s.last.Part++
	return s.broken
}

// Close seals the stream, flushes it, and notes the seal in the ledger. A second
// call does nothing.
func (s *Stream) Close() error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	var seal Record
	err := cmp.Or(s.broken, s.checkInPlace())
	if err == nil {
		seal, err = s.appendSigned(KindSeal)
	}
	s.closed, s.broken = true, errClosed
	last := s.last
	s.mu.Unlock()

	// The ledger must never promise records that a power cut could still take.
	err = cmp.Or(err, s.flush(last.Records))
	if err == nil {
		err = withLedger(s.options.Dir, func(l ledger) error {
			_, err := l.add(s.key, entrySeal, s.options.Sandbox, last)
			return err
		})
	}
	if err == nil && s.options.Sync {
		err = disk.Sync(filepath.Join(s.options.Dir, ledgerName))
	}
	err = errors.Join(err, disk.Release(s.file))
	if err != nil {
		return fmt.Errorf("cannot seal the audit log: %w", s.nameDisk(err))
	}
	if s.options.Observe != nil {
		s.options.Observe(seal)
	}
	return nil
}
