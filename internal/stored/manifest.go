//go:build linux

package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	manifestFile    = "contents.json"
	manifestVersion = 1
	// readers is how many files of one folder are hashed at once.
	readers = 4
)

// ErrDamaged says that a folder no longer has what was kept in it.
var ErrDamaged = errors.New("it has changed since it was stored")

type manifest struct {
	Version int               `json:"version"`
	Files   map[string]Digest `json:"files"`
}

func damaged(dir, name, how string) error {
	return fmt.Errorf("%s %s: %w", filepath.Join(dir, name), how, ErrDamaged)
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	content, err := os.ReadFile(filepath.Join(dir, manifestFile))
	switch {
	case err != nil:
		return m, err
	case json.Unmarshal(content, &m) != nil:
		return m, damaged(dir, manifestFile, "cannot be read")
	case m.Version != manifestVersion:
		return m, damaged(dir, manifestFile, fmt.Sprintf("has format %d where this Postern reads %d", m.Version, manifestVersion))
	}
	return m, nil
}

// listFiles returns the relative path of all below dir, apart from folders and the manifest.
func listFiles(dir string) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || name == manifestFile {
			return err
		} else if !entry.Type().IsRegular() {
			return damaged(dir, name, "is no regular file")
		}
		names = append(names, name)
		return nil
	})
	return names, err
}

func digestAll(dir string, names []string) (map[string]Digest, error) {
	digests := make([]Digest, len(names))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, name := range names {
		group.Go(func() (err error) {
			digests[i], err = digestOf(filepath.Join(dir, name))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	files := map[string]Digest{}
	for i, name := range names {
		files[name] = digests[i]
	}
	return files, nil
}

func presentContents(dir string) (map[string]Digest, error) {
	names, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	return digestAll(dir, names)
}

// Contents returns each file below dir by its relative path: as it was sealed, or else as it is now.
func Contents(dir string) (map[string]Digest, error) {
	if m, err := readManifest(dir); !errors.Is(err, fs.ErrNotExist) {
		return m.Files, err
	}
	return presentContents(dir)
}

// Seal writes the manifest of what is in dir now. It syncs nothing, so by itself it is for what can be made again.
func Seal(dir string) error {
	files, err := presentContents(dir)
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(manifest{manifestVersion, files}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, manifestFile), append(content, '\n'), 0o644)
}

// IsSealed reports whether dir has a manifest.
func IsSealed(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, manifestFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Check is CheckSealed for a folder that may be from the first release, which wrote no manifest. Such a one passes.
func Check(dir string) error {
	if !IsSealed(dir) {
		return nil
	}
	return CheckSealed(dir)
}

// CheckSealed returns ErrDamaged unless a folder has its manifest, the files in that, and no other.
func CheckSealed(dir string) error {
	m, err := readManifest(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(dir, manifestFile, "is missing")
	} else if err != nil {
		return err
	}
	names, err := listFiles(dir)
	if err != nil {
		return err
	}
	for name := range m.Files {
		if !slices.Contains(names, name) {
			return damaged(dir, name, "is missing")
		}
	}
	for _, name := range names {
		if _, isListed := m.Files[name]; !isListed {
			return damaged(dir, name, "does not belong there")
		}
	}
	return m.compare(dir, names)
}

// CheckFile is Check for one file of a folder.
func CheckFile(dir, name string) error {
	m, err := readManifest(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return m.compare(dir, []string{name})
}

func (m manifest) compare(dir string, names []string) error {
	files, err := digestAll(dir, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		if present, kept := files[name], m.Files[name]; present.Size != kept.Size {
			return damaged(dir, name, fmt.Sprintf("has %d bytes, not %d", present.Size, kept.Size))
		} else if present != kept {
			return damaged(dir, name, "has another digest")
		}
	}
	return nil
}
