//go:build linux

package machine

import (
	"fmt"
	"os"
	"path/filepath"

	"postern/internal/machine/image"
	"postern/internal/stored"
	"postern/vmm"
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

// ShareDisksOf comes before Save, and gives dir those disks of another image folder that are the same as the guest's.
// If that folder is on the file system of dir, Save has none to copy.
func (m *Machine) ShareDisksOf(imageDir, dir string) {
	root, modules := image.DisksIn(imageDir)
	for name, source := range map[string]string{vmm.RootFile: root, vmm.ModulesFile: modules} {
		if stored.AreEqual(source, filepath.Join(m.keeper.Folder(), name)) {
			_ = stored.Share(filepath.Join(dir, name), source) // Then Save takes the guest's own.
		}
	}
}

// shareDisks lets a snapshot outlive its image's name. One that held a changed disk would still name the image's id.
func (m *Machine) shareDisks(dir string) error {
	if err := m.CheckDisks(); err != nil {
		return err
	}
	for name, source := range m.disks {
		// The monitor's own name is always there, but is a mount, which cannot be linked.
		mounted, target := filepath.Join(m.keeper.Folder(), name), filepath.Join(dir, name)
		if _, err := os.Lstat(target); err == nil {
			continue
		}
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
