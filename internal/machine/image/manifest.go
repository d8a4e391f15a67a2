package image

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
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

// seal digests the files in dir, flushes them to disk and writes the manifest.
func (m manifest) seal(dir string, modules []string) error {
	m.Version, m.Arch, m.Files = manifestVersion, runtime.GOARCH, map[string]digest{}
	names := []string{kernelFile, rootFile, modulesDir + "/" + orderFile}
	for _, module := range modules {
		names = append(names, modulesDir+"/"+module)
	}
	id := sha256.New()
	for _, name := range names {
		d, err := sealFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		m.Files[name] = d
		fmt.Fprintf(id, "%s  %s\n", d.SHA256, name)
	}
	if config, _ := json.Marshal(m.Config); string(config) != "{}" {
		id.Write(config)
	}
	m.ID = "sha256:" + hex.EncodeToString(id.Sum(nil))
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
	// Whatever the umask: a jailed Firecracker reads these as another user.
	if err := file.Chmod(0o644); err != nil {
		return digest{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return digest{}, err
	}
	return digest{SHA256: hex.EncodeToString(hash.Sum(nil)), Size: size}, file.Sync()
}
