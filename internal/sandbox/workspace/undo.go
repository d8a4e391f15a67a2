package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// An undoer takes back the steps of a merge. Days may have passed since, so it looks at each path
// first. It deletes only what is still as the merge left it, and overwrites nothing else.
type undoer struct {
	*staging
	// usedGitDirs are left as they are.
	usedGitDirs map[fileName]bool
	// notes name what could not simply be put back.
	notes []string
}

// undo works from the last step, which may not have been taken, to the first. It drops each from the
// journal once it is undone, so that it can be cut short too.
func undo(stage *staging, steps []step, usedGitDirs map[fileName]bool) (notes []string, err error) {
	u := &undoer{staging: stage, usedGitDirs: usedGitDirs}
	for _, s := range slices.Backward(steps) {
		if err := u.undo(s); err != nil {
			return u.notes, fmt.Errorf("cannot restore %q: %w", s.Path, cause(err))
		}
		stage.file.drop(s)
	}
	return u.notes, nil
}

func (u *undoer) undo(s step) error {
	if s.Path == "" {
		return nil
	}
	name := string(s.Path)
	now, err := u.look(name)
	if err != nil {
		return err
	}
	switch s.Action {
	case stepPut:
		return u.undoPut(s, now)
	case stepRemove:
		return u.restore(s, now == nil && u.isFolder(path.Dir(name)))
	case stepRename:
		return u.undoRename(s, now)
	}
	if u.usedGitDirs[s.GitDir] {
		return nil
	}
	return u.undoFolderStep(s, now)
}

func (u *undoer) undoFolderStep(s step, now fs.FileInfo) error {
	name := string(s.Path)
	switch {
	case s.Action == stepMkdir && now != nil && now.IsDir():
		if err := u.root.Remove(name); !errors.Is(err, fs.ErrExist) {
			return err
		}
	case s.Action == stepRmdir && now == nil && u.isFolder(path.Dir(name)):
		defer u.own(name)
		return errors.Join(u.root.Mkdir(name, 0o700), tolerateNoModes(u.root.Chmod(name, s.OldMode)))
	case s.Action == stepChmod && now != nil && now.IsDir() && now.Mode().Perm() == s.Mode.Perm():
		return u.root.Chmod(name, s.OldMode)
	}
	return nil
}

func (u *undoer) undoPut(s step, now fs.FileInfo) error {
	if u.isStaged(s.From) {
		// It was never put, so Old is at most a second name of what stayed.
		if u.isStaged(s.Old) {
			return u.root.Remove(string(s.Old))
		}
		return nil
	}
	isAsPut := u.isAsPut(s, now)
	switch {
	case s.Old != "":
		return u.restore(s, isAsPut)
	case u.usedGitDirs[s.GitDir] || now == nil:
		return nil
	case isAsPut:
		return u.root.Remove(string(s.Path))
	}
	u.notes = append(u.notes, fmt.Sprintf("%s has changed since, and stays", s.Path))
	return nil
}

func (u *undoer) undoRename(s step, now fs.FileInfo) error {
	if now == nil {
		return nil
	}
	taken, err := u.look(string(s.From))
	if err != nil {
		return err
	}
	if taken == nil && !u.usedGitDirs[s.GitDir] {
		return u.root.Rename(string(s.Path), string(s.From))
	}
	u.notes = append(u.notes, fmt.Sprintf("the old %s is now %s", s.From, s.Path))
	return nil
}

// restore puts the old file of s back if its place is free for it, and else beside that.
func (u *undoer) restore(s step, isFree bool) error {
	if !u.isStaged(s.Old) {
		return nil
	}
	if isFree && !u.usedGitDirs[s.GitDir] {
		return u.root.Rename(string(s.Old), string(s.Path))
	}
	beside, err := u.setAside(string(s.Old), string(s.Path))
	if err == nil {
		u.notes = append(u.notes, fmt.Sprintf("%s has changed since, and stays: the old one is %s", s.Path, beside))
	}
	return err
}

// setAside gives a staged file a free name beside place, or at the top if that folder takes none.
func (u *undoer) setAside(old, place string) (string, error) {
	dir, base := path.Split(place)
	if !u.isFolder(path.Dir(place)) {
		dir = ""
	}
	stem := dir + base[:min(len(base), maxName-len(oldSuffix)-8)] + oldSuffix
	for n, name := 2, stem; ; n, name = n+1, stem+"-"+strconv.Itoa(n) {
		taken, err := u.look(name)
		if err != nil {
			return "", err
		}
		if taken == nil {
			return name, u.root.Rename(old, name)
		}
	}
}

// rescue sets aside the old files that no step names. A power cut can take the end of a journal.
func (u *undoer) rescue() error {
	children, err := readDir(u.root, u.dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		if !strings.HasPrefix(child.Name(), oldPrefix) {
			continue
		}
		name, err := u.setAside(u.dir+"/"+child.Name(), child.Name())
		if err != nil {
			return err
		}
		u.notes = append(u.notes, "an old file whose name is not known is now "+name)
	}
	return nil
}

// isAsPut goes by the size and time alone only for a file that cannot be read.
func (u *undoer) isAsPut(s step, now fs.FileInfo) bool {
	if now == nil || stampOf(now) != (stamp{s.Mode, s.Size, s.Time}) {
		return false
	}
	if now.Mode().Type() == fs.ModeSymlink {
		target, err := u.root.Readlink(string(s.Path))
		return err == nil && linkEntry(target).sum.String() == s.SHA256
	}
	file, err := openRegular(u.root, string(s.Path))
	if err != nil {
		return errors.Is(err, fs.ErrPermission)
	}
	defer file.Close()
	sum, err := copyAndDigest(io.Discard, file)
	return err == nil && sum.String() == s.SHA256
}

func (u *undoer) isStaged(name fileName) bool {
	_, err := u.root.Lstat(string(name))
	return name != "" && err == nil
}

// look returns nil if nothing has that name, or if the way to it is not all real folders.
func (u *undoer) look(name string) (fs.FileInfo, error) {
	if dir := path.Dir(name); dir != "." && dir != name {
		parent, err := u.look(dir)
		if parent == nil || !parent.IsDir() {
			return nil, err
		}
	}
	info, err := u.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}

func (u *undoer) isFolder(name string) bool {
	info, _ := u.look(name)
	return info != nil && info.IsDir()
}
