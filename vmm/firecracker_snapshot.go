//go:build linux

package vmm

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
)

// restored starts the names of the files that a machine goes on from, which it keeps mapped.
const restored = "restored-"

type snapshotLoad struct {
	SnapshotPath    string        `json:"snapshot_path"`
	Memory          memoryBackend `json:"mem_backend"`
	TrackDirtyPages bool          `json:"track_dirty_pages,omitempty"`
	Resume          bool          `json:"resume_vm"`
}

type memoryBackend struct {
	Type string `json:"backend_type"`
	Path string `json:"backend_path"`
}

func (m *firecrackerMachine) load(ctx context.Context, spec Spec) error {
	m.needsBase = true
	body := snapshotLoad{SnapshotPath: restored + stateFile, Memory: memoryBackend{"File", restored + memoryFile}, TrackDirtyPages: m.diffs, Resume: true}
	if err := put(ctx, m.transport, "/snapshot/load", body, &ops.LoadSnapshotReader{}); err != nil {
		return err
	}
	return m.setRates(ctx, spec)
}

// Save has Firecracker write into its own folder, which is all that it can reach.
//
// The memory file there is the machine's own. Firecracker writes only the pages that
// have changed over it, and dir gets a copy. To merge a separate file of changes
// would take its holes for unchanged pages, and not every file system keeps them exact.
func (m *firecrackerMachine) Save(ctx context.Context, dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	memory := filepath.Join(m.folder, memoryFile)
	body := &models.SnapshotCreateParams{SnapshotPath: new(stateFile), MemFilePath: new(memoryFile), SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull}
	if m.diffs {
		body.SnapshotType = models.SnapshotCreateParamsSnapshotTypeDiff
		if err := m.fillFromBase(ctx, memory); err != nil {
			return err
		}
	}
	defer func() {
		if !m.diffs {
			_ = os.Truncate(memory, 0) // The blocks go with the machine anyway.
		}
	}()
	if err := failure(m.api.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(body))); err != nil {
		// Firecracker may have forgotten pages that never reached the disk.
		m.diffs = false
		return err
	}
	return errors.Join(Clone(filepath.Join(dir, stateFile), filepath.Join(m.folder, stateFile)), copyFile(filepath.Join(dir, memoryFile), memory, copySparse))
}

// fillFromBase gives the memory file what a restored guest began with, before its first changes are written.
func (m *firecrackerMachine) fillFromBase(ctx context.Context, memory string) error {
	if !m.needsBase {
		return nil
	}
	if err := Clone(memory, filepath.Join(m.folder, restored+memoryFile)); err != nil {
		return errors.Join(err, os.Truncate(memory, 0))
	}
	m.needsBase = false
	_ = dropFreed(ctx, m.folder) // Otherwise the snapshot keeps pages that the guest will never read.
	return nil
}
