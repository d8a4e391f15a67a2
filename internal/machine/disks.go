//go:build linux

package machine

import (
	"fmt"
	"os"
	"path/filepath"

	"postern/internal/stored"
)

// recallDisks comes just after they were checked.
func recallDisks(disks map[string]string) map[string]stored.Known {
	known := map[string]stored.Known{}
	for name, path := range disks {
		known[name] = stored.Recall(path)
	}
	return known
}

// CheckDisks says whether the read-only disks still are what the guest started from. It reads only one that was touched.
func (m *Machine) CheckDisks() error {
	for name, known := range m.checked {
		if err := known.Check(filepath.Join(m.keeper.Folder(), name)); err != nil {
			return fmt.Errorf("the guest's disk %s: %w", m.disks[name], err)
		}
	}
	return nil
}

// shareDisks lets a snapshot outlive its image's name. One that held a changed disk would still name the image's id.
func (m *Machine) shareDisks(dir string) error {
	if err := m.CheckDisks(); err != nil {
		return err
	}
	for name, source := range m.disks {
		// The monitor's own name is always there, but is a mount, which cannot be linked.
		mounted, target := filepath.Join(m.keeper.Folder(), name), filepath.Join(dir, name)
		if isSameFile(source, mounted) && stored.Share(target, source) == nil {
			continue
		}
		if err := stored.Share(target, mounted); err != nil {
			return err
		}
	}
	return nil
}

func isSameFile(one, other string) bool {
	a, errA := os.Stat(one)
	b, errB := os.Stat(other)
	return errA == nil && errB == nil && os.SameFile(a, b)
}
