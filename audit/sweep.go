package audit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"postern/audit/internal/line"
)

// sweepGrace is far above the time between storing a file and naming it in a record.
const sweepGrace = time.Hour

// sweep deletes the policies, and the bodies of trimmed streams, that no remaining
// record names.
func sweep(ctx context.Context, dir string, streams map[string]*listing) error {
	cutoff := time.Now().Add(-sweepGrace)
	policies := storedBefore(filepath.Join(dir, policiesName), cutoff)
	bodies := map[string]map[string]string{}
	for sandbox, l := range streams {
		if l.State == Altered {
			return nil // its lost records may name anything
		}
		if l.State != Pruned && l.removed.Part > 0 {
			bodies[sandbox] = storedBefore(filepath.Join(dir, bodiesName, sandbox), cutoff)
		}
	}
	for r, err := range Read(dir) {
		if len(policies)+len(bodies) == 0 {
			return nil
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		for _, digest := range r.policies() {
			delete(policies, strings.TrimPrefix(digest, digestPrefix))
		}
		for _, body := range []*Body{r.RequestBody, r.ResponseBody} {
			if body != nil {
				delete(bodies[r.Sandbox], body.SHA256)
			}
		}
	}
	err := deleteUnlessTouched(policies, cutoff)
	for _, paths := range bodies {
		err = errors.Join(err, deleteUnlessTouched(paths, cutoff))
	}
	return err
}

// storedBefore maps the hash of each old file in dir to its path.
func storedBefore(dir string, cutoff time.Time) map[string]string {
	paths := map[string]string{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && line.IsHash(entry.Name()) && info.ModTime().Before(cutoff) {
			paths[entry.Name()] = filepath.Join(dir, entry.Name())
		}
	}
	return paths
}

// deleteUnlessTouched moves each file aside before it looks at its time, so that a
// sandbox that starts now either has touched it or stores it anew.
func deleteUnlessTouched(paths map[string]string, cutoff time.Time) error {
	for hash, path := range paths {
		aside := filepath.Join(filepath.Dir(path), ".old-"+hash)
		if err := os.Rename(path, aside); err != nil {
			return err
		}
		info, err := os.Stat(aside)
		if err == nil && info.ModTime().Before(cutoff) {
			err = os.Remove(aside)
		} else {
			err = os.Rename(aside, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
