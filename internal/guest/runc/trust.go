//go:build linux

package runc

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/trust"
)

// The CA is written into a container's files, and taken out when the container stops, so that
// no layer of a build keeps it. A mount over the bundle would make update-ca-certificates fail.

const (
	// HookName is what this program is called by when a container has stopped.
	HookName = "postern-poststop"

	stateDir = agentproto.MachineDir + "/containers"
	// mountedDir takes what the guest has under /run, where a container may mount its own.
	// Since /dev is in memory, the mount point is in no layer.
	mountedDir = "/dev/postern"
)

func sharedDir(id string) string { return filepath.Join(stateDir, id, "shared") }
func stateFile(id string) string { return filepath.Join(stateDir, id, "state.json") }

// containerState is what addTrust did to one container.
type containerState struct {
	Root string
	Env  []string
	// Extended are the files that got the CA at their end. Made are the new files and folders, parents first.
	Extended, Made []string
}

// addTrust returns the variables that the container needs.
func addTrust(id, root string) ([]string, error) {
	ca, err := os.ReadFile(trust.CAFile)
	if err != nil {
		return nil, err
	}
	root, err = filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	state, runDir := containerState{Root: root}, filepath.Dir(trust.CAFile)
	var shared []agentproto.File
	err = inRoot(root, func() error {
		files, env, err := trust.Plan(os.DirFS("/"), ca, true)
		for _, entry := range env {
			state.Env = append(state.Env, strings.ReplaceAll(entry, runDir, mountedDir))
		}
		for _, file := range files {
			if filepath.Dir(file.Path) == runDir {
				shared = append(shared, file)
			} else {
				// A root that cannot be written, or has a file in a folder's place, must still run.
				_ = state.put(file, ca)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(os.MkdirAll(sharedDir(id), 0o755), os.Chmod(sharedDir(id), 0o755))
	for _, file := range shared {
		err = errors.Join(err, writePublic(filepath.Join(sharedDir(id), filepath.Base(file.Path)), file.Data))
	}
	return state.Env, errors.Join(err, writeJSON(stateFile(id), state))
}

func (s *containerState) put(file agentproto.File, ca []byte) error {
	old, err := os.ReadFile(file.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := s.makeFolders(filepath.Dir(file.Path)); err != nil {
			return err
		}
		// A link that leads nowhere belongs to the image.
		if _, err := os.Lstat(file.Path); err == nil {
			return fs.ErrExist
		}
		s.Made = append(s.Made, file.Path)
		return writePublic(file.Path, file.Data)
	case err != nil || bytes.Contains(old, ca) || !bytes.HasPrefix(file.Data, old):
		return err // Several names may lead to one bundle.
	}
	s.Extended = append(s.Extended, file.Path)
	return os.WriteFile(file.Path, file.Data, 0)
}

func (s *containerState) makeFolders(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeFolders(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	s.Made = append(s.Made, dir)
	return os.Chmod(dir, 0o755)
}

// writePublic ignores the engine's umask.
func writePublic(path string, data []byte) error {
	return errors.Join(os.WriteFile(path, data, 0o644), os.Chmod(path, 0o644))
}

// Poststop takes the CA out of the container whose id is the one argument.
func Poststop(args []string) error {
	if len(args) != 1 {
		return errors.New("runc calls this hook, with a container's id")
	}
	var state containerState
	ca, err := os.ReadFile(trust.CAFile)
	if err := errors.Join(err, readJSON(stateFile(args[0]), &state)); err != nil {
		return err
	}
	err = inRoot(state.Root, func() error { return state.removeTrust(ca) })
	return errors.Join(err, os.RemoveAll(filepath.Dir(stateFile(args[0]))))
}

// removeTrust keeps what the container has added to the same files and folders.
func (s *containerState) removeTrust(ca []byte) (failures error) {
	s.removeLinks("/etc/ssl/certs")
	for _, path := range slices.Concat(s.Extended, s.Made) {
		content, _ := os.ReadFile(path) // It may be gone, or a folder.
		rest := bytes.ReplaceAll(content, ca, nil)
		if slices.Contains(s.Extended, path) {
			// A blank line went before the CA.
			rest = bytes.ReplaceAll(bytes.ReplaceAll(content, slices.Concat([]byte("\n\n"), ca), []byte("\n")), ca, nil)
		}
		switch holdsRoots := bytes.Contains(rest, []byte("-----BEGIN")); {
		case !holdsRoots && slices.Contains(s.Made, path):
			_ = unix.Unlink(path)
		case len(rest) != len(content):
			failures = errors.Join(failures, os.WriteFile(path, rest, 0))
		}
	}
	for _, path := range slices.Backward(s.Made) {
		_ = unix.Rmdir(path) // Only an empty folder goes.
	}
	return failures
}

// removeLinks removes those that update-ca-certificates has made to the CA's own file.
func (s *containerState) removeLinks(dir string) {
	var links []string
	entries, _ := os.ReadDir(dir) // There may be none.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if target, _ := filepath.EvalSymlinks(path); target != path && filepath.Dir(target) != dir && slices.Contains(s.Made, target) {
			links = append(links, path)
		}
	}
	// One link leads through another, so none goes until all are found.
	for _, path := range links {
		_ = os.Remove(path)
	}
}

// inRoot calls do with root as the process's root, so that links lead where they do for the container.
func inRoot(root string, do func() error) error {
	outer, err := os.Open("/")
	if err != nil {
		return err
	}
	defer outer.Close()
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if err := unix.Chroot(root); err != nil {
		return err
	}
	return errors.Join(do(), outer.Chdir(), unix.Chroot("."), os.Chdir(dir))
}
