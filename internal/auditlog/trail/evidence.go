package trail

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/fleet/store"
)

// Evidence is a fresh copy of all that a store has, fetched in order to verify it.
type Evidence struct {
	mirror
	// hashes has those of each trail's segments, and seen the server that noted each mark.
	hashes map[string][][sha256.Size]byte
	seen   map[mark]string
	// unfinished has the policies that a trail holds only the start of, which no record can name yet.
	unfinished map[string]bool
}

// Fetch writes into dir, an absolute path that the caller removes.
func Fetch(ctx context.Context, bucket store.Bucket, dir string) (*Evidence, error) {
	e := &Evidence{
		mirror: mirror{bucket: bucket, dir: dir, trails: map[string]*mirrored{}, isStrict: true},
		hashes: map[string][][sha256.Size]byte{}, seen: map[mark]string{}, unfinished: map[string]bool{},
	}
	e.onSegment = e.noteSegment
	versions, err := e.list(ctx)
	if err != nil {
		return nil, err
	}
	if err := e.update(ctx, versions); err != nil {
		return nil, err
	}
	for file, isUnfinished := range e.unfinished {
		if isUnfinished {
			err = errors.Join(err, os.Remove(file))
		}
	}
	return e, err
}

func (e *Evidence) noteSegment(s segment) {
	e.hashes[s.Trail] = append(e.hashes[s.Trail], [sha256.Size]byte(unhex(s.hash)))
	for _, other := range s.Seen {
		e.seen[other] = s.Server
	}
	for _, p := range s.Pieces {
		if path.Dir(p.File) != "policies" {
			continue
		}
		// One that is being copied again was whole before.
		file := filepath.Join(e.folderOf(s.Trail), p.File)
		wasUnfinished, isKnown := e.unfinished[file]
		e.unfinished[file] = p.More && (wasUnfinished || !isKnown)
	}
}

// Dir is a folder with every server's streams and policies.
func (e *Evidence) Dir() string { return RecordsIn(e.dir) }

// Verify is [audit.Verify] for a whole fleet. A key that vouches for a server counts as that server's. A head is a
// trail's, or an entry of some server's ledger.
func (e *Evidence) Verify(ctx context.Context, options audit.VerifyOptions) (*audit.Report, error) {
	report := &audit.Report{Alterations: slices.Clone(e.faults)}
	for _, check := range []func(context.Context, *audit.Report) error{e.checkOwnHeads, e.checkSeen, e.checkServers} {
		if err := check(ctx, report); err != nil {
			return nil, err
		}
	}
	for _, line := range options.Heads {
		if err := e.checkKeptHead(ctx, report, line); err != nil {
			return nil, err
		}
	}
	if len(e.trails) == 0 && len(report.Alterations) == 0 {
		return nil, ErrNoTrail
	}
	options.Heads = nil
	trails, progress := slices.Sorted(maps.Keys(e.trails)), options.Progress
	for i, trail := range trails {
		if progress != nil {
			const steps = 1000
			options.Progress = func(done, total int64) { progress(int64(i)*steps+done*steps/max(total, 1), int64(len(trails))*steps) }
		}
		if err := e.verifyTrail(ctx, report, trail, options); err != nil {
			return nil, err
		}
	}
	return report, nil
}

func (e *Evidence) verifyTrail(ctx context.Context, report *audit.Report, trail string, options audit.VerifyOptions) error {
	t := e.trails[trail]
	if t.signer.Key == "" {
		return nil
	}
	if !t.signer.IsTrusted(options.Keys) {
		report.UnknownKeys = addOnce(report.UnknownKeys, t.signer.Key)
		if !options.AllowUnknownKeys {
			alter(report, faultIn(segmentFolder+trail, "it is signed by key %s, which no trusted key vouches for: the trail was made by someone else, or the wrong key was given", t.signer.Key))
		}
	}
	if sizeOf(filepath.Join(e.folderOf(trail), ledgerFile)) == 0 {
		if entries, _ := os.ReadDir(e.folderOf(trail)); len(entries) == 0 {
			return nil // Its server has had no sandbox.
		}
	}
	repeats, err := e.repeatsIn(trail)
	if err != nil {
		return err
	}
	own := options
	own.Keys, own.KeepsPruned = append(slices.Clip(options.Keys), t.signer.PublicKey()), true
	if len(repeats) > 0 {
		own.Select = func(stream string) bool { return !repeats[stream] && (options.Select == nil || options.Select(stream)) }
	}
	if options.Visit != nil {
		own.Visit = func(file string, r *audit.Record) { options.Visit(trail+"/"+file, r) }
	}
	found, err := audit.Verify(ctx, e.folderOf(trail), own)
	if err != nil {
		return err
	}
	if t.wasAlive {
		markRunning(found, t.head.Started)
	}
	report.Streams = append(report.Streams, found.Streams...)
	report.Alterations = append(report.Alterations, within(trail, found.Alterations)...)
	report.Unfinished = append(report.Unfinished, within(trail, found.Unfinished)...)
	report.Entries += found.Entries
	for _, key := range found.UnknownKeys {
		report.UnknownKeys = addOnce(report.UnknownKeys, key)
	}
	return nil
}

// markRunning is for a server that has been alive since started. A copy has no locks to tell its open streams from crashed ones.
func markRunning(report *audit.Report, started time.Time) {
	running := map[string]audit.StreamReport{}
	for i, s := range report.Streams {
		if s.State == audit.Unsealed && !s.Opened.Before(started) {
			report.Streams[i].State, running[s.Sandbox] = audit.Running, s
		}
	}
	for i, finding := range report.Unfinished {
		if s, isRunning := running[streamOf(finding.File)]; isRunning && isStreamFile(finding.File) {
			report.Unfinished[i].Message = fmt.Sprintf("it is still being written: signatures vouch for %d of its %d records", s.Vouched, s.Records)
		}
	}
}

func within(trail string, findings []audit.Finding) []audit.Finding {
	for i := range findings {
		findings[i].File = trail + "/" + findings[i].File
	}
	return findings
}

func addOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func alter(report *audit.Report, f fault) {
	report.Alterations = addOnce(report.Alterations, f.Finding)
}
