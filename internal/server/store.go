//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"postern/internal/sandbox"
	"postern/internal/stored"
)

const (
	changesFile = "changes"

	pausedFolder   = "paused"
	snapshotFolder = "snapshots"
	partialFolder  = "partial"
)

// A stateFolder is a server's own. What is in it is whole, or under partialFolder.
type stateFolder string

func (s stateFolder) path(folder, id string) string { return filepath.Join(string(s), folder, id) }

// save stores a running guest with r under partialFolder, and leaves it paused.
func (s stateFolder) save(live *sandbox.Sandbox, r *record, event string, withMemory bool) (dir string, err error) {
	dir = s.path(partialFolder, sandbox.NewID())
	if err := stored.MakePartial(dir); err != nil {
		return "", err
	}
	if withMemory {
		guest := live.Guest.Machine()
		guest.ShareDisksOf(s.imagePath(guest.Info().Image), dir)
		r.State, err = live.Save(dir, event)
	} else {
		r.DiskOnly = new(live.Guest.Machine().Info().Defaults)
		r.State, err = live.SaveDisk(filepath.Join(dir, changesFile), event)
	}
	r.LogUse = live.LogUse()
	if err != nil {
		_ = stored.Remove(dir) // The next start clears what is left.
	}
	return dir, err
}

// keep gives a saved guest its lasting name, once it is safe on the disk.
func (s stateFolder) keep(dir, folder string, r *record) error {
	r.Version = recordVersion
	err := writeRecord(filepath.Join(dir, recordFile), r)
	if err == nil {
		err = stored.Keep(dir, s.path(folder, r.ID))
	}
	if err != nil {
		return errors.Join(err, stored.Remove(dir))
	}
	return nil
}

// logUsePath is beside a paused sandbox, whose folder is kept before its log has ended.
func (s stateFolder) logUsePath(id string) string { return s.path(pausedFolder, id+".log-use") }

func (s stateFolder) keepLogUse(r *record) error {
	content, err := json.Marshal(r.LogUse)
	if err != nil {
		return err
	}
	return stored.WriteFile(s.logUsePath(r.ID), content)
}

// readLogUse leaves the record's own count if there is no later one.
func (s stateFolder) readLogUse(r *record) {
	var later sandbox.LogUse
	if content, err := os.ReadFile(s.logUsePath(r.ID)); err == nil && json.Unmarshal(content, &later) == nil {
		r.LogUse = later
	}
}

func (s stateFolder) remove(folder, id string) error {
	return errors.Join(stored.Remove(s.path(folder, id)), os.RemoveAll(s.logUsePath(id)))
}

// clearLeftovers removes what a crash left half made or half removed, subvolumes included.
func (s stateFolder) clearLeftovers() error {
	err := stored.Remove(s.path(partialFolder, ""))
	for _, folder := range []string{"", pausedFolder, snapshotFolder, imageFolder} {
		err = errors.Join(err, stored.Sweep(s.path(folder, "")))
	}
	return err
}

// check compares a stored guest with its manifest. Only format 1 may lack one, and a fork's copy, which is never kept.
func (s stateFolder) check(dir string) error {
	if filepath.Dir(dir) == s.path(partialFolder, "") {
		return nil
	}
	if !stored.IsSealed(dir) {
		if r, err := readRecord(dir); err == nil && r.Version == 1 {
			return nil
		}
	}
	return stored.CheckSealed(dir)
}

// checkWithImage also checks the image that a guest without memory boots from.
func (s stateFolder) checkWithImage(dir string, r *record) error {
	if err := s.check(dir); err != nil || r.DiskOnly == nil {
		return err
	}
	return stored.CheckSealed(s.imagePath(r.Image))
}
