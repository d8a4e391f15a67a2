// Package source reads policy files, folders, bundles and data. It knows
// nothing of what the Rego in them means.
package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"postern/internal/text"
)

// Limits on one path or bundle, unpacked.
const (
	MaxBytes = 64 << 20
	maxFiles = 20_000
	maxDepth = 24
)

// An Error is a fault in one file. Line is 0 if it is not known.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string { return e.File + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// A Tree holds the files of one path or bundle, as they were saved.
type Tree struct {
	// Root is what messages put before a file's name.
	Root string
	// Files are keyed by their slash-separated names below Root.
	Files map[string][]byte
	// Skipped names files that look as if they were meant to be loaded.
	Skipped []string
	// single is set if Root is a Rego file, packed if it is a .tar.gz.
	single, packed bool
	entries        int
	size           int
}

// Read reads a Rego file, a folder or a packed bundle.
func Read(name string) (*Tree, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		tree := &Tree{Root: name, Files: map[string][]byte{}}
		return tree, tree.walk("", 0)
	}
	content, err := ReadFile(name)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(content, []byte("\x1f\x8b")) {
		return Unpack(name, content)
	}
	base := filepath.Base(name)
	if isStructured(base) {
		return nil, &Error{File: name, Err: errors.New("this is data, not Rego: pass it with --data")}
	}
	if !isRego(base) || isHidden(base) {
		base = "policy.rego"
	}
	return &Tree{Root: name, Files: map[string][]byte{base: content}, single: true}, nil
}

// ReadFile reads one file of at most MaxBytes.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fileError(name, err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if err == nil && len(content) > MaxBytes {
		err = fmt.Errorf("the file is larger than %d MiB", MaxBytes>>20)
	}
	if err != nil {
		return nil, fileError(name, err)
	}
	return content, nil
}

func fileError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &Error{File: name, Err: err}
}

// walk follows links, since that is how Kubernetes and deploy tools swap files.
func (t *Tree) walk(folder string, depth int) error {
	if depth > maxDepth {
		return &Error{File: t.Path(folder), Err: fmt.Errorf("folders nest more than %d deep: is there a loop of links?", maxDepth)}
	}
	entries, err := os.ReadDir(t.Path(folder))
	if err != nil {
		return fileError(t.Path(folder), err)
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if isHidden(name) {
			continue
		}
		if err := t.count(0); err != nil {
			return err
		}
		info, err := os.Stat(t.Path(name))
		switch {
		case err != nil:
			// A dangling link may have stood for a folder of deny rules.
			err = fileError(t.Path(name), err)
		case info.IsDir():
			err = t.walk(name, depth+1)
		case !isLoaded(name):
			t.skip(name)
		case !info.Mode().IsRegular():
			err = &Error{File: t.Path(name), Err: errors.New("this is not a regular file")}
		default:
			t.Files[name], err = ReadFile(t.Path(name))
			if err == nil {
				err = t.count(len(t.Files[name]))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// count adds a file's size, or an entry if size is 0.
func (t *Tree) count(size int) error {
	t.size += size
	if size == 0 {
		t.entries++
	}
	if t.size > MaxBytes || t.entries > maxFiles {
		return &Error{File: t.Root, Err: fmt.Errorf("a policy has at most %d files and %d MiB: keep it in a folder of its own", maxFiles, MaxBytes>>20)}
	}
	return nil
}

func (t *Tree) skip(name string) {
	if isStructured(name) || strings.HasSuffix(name, ".rego.txt") || strings.HasSuffix(name, ".tar.gz") {
		t.Skipped = append(t.Skipped, t.Path(name))
	}
}

// Path returns what a message calls the file.
func (t *Tree) Path(name string) string {
	if t.single {
		return t.Root
	}
	return filepath.Join(t.Root, filepath.FromSlash(name))
}

// File returns the file on disk that name came from.
func (t *Tree) File(name string) string {
	if t.packed {
		return t.Root
	}
	return t.Path(name)
}

// SameFile reports whether two names lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Names returns the names of the files in order.
func (t *Tree) Names() []string { return slices.Sorted(maps.Keys(t.Files)) }

// A Module is one Rego file.
type Module struct {
	// Name does not depend on where the policy is kept. Path is for messages.
	Name, Path string
	Text       string
	// V0 is set if a bundle's manifest asks for the old syntax.
	V0 bool
}

// Contents returns the Rego files, and merges the data files into data.
func (t *Tree) Contents(data Data) ([]Module, error) {
	isV0, err := t.versions()
	if err != nil {
		return nil, err
	}
	var modules []Module
	for _, name := range t.Names() {
		switch {
		case isHidden(name):
		case isRego(name):
			modules = append(modules, Module{Name: name, Path: t.Path(name), Text: string(text.Clean(t.Files[name])), V0: isV0(name)})
		case isData(name):
			below := strings.FieldsFunc(name[:len(name)-len(path.Base(name))], func(r rune) bool { return r == '/' })
			if err := data.Add(t.Path(name), below, t.Files[name]); err != nil {
				return nil, err
			}
		}
	}
	return modules, nil
}

func extension(name string) string { return strings.ToLower(path.Ext(name)) }
func isRego(name string) bool      { return extension(name) == ".rego" }
func isLoaded(name string) bool    { return isRego(name) || isData(name) || isBundleFile(name) }

func isStructured(name string) bool {
	return slices.Contains([]string{".json", ".yaml", ".yml"}, extension(name))
}

func isData(name string) bool {
	return isStructured(name) && strings.EqualFold(path.Base(name), "data"+extension(name))
}

// isHidden covers editors' lock files, .git and the forks that macOS packs.
func isHidden(name string) bool {
	return strings.Contains("/"+name, "/.") && !isBundleFile(name)
}
