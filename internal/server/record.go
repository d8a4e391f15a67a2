//go:build linux

package server

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"postern/internal/build"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
)

const (
	// Version 2 added names, resuming on traffic, guests that are stored without memory, and moving in a fleet.
	recordVersion = 2
	recordFile    = "sandbox.json"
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
	// Hold is set once it has come from the fleet's store, and names this server's claim to it.
	Hold string `json:"hold,omitempty"`
	// Moved is the life that it had left when a drain stored it. The fleet resumes such a one by itself.
	Moved seconds `json:"moved,omitempty"`

	idempotencyKey string
	// damage says why its file cannot be read. Then it can only be deleted.
	damage error
}

func writeRecord(path string, r *record) error {
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(content, '\n'), 0o600)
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
