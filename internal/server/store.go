//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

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
	return writeMarker(s.logUsePath(r.ID), content)
}

// readLogUse leaves the record's own count if there is no later one.
func (s stateFolder) readLogUse(r *record) {
	var later sandbox.LogUse
	if content, err := os.ReadFile(s.logUsePath(r.ID)); err == nil && json.Unmarshal(content, &later) == nil {
		r.LogUse = later
	}
}

func flushOne(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsync(fd)
}

// remove takes the name away first, so that a crash leaves no half of it.
func (s stateFolder) remove(folder, id string) error {
	removed := s.path(partialFolder, sandbox.NewID())
	return errors.Join(os.MkdirAll(filepath.Dir(removed), 0o700), os.Rename(s.path(folder, id), removed), stored.Remove(removed), os.RemoveAll(s.logUsePath(id)))
}
