//go:build linux

package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	manifestFile    = "contents.json"
	manifestVersion = 1
)

// ErrDamaged says that a folder no longer has what was kept in it.
var ErrDamaged = errors.New("it has changed since it was stored")

type manifest struct {
	Version int               `json:"version"`
	Files   map[string]Digest `json:"files"`
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	content, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return m, err
	}
	if err := json.Unmarshal(content, &m); err != nil || m.Version != manifestVersion {
		return m, fmt.Errorf("%s is damaged, or has format %d where this Postern reads %d", filepath.Join(dir, manifestFile), m.Version, manifestVersion)
	}
	return m, nil
}

// Contents returns each file below dir by its relative path: as it was kept, or else as it is now.
func Contents(dir string) (map[string]Digest, error) {
	if m, err := readManifest(dir); !errors.Is(err, fs.ErrNotExist) {
		return m.Files, err
	}
	files := map[string]Digest{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name], err = digestOf(filepath.Join(dir, name))
		}
		return err
	})
	return files, err
}

func seal(dir string) error {
	files, err := Contents(dir)
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(manifest{manifestVersion, files}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, manifestFile), append(content, '\n'), 0o644)
}

// Check compares a kept folder with its manifest. What the first release stored has none, and passes.
func Check(dir string) error {
	m, err := readManifest(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for name, kept := range m.Files {
		present, err := digestOf(filepath.Join(dir, name))
		if err != nil {
			return err
		} else if present != kept {
			return fmt.Errorf("%s: %w", filepath.Join(dir, name), ErrDamaged)
		}
	}
	return nil
}
