//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/build"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
)

const (
	// Version 2 added names, resuming on traffic, and guests that are stored without memory.
	recordVersion = 2
	recordFile    = "sandbox.json"
	changesFile   = "changes"

	pausedFolder   = "paused"
	snapshotFolder = "snapshots"
	partialFolder  = "partial"
)

// A record is all that the server knows of a sandbox or a snapshot, apart from its machine.
type record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Owner   string `json:"owner"`
	Profile string `json:"profile"`
	// Template and TemplateName are set if it started from one that its key built.
	Template     string `json:"template,omitempty"`
	TemplateName string `json:"template_name,omitempty"`
	// Token lets its holder run commands and reach files.
	Token     string            `json:"token"`
	Metadata  map[string]string `json:"metadata"`
	Env       map[string]string `json:"env,omitempty"`
	Narrowing sandbox.Narrowing `json:"narrowing"`
	AutoPause bool              `json:"auto_pause,omitempty"`
	// AutoPauseDropsMemory makes the pause at its timeout keep only the disk.
	AutoPauseDropsMemory bool `json:"auto_pause_drops_memory,omitempty"`
	// ResumeSeconds is how long it runs once traffic has resumed it. With zero, traffic does not.
	ResumeSeconds seconds `json:"resume_seconds,omitempty"`
	// Public says that its ports take traffic with no token, for as long as its profile allows that.
	Public    bool      `json:"public,omitempty"`
	StartedAt time.Time `json:"started_at"`
	EndAt     time.Time `json:"end_at"`
	CPUs      int       `json:"cpus"`
	MemoryMB  int64     `json:"memory_mb"`
	DiskMB    int64     `json:"disk_mb"`
	// Image is the id of the image that it booted from, and Startup what its template runs after each boot.
	Image   string        `json:"image,omitempty"`
	Startup build.Startup `json:"startup,omitzero"`
	// Runs counts its starts and resumes. Each has an audit stream of its own.
	Runs int `json:"runs"`
	// LogUse is what its earlier runs added to the log. A copy has a log of its own.
	LogUse sandbox.LogUse `json:"log_use,omitzero"`
	// State is set in a stored one.
	State *sandbox.State `json:"state,omitempty"`
	// DiskOnly is set in one that is stored without memory. It has the defaults to boot with.
	DiskOnly *image.Config `json:"disk_only,omitempty"`
	// Source is the sandbox that a snapshot was taken of, and Name its NAME:TAG if it has one.
	Source  string    `json:"source,omitempty"`
	Name    string    `json:"name,omitempty"`
	TakenAt time.Time `json:"taken_at,omitzero"`

	idempotencyKey string
}

// A store is a server's own folder. What is in it is whole, or under partialFolder.
type store string

func (s store) path(folder, id string) string { return filepath.Join(string(s), folder, id) }

// save stores a running guest with r under partialFolder, and leaves it paused.
func (s store) save(live *sandbox.Sandbox, r *record, event string, withMemory bool) (dir string, err error) {
	dir = s.path(partialFolder, sandbox.NewID())
	if err := os.MkdirAll(dir, 0o700); err != nil {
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
		os.RemoveAll(dir)
	}
	return dir, err
}

// keep gives a saved guest its lasting name, once it is safe on the disk.
func (s store) keep(dir, folder string, r *record) error {
	r.Version = recordVersion
	err := errors.Join(writeRecord(filepath.Join(dir, recordFile), r), os.MkdirAll(s.path(folder, ""), 0o700), flush(dir))
	if err == nil {
		err = os.Rename(dir, s.path(folder, r.ID))
	}
	if err != nil {
		os.RemoveAll(dir)
		return err
	}
	return flushOne(s.path(folder, ""))
}

// update replaces the record of a guest that is kept already.
func (s store) update(folder string, r *record) error {
	next := s.path(partialFolder, sandbox.NewID())
	defer os.Remove(next)
	if err := errors.Join(writeRecord(next, r), flushOne(next)); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(s.path(folder, r.ID), recordFile))
}

func writeRecord(path string, r *record) error {
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(content, '\n'), 0o600)
}

func flush(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, flushOne(path)) })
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
func (s store) remove(folder, id string) error {
	removed := s.path(partialFolder, sandbox.NewID())
	return errors.Join(os.MkdirAll(filepath.Dir(removed), 0o700), os.Rename(s.path(folder, id), removed), os.RemoveAll(removed))
}

func readRecord(dir string) (*record, error) {
	var r record
	content, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err == nil {
		err = json.Unmarshal(content, &r)
	}
	if err == nil && (r.Version < 1 || r.Version > recordVersion || r.State == nil || r.State.Gateway == nil) {
		err = fmt.Errorf("it is damaged, or has format %d where this Postern reads up to %d", r.Version, recordVersion)
	}
	return &r, err
}

// loadStored clears away what a crash left, and lists what is stored.
func (s *Server) loadStored() error {
	for _, folder := range []string{pausedFolder, snapshotFolder} {
		entries, _ := os.ReadDir(s.store.path(folder, "")) // There may be none yet.
		for _, entry := range entries {
			dir := s.store.path(folder, entry.Name())
			r, err := readRecord(dir)
			if err != nil {
				s.notifier.Always(fmt.Sprintf("%s is left as it is: %v", dir, err))
				s.images.hasUnknownUsers = true
				continue
			}
			s.stored.used.Add(1)
			if folder == pausedFolder {
				s.boxes[r.ID] = newBox(*r)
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
	return os.RemoveAll(s.store.path(partialFolder, ""))
}
