package audit

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"postern/audit/internal/disk"
)

// PruneOptions say what [Prune] removes.
type PruneOptions struct {
	// KeyFile is the host's key, which signs each removal.
	KeyFile string
	// Keys are earlier keys of this host, whose streams may go too.
	Keys []ed25519.PublicKey
	// Before is the time before which records may go.
	Before time.Time
	// Select, if set, picks the streams to look at.
	Select func(sandbox string) bool
	// Unsealed also removes streams whose writer died.
	Unsealed bool
	// DryRun changes nothing.
	DryRun bool
	// Progress is as in [VerifyOptions].
	Progress func(done, total int64)
}

// A Removal is a stream, or the first files of one, that [Prune] removed.
type Removal struct {
	Sandbox string `json:"sandbox"`
	// Whole is false if later files of the stream remain.
	Whole bool `json:"whole"`
	// Records is the seq of the last record removed.
	Records uint64 `json:"records"`
	Bytes   int64  `json:"bytes"`
}

// Prune removes old streams, and the old files of long ones, after noting each in
// the ledger. It verifies the folder first and returns that report: a stream that
// is altered, or that an unknown key signed, is evidence and stays.
func Prune(ctx context.Context, dir string, options PruneOptions) ([]Removal, *Report, error) {
	key, err := loadKey(options.KeyFile)
	if err != nil {
		return nil, nil, err
	}
	unlock, err := lockAgainstPrune(dir, syscall.LOCK_EX)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()
	v := newVerifier(dir, VerifyOptions{
		Keys: append(slices.Clip(options.Keys), publicKey(key)), AllowUnknownKeys: true,
		Select: options.Select, Progress: options.Progress,
	})
	if err := v.checkLedger(ctx); err != nil {
		return nil, nil, err
	}
	if len(v.report.Alterations) > 0 {
		return nil, &v.report, nil
	}
	if err := v.checkStreams(ctx); err != nil {
		return nil, nil, err
	}
	removals, err := pruner{v, options, key}.prune(ctx)
	return removals, &v.report, err
}

type pruner struct {
	*verifier
	PruneOptions
	key ed25519.PrivateKey
}

func (p pruner) prune(ctx context.Context) (removals []Removal, err error) {
	for _, l := range p.listed {
		kind, through := p.choose(l)
		if kind == "" {
			continue
		}
		removal := Removal{Sandbox: l.Sandbox, Whole: kind == entryPrune, Records: through.Records}
		for part := l.removed.Part + 1; part <= through.Part; part++ {
			removal.Bytes += disk.Size(filepath.Join(p.dir, partName(l.Sandbox, part)))
		}
		if err := errors.Join(ctx.Err(), p.addEntry(l, kind, through)); err != nil {
			return removals, fmt.Errorf("cannot note the removal of %s in the ledger: %w", l.Sandbox, err)
		}
		removals = append(removals, removal)
	}
	if p.DryRun {
		return removals, nil
	}
	// The evidence reaches the disk before anything is deleted.
	if err := errors.Join(disk.Sync(filepath.Join(p.dir, ledgerName)), p.deleteRecorded()); err != nil {
		return removals, err
	}
	return removals, sweep(ctx, p.dir, p.latest)
}

// choose returns the entry to make for a stream, or no kind if all of it stays.
func (p pruner) choose(l *listing) (Kind, mark) {
	if !p.selected(l.Sandbox) || !p.trusted[l.Key] || l.State == Altered || l.State == Pruned {
		return "", mark{}
	}
	if l.Last.Before(p.Before) && (l.State == Sealed || l.State == Unsealed && p.Unsealed) {
		return entryPrune, l.last
	}
	var kind Kind
	var through mark
	for _, r := range l.rotations {
		if !r.time.Before(p.Before) {
			break
		}
		kind, through = entryTrim, r.mark
	}
	return kind, through
}

func (p pruner) addEntry(l *listing, kind Kind, through mark) error {
	if p.DryRun {
		return nil
	}
	return withLedger(p.dir, func(ledger ledger) error {
		if _, err := ledger.add(p.key, kind, l.Sandbox, through); err != nil {
			return err
		}
		l.removed = through
		if kind == entryPrune {
			l.State = Pruned
		}
		return nil
	})
}

// deleteRecorded deletes what the ledger says is gone, which also finishes an earlier
// run that was interrupted.
func (p pruner) deleteRecorded() (err error) {
	for sandbox, parts := range p.files {
		l := p.latest[sandbox]
		if !p.selected(sandbox) || l != nil && !p.trusted[l.Key] {
			continue
		}
		if l != nil && l.State == Pruned {
			err = errors.Join(err, p.deleteStoredFiles(sandbox))
		}
		for _, part := range parts {
			path := filepath.Join(p.dir, partName(sandbox, part))
			neverStarted := l == nil && p.Unsealed && disk.Size(path) == 0
			if neverStarted || l != nil && (l.State == Pruned || part <= l.removed.Part) {
				err = errors.Join(err, os.Remove(path))
			}
		}
	}
	return err
}

func (p pruner) deleteStoredFiles(sandbox string) error {
	err := os.RemoveAll(filepath.Join(p.dir, bodiesName, sandbox))
	collectors, _ := os.ReadDir(filepath.Join(p.dir, cursorsName))
	for _, collector := range collectors {
		cursor := filepath.Join(p.dir, cursorsName, collector.Name(), sandbox)
		err = errors.Join(err, os.RemoveAll(cursor), os.RemoveAll(cursor+".done"))
	}
	return err
}
