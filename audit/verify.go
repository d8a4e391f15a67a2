package audit

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// VerifyOptions say what [Verify] trusts and checks.
type VerifyOptions struct {
	// Keys are trusted. A signature by any other key is an alteration, unless
	// AllowUnknownKeys is set. Then that key is listed in the report.
	Keys             []ed25519.PublicKey
	AllowUnknownKeys bool
	// Heads are entries that [Head] once returned. The ledger must still hold each.
	Heads [][]byte
	// Select, if set, picks the streams to check. The ledger is always checked.
	Select func(sandbox string) bool
	// Visit, if set, gets each record that fits the chain, one stream after
	// another. The record is overwritten after the call.
	Visit func(file string, r *Record)
	// Progress, if set, gets the bytes checked so far and their total.
	Progress func(done, total int64)
	// KeepsPruned is for a copy that pruning does not reach. Files that the
	// ledger lists as removed are checked all the same, if they are there.
	KeepsPruned bool
}

// Verify checks the chains, signatures, ledger and stored files of a folder, which
// it only reads. In place of the folder, dir can name one stream file in it. An
// error means that it could not tell; what it found wrong is in the report.
// Deriving verdicts again is left to Visit.
func Verify(ctx context.Context, dir string, options VerifyOptions) (*Report, error) {
	if folder := folderOf(dir); folder != dir {
		only, _, ok := parsePartName(filepath.Base(dir))
		if !ok {
			return nil, fmt.Errorf("%s is neither an audit folder nor a stream in one", dir)
		}
		dir, options.Select = folder, func(sandbox string) bool { return sandbox == only }
	}
	unlock, err := lockAgainstPrune(dir, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock()
	v := newVerifier(dir, options)
	if err := v.run(ctx); err != nil {
		return nil, err
	}
	return &v.report, nil
}

// lockAgainstPrune keeps files from vanishing while they are checked.
func lockAgainstPrune(dir string, how int) (unlock func(), err error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// A file system that cannot lock a folder can still be read.
	if err := disk.Lock(folder, how); errors.Is(err, disk.ErrBusy) {
		folder.Close()
		return nil, err
	}
	return func() { _ = disk.Release(folder) }, nil
}

type verifier struct {
	dir     string
	options VerifyOptions
	report  Report
	trusted map[string]bool

	// files has the parts found in the folder.
	files map[string][]int
	// listed has what the ledger says, in its order. A name can come twice if
	// its first stream was pruned, and latest has the last one.
	listed []*listing
	latest map[string]*listing

	checkedPolicies map[string]bool
	done, total     int64
}

func newVerifier(dir string, options VerifyOptions) *verifier {
	v := &verifier{dir: dir, options: options, trusted: map[string]bool{}, latest: map[string]*listing{}, checkedPolicies: map[string]bool{}}
	for _, key := range options.Keys {
		v.trusted[hex.EncodeToString(key)] = true
	}
	return v
}

func (v *verifier) altered(file string, record uint64, format string, args ...any) {
	v.report.Alterations = append(v.report.Alterations, Finding{file, record, fmt.Sprintf(format, args...)})
}

func (v *verifier) unfinished(file string, record uint64, format string, args ...any) {
	v.report.Unfinished = append(v.report.Unfinished, Finding{file, record, fmt.Sprintf(format, args...)})
}

func (v *verifier) selected(sandbox string) bool {
	return v.options.Select == nil || v.options.Select(sandbox)
}

func (v *verifier) run(ctx context.Context) error {
	if err := v.checkLedger(ctx); err != nil {
		return err
	}
	return v.checkStreams(ctx)
}

func (v *verifier) checkStreams(ctx context.Context) error {
	for _, sandbox := range slices.Sorted(maps.Keys(v.files)) {
		if v.selected(sandbox) {
			v.survey(sandbox)
		}
	}
	for _, l := range v.listed {
		if !v.selected(l.Sandbox) {
			continue
		}
		if l.State != Pruned {
			if err := v.checkStream(ctx, l); err != nil {
				return err
			}
		}
		v.report.Streams = append(v.report.Streams, l.StreamReport)
	}
	if v.options.Select != nil {
		return nil
	}
	return v.checkOtherPolicies()
}

// survey counts a stream's bytes, and reports its files that should not be there.
func (v *verifier) survey(sandbox string) {
	l := v.latest[sandbox]
	for _, part := range v.files[sandbox] {
		name := partName(sandbox, part)
		size := disk.Size(filepath.Join(v.dir, name))
		switch {
		case l == nil && size == 0:
			v.unfinished(name, 0, "it is empty and not in the ledger, as after a crash at the start")
		case l == nil:
			v.altered(name, 0, "the ledger does not list this stream")
		case l.State == Pruned || part <= l.removed.Part:
			v.unfinished(name, 0, "it was pruned but is here, and nothing vouches for it: prune again to remove it")
		default:
			v.total += size
		}
	}
}

// checkStored reports a policy or body that is missing or changed. It returns an
// error only if it could not tell.
func (v *verifier) checkStored(folder, hash, namedBy string) error {
	name := filepath.Join(folder, hash)
	if !line.IsHash(hash) {
		v.altered(folder, 0, "%q is not a digest%s", hash, namedBy)
		return nil
	}
	switch _, err := readStored(filepath.Join(v.dir, folder), hash); {
	case isGone(err):
		v.altered(name, 0, "it is missing%s", namedBy)
	case errors.Is(err, errMismatch), errors.Is(err, disk.ErrTooLarge):
		v.altered(name, 0, "%v%s", errMismatch, namedBy)
	default:
		return err
	}
	return nil
}

func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, disk.ErrNotRegular) || errors.Is(err, syscall.ENOTDIR)
}

// checkOtherPolicies checks those that no record names.
func (v *verifier) checkOtherPolicies() error {
	entries, err := os.ReadDir(filepath.Join(v.dir, policiesName))
	if err != nil && !isGone(err) {
		return err
	}
	for _, entry := range entries {
		if hash := entry.Name(); line.IsHash(hash) && !v.checkedPolicies[digestPrefix+hash] {
			if err := v.checkStored(policiesName, hash, ""); err != nil {
				return err
			}
		}
	}
	return nil
}
