package image

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const manifestVersion = 1

// manifest is the stored description of an image folder.
type manifest struct {
	Version       int               `json:"version"`
	ID            string            `json:"id"`
	Arch          string            `json:"arch"`
	Suite         string            `json:"suite"`
	KernelRelease string            `json:"kernel_release"`
	Packages      []string          `json:"packages,omitempty"`
	Agent         *Agent            `json:"agent,omitempty"`
	Source        string            `json:"source,omitempty"`
	Config        Config            `json:"config,omitzero"`
	Files         map[string]digest `json:"files"`
	// ModuleDisk is missing from an image that the first release built.
	ModuleDisk digest `json:"module_disk,omitzero"`
}

type digest struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return m, err
	}
	if err := json.Unmarshal(data, &m); err != nil {
		return m, fmt.Errorf("%s: %w", manifestFile, err)
	}
	switch {
	case m.Version != manifestVersion:
		return m, fmt.Errorf("its format is version %d, and this Postern reads version %d", m.Version, manifestVersion)
	case m.Arch != runtime.GOARCH:
		return m, fmt.Errorf("it is for %q, and this host is %s", m.Arch, runtime.GOARCH)
	case !strings.HasPrefix(m.ID, "sha256:"):
		return m, fmt.Errorf("%s has no id", manifestFile)
	}
	for _, name := range []string{kernelFile, rootFile, modulesDir + "/" + orderFile} {
		if _, listed := m.Files[name]; !listed {
			return m, fmt.Errorf("%s does not list %s", manifestFile, name)
		}
	}
	return m, nil
}

// filesInOrder names the files that the id covers.
func filesInOrder(modules []string) []string {
	names := []string{kernelFile, rootFile, modulesDir + "/" + orderFile}
	for _, module := range modules {
		names = append(names, modulesDir+"/"+module)
	}
	return names
}

func (m manifest) computeID(modules []string) string {
	id := sha256.New()
	for _, name := range filesInOrder(modules) {
		fmt.Fprintf(id, "%s  %s\n", m.Files[name].SHA256, name)
	}
	if config, _ := json.Marshal(m.Config); string(config) != "{}" {
		id.Write(config)
	}
	return "sha256:" + hex.EncodeToString(id.Sum(nil))
}

// check compares the files in dir with the manifest, and the manifest with its id.
func (m manifest) check(dir string) error {
	for name, want := range m.Files {
		if err := want.check(dir, name); err != nil {
			return err
		}
	}
	// A missing disk of modules is made again.
	if m.ModuleDisk != (digest{}) && exists(filepath.Join(dir, moduleDiskFile)) {
		if err := m.ModuleDisk.check(dir, moduleDiskFile); err != nil {
			return err
		}
	}
	order, err := os.ReadFile(filepath.Join(dir, modulesDir, orderFile))
	if err != nil {
		return err
	}
	if m.computeID(strings.Fields(string(order))) != m.ID {
		return fmt.Errorf("%s does not match its id: %w", manifestFile, ErrChanged)
	}
	return nil
}

func (d digest) check(dir, name string) error {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%q is missing: %w", name, ErrChanged)
	case err != nil:
		return err
	case info.Size() != d.Size:
		return fmt.Errorf("%q has %d bytes, not %d: %w", name, info.Size(), d.Size, ErrChanged)
	}
	sum, err := sha256Of(path)
	if err == nil && sum != d.SHA256 {
		return fmt.Errorf("%q has another digest: %w", name, ErrChanged)
	}
	return err
}

// seal digests the files in dir, flushes them to disk and writes the manifest.
func (m manifest) seal(dir string, modules []string) (err error) {
	m.Version, m.Arch, m.Files = manifestVersion, runtime.GOARCH, map[string]digest{}
	for _, name := range filesInOrder(modules) {
		m.Files[name], err = sealFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
	}
	if disk := filepath.Join(dir, moduleDiskFile); exists(disk) {
		m.ModuleDisk, err = sealFile(disk)
		if err != nil {
			return err
		}
	}
	m.ID = m.computeID(modules)
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, manifestFile)
	if err := os.WriteFile(path, append(data, '\n'), 0o644); err != nil {
		return err
	}
	_, err = sealFile(path)
	return err
}

func sealFile(path string) (digest, error) {
	file, err := os.Open(path)
	if err != nil {
		return digest{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return digest{}, err
	}
	// Whatever the umask: a jailed Firecracker reads these as another user. A needless change would have other images hashed again.
	if info.Mode().Perm() != 0o644 {
		if err := file.Chmod(0o644); err != nil {
			return digest{}, err
		}
	}
	sum, err := sha256Of(path)
	return digest{SHA256: sum, Size: info.Size()}, errors.Join(err, file.Sync())
}
