//go:build linux

package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"postern/internal/guest/trust"
)

// A change is a file that the agent wrote for this sandbox alone. Before is nil if it was new.
// Stored disks hold these in JSON.
type change struct {
	Path   string `json:"path"`
	Before []byte `json:"before"`
	After  []byte `json:"after"`
}

func (a *Agent) noteChange(path string, data []byte) {
	if a.system.Shared {
		return
	}
	before, _ := os.ReadFile(path)
	a.changes = append(a.changes, change{path, before, data})
}

// takeBack undoes changes. A file that a task has written since then loses only the CA.
// What cannot be undone stays: it holds no secret, and nothing is signed by that CA again.
func takeBack(changes []change) {
	var ca []byte
	for _, c := range changes {
		if c.Path == trust.CAFile {
			ca = c.After
		}
	}
	for _, c := range slices.Backward(changes) {
		now, err := os.ReadFile(c.Path)
		switch {
		case err != nil:
		case bytes.Equal(now, c.After) && c.Before == nil:
			os.Remove(c.Path)
		case bytes.Equal(now, c.After):
			_ = os.WriteFile(c.Path, c.Before, 0o644)
		case len(ca) > 0 && bytes.Contains(now, ca):
			_ = os.WriteFile(c.Path, bytes.ReplaceAll(now, ca, nil), 0o644)
		}
	}
}

// flush leaves a list of the changes on the disk, for the guest that starts from a copy of it.
func (a *Agent) flush(kill bool) error {
	if a.system.Shared {
		return errors.New("--vmm none has no disk to save")
	}
	if kill {
		_ = unix.Kill(-1, unix.SIGKILL) // There may be no process.
	}
	if err := a.freeze(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	list, err := json.Marshal(a.changes)
	if err == nil {
		err = os.WriteFile(a.system.Changes, list, 0o600)
	}
	if err != nil {
		return fmt.Errorf("%w: if the disk is full, raise --disk", err)
	}
	unix.Sync()
	return nil
}

// takeBackEarlier undoes the changes of the sandbox that stored this disk, if one did.
func (a *Agent) takeBackEarlier() error {
	list, err := os.ReadFile(a.system.Changes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var earlier []change
	if err == nil {
		err = json.Unmarshal(list, &earlier)
	}
	if err != nil {
		return fmt.Errorf("read the stored disk: %w", err)
	}
	takeBack(earlier)
	return os.Remove(a.system.Changes)
}
