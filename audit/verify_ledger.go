package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// maxLedgerFindings ends the check of a ledger that is plainly not one.
const maxLedgerFindings = 100

const misplacedEntry = "entry %d is in its place and does not follow the one before: entries were removed, added or reordered"

// A listing is what the ledger says about one stream, and then what its files say.
type listing struct {
	StreamReport
	// removed is where the files that are left begin: after the last trim, or
	// else after the ledger's open entry, which counts as part 0 and record 0.
	removed mark
	seal    *mark

	// last is the last sound record, and rotations the ends of its full parts.
	last      mark
	rotations []rotation
}

type rotation struct {
	mark
	time time.Time
}

// snapshot lists the folder and opens the ledger at one moment, so that streams
// that start meanwhile are in both or neither.
func (v *verifier) snapshot() (file *os.File, size int64, err error) {
	file, err = disk.Open(filepath.Join(v.dir, ledgerName))
	if err == nil {
		if err := disk.Lock(file, syscall.LOCK_SH); errors.Is(err, disk.ErrBusy) {
			file.Close()
			return nil, 0, err
		}
		defer disk.Unlock(file)
		size = disk.Size(file.Name())
	} else if !isGone(err) {
		return nil, 0, err
	}
	v.files, err = listStreams(v.dir)
	return file, size, err
}

func (v *verifier) checkLedger(ctx context.Context) error {
	heads := map[string]uint64{}
	for _, head := range v.options.Heads {
		e, err := parseEntry(head)
		if err != nil {
			return fmt.Errorf("the head is damaged: %w", err)
		}
		heads[line.Hash(head)] = e.Seq
	}
	file, size, err := v.snapshot()
	if file != nil {
		defer file.Close()
	}
	if err != nil {
		return err
	}
	if size == 0 {
		return v.checkNoLedger(len(heads) > 0)
	}
	v.total = size
	if err := v.readLedger(ctx, line.NewScanner(io.NewSectionReader(file, 0, size), 0, maxEntry), heads); err != nil {
		return err
	}
	for _, seq := range heads {
		v.altered(ledgerName, seq, "the head is not in the ledger, which ends at entry %d: the folder was rolled back, or is another one", v.report.Entries)
	}
	return nil
}

func (v *verifier) checkNoLedger(expected bool) error {
	// Only a stream that the ledger lists stores a policy or writes a record.
	_, err := os.Stat(filepath.Join(v.dir, policiesName))
	expected = expected || err == nil
	for sandbox, parts := range v.files {
		expected = expected || disk.Size(filepath.Join(v.dir, partName(sandbox, parts[0]))) > 0
	}
	if expected {
		v.altered(ledgerName, 0, "it is missing or empty")
		v.files = nil
	} else if len(v.files) == 0 {
		return fmt.Errorf("%s is not an audit folder: it has no ledger and no stream", v.dir)
	}
	return nil
}

// readLedger takes from heads each entry that it finds.
func (v *verifier) readLedger(ctx context.Context, lines *line.Scanner, heads map[string]uint64) error {
	// prev is empty after a damaged entry, so that one fault gives one finding.
	for prev := firstPrev; len(v.report.Alterations) < maxLedgerFindings; {
		text, err := lines.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, line.ErrTooLong) {
			return err
		}
		if err := v.advanceBy(ctx, len(text)+1); err != nil {
			return err
		}
		v.report.Entries++
		e, err := parseEntry(text)
		if err != nil {
			v.altered(ledgerName, v.report.Entries, "%v", err)
			prev = ""
			continue
		}
		v.checkKey(e)
		if e.V != Version && len(v.report.Alterations) == 0 {
			return newerFormat(filepath.Join(v.dir, ledgerName), e.V)
		}
		if prev != "" && (e.Seq != v.report.Entries || e.Prev != prev) {
			v.altered(ledgerName, v.report.Entries, misplacedEntry, e.Seq)
		}
		v.report.Entries, prev = e.Seq, line.Hash(text)
		delete(heads, prev)
		if err := v.apply(e, prev); err != nil {
			v.altered(ledgerName, e.Seq, "%v", err)
		}
	}
	if lines.Torn {
		v.unfinished(ledgerName, v.report.Entries+1, "it is unfinished, as after a crash")
	}
	return nil
}

func (v *verifier) advanceBy(ctx context.Context, bytes int) error {
	v.done += int64(bytes)
	if v.options.Progress != nil {
		v.options.Progress(v.done, max(v.done, v.total))
	}
	return ctx.Err()
}

func (v *verifier) checkKey(e entry) {
	if v.trusted[e.Key] || slices.Contains(v.report.UnknownKeys, e.Key) {
		return
	}
	v.report.UnknownKeys = append(v.report.UnknownKeys, e.Key)
	if !v.options.AllowUnknownKeys {
		v.altered(ledgerName, e.Seq, "it is signed by key %s, not by a trusted key: the folder was signed anew, or the wrong key was given", e.Key)
	}
}

// apply notes what a signed entry says about its stream.
func (v *verifier) apply(e entry, hash string) error {
	if !slices.Contains([]Kind{entryOpen, entrySeal, entryTrim, entryPrune}, e.Kind) {
		return nil
	}
	if err := checkSandbox(e.Sandbox); err != nil {
		return err
	}
	l := v.latest[e.Sandbox]
	present := l != nil && l.State != Pruned
	switch {
	case e.Kind == entryOpen && present:
		return fmt.Errorf("it opens stream %s a second time: the first was deleted", e.Sandbox)
	case e.Kind == entryOpen:
		l = &listing{StreamReport: StreamReport{Sandbox: e.Sandbox, Key: e.Key, Opened: e.Time, Last: e.Time}, removed: mark{Hash: hash}}
		v.listed, v.latest[e.Sandbox] = append(v.listed, l), l
	case !present:
		return fmt.Errorf("it is about stream %s, which is not open", e.Sandbox)
	case e.Key != l.Key && (e.Kind == entrySeal || v.trusted[l.Key] && !v.trusted[e.Key]):
		return fmt.Errorf("its key may not %s stream %s, which another key opened", e.Kind, e.Sandbox)
	case e.Kind == entrySeal && l.seal != nil:
		return fmt.Errorf("it seals stream %s a second time", e.Sandbox)
	case e.Kind == entrySeal:
		l.seal, l.Last = &e.mark, e.Time
	case v.options.KeepsPruned && slices.Contains(v.files[e.Sandbox], l.removed.Part+1):
		// The copy was made before the removal.
	case e.Kind == entryTrim:
		l.removed, l.Removed = e.mark, e.Records
	default:
		l.State, l.Records, l.Removed = Pruned, e.Records, e.Records
		if l.seal == nil {
			l.Last = e.Time
		}
	}
	return nil
}
