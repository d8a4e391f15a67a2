package audit

import (
	"errors"
	"fmt"
	"syscall"

	"postern/audit/internal/disk"
)

// A stream has the file system set blocks aside past the end of its file. So on a full disk it can
// still say what happened, and be sealed.
const (
	// lastRoom is kept from ordinary records.
	lastRoom = 64 << 10
	// roomStep is set aside beyond that, so that few records need a call for it.
	roomStep = 128 << 10
)

// mayUseLastRoom is true of the records that no traffic causes. The caller holds mu.
func (s *Stream) mayUseLastRoom(kind Kind) bool {
	switch kind {
	case KindStart, KindLifecycle, KindPhase, KindEnd, KindSeal:
		return true
	case KindCheckpoint:
		// One that only counts lost records would come every few seconds.
		return s.unsigned > 0
	default:
		return false
	}
}

// makeRoom fails if n more bytes would take a part of lastRoom. The caller holds mu.
func (s *Stream) makeRoom(n int64) error {
	if s.offset+n+lastRoom <= s.allocated {
		return nil
	}
	var err error
	for _, ahead := range []int64{lastRoom + roomStep, lastRoom} {
		err = disk.Allocate(s.file, s.offset, n+ahead)
		// A file system that cannot set blocks aside is not asked at each record.
		if !isFull(err) {
			s.allocated = s.offset + n + ahead
			return nil
		}
	}
	return err
}

// returnRoom frees what was set aside for a file that is complete. The caller holds mu.
func (s *Stream) returnRoom() {
	s.allocated = 0
	if info, err := s.file.Stat(); err == nil {
		_ = s.file.Truncate(info.Size()) // At worst the blocks go with the file.
	}
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// nameDisk says which disk is full, if that is what err means.
func (s *Stream) nameDisk(err error) error {
	if isFull(err) {
		return fmt.Errorf("the disk that holds %s is full: %w", s.options.Dir, err)
	}
	return err
}
