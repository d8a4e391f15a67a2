//go:build linux

package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/stored"
)

// loadStored clears away what a crash left, and lists what is stored.
func (s *Server) loadStored() error {
	if err := s.store.clearLeftovers(); err != nil {
		return err
	}
	for _, folder := range []string{pausedFolder, snapshotFolder} {
		entries, _ := os.ReadDir(s.store.path(folder, "")) // There may be none yet.
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			r := s.loadRecord(s.store.path(folder, entry.Name()))
			s.stored.used.Add(1)
			if folder == pausedFolder {
				s.boxes[r.ID] = s.loadBox(r)
				continue
			}
			// Format 1 has no time, and pages of the list need one.
			if info, err := entry.Info(); err == nil && r.TakenAt.IsZero() {
				r.TakenAt = info.ModTime()
			}
			s.snapshots[r.ID] = r
		}
	}
	s.sweepImages()
	return nil
}

func (s *Server) loadBox(r *record) *box {
	s.store.readLogUse(r)
	b := newBox(*r)
	b.mayHaveClaim.Store(true)
	_, err := os.Stat(s.unsettledPath(r.ID))
	b.unsettled.Store(!errors.Is(err, fs.ErrNotExist))
	return b
}

// loadRecord stands in for a record that cannot be read, so that its owner can still see it and delete it.
func (s *Server) loadRecord(dir string) *record {
	id := filepath.Base(dir)
	r, err := readRecord(dir)
	if err == nil {
		err = stored.CheckFile(dir, recordFile)
	}
	if err == nil && r.ID == id {
		return r
	} else if err == nil {
		err = fmt.Errorf("it is damaged, and names %.64q", r.ID)
	}
	s.notifier.Always(fmt.Sprintf("%s is left as it is: %v", dir, err))
	s.images.hasUnknownUsers = true
	damage := problem{http.StatusConflict, fmt.Sprintf("the record of %s cannot be read (%v): delete it, or have the operator restore the file", id, err)}
	return &record{ID: id, Owner: s.guessOwner(dir), Token: rand.Text(), Metadata: map[string]string{}, damage: damage}
}

var ownerField = regexp.MustCompile(`(?m)^  "owner": "([^"]+)"`)

// guessOwner asks what is left of the record, then the log, and else gives it to the operator's own key.
func (s *Server) guessOwner(dir string) string {
	content, _ := os.ReadFile(filepath.Join(dir, recordFile)) // It may be gone.
	if found := ownerField.FindSubmatch(content); found != nil && s.keys.named(string(found[1])) != nil {
		return string(found[1])
	}
	logged := ""
	query := auditlog.Query{Dir: s.auditDir, Filter: auditlog.Filter{Sandboxes: []string{filepath.Base(dir)}}}
	_ = query.Each(context.Background(), func(r *audit.Record, _ []byte) error { // A snapshot has no stream.
		logged = r.Caller
		return errRead
	})
	for _, who := range s.keys {
		if recorded(who.name) == logged || logged == "" && len(s.keys) == 1 {
			return who.name
		}
	}
	return operatorKey
}
