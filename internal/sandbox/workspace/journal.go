package workspace

import (
	"errors"
	"io/fs"
	"path"
	"slices"
)

// journal changes the destination in steps that it can take back.
type journal struct {
	*staging
	undo  []func() error
	modes map[string]fs.FileMode // that folders get at the end, when nothing more goes into them
}

func (j *journal) rollBack() error {
	var err error
	for _, step := range slices.Backward(j.undo) {
		err = errors.Join(err, cause(step()))
	}
	return err
}

// inParent runs a step that adds or removes name, also in a read-only folder.
func (j *journal) inParent(name string, step func() error) error {
	err := step()
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	dir := path.Dir(name)
	info, statErr := j.root.Lstat(dir)
	if statErr != nil || j.chmod(dir, info.Mode().Perm()|0o700) != nil {
		return err
	}
	if _, set := j.modes[dir]; !set {
		j.modes[dir] = info.Mode().Perm()
	}
	return step()
}

// chmod keeps a folder's setgid and sticky bits.
func (j *journal) chmod(dir string, perm fs.FileMode) error {
	info, err := j.root.Lstat(dir)
	if err != nil || info.Mode().Perm() == perm {
		return err
	}
	if err := j.root.Chmod(dir, info.Mode()&^fs.ModePerm|perm); err != nil {
		return tolerateNoModes(err)
	}
	j.undo = append(j.undo, func() error { return j.root.Chmod(dir, info.Mode()) })
	return nil
}

func (j *journal) mkdir(name string, mode fs.FileMode) error {
	if err := j.inParent(name, func() error { return j.root.Mkdir(name, mode|0o700) }); err != nil {
		return err
	}
	j.own(name)
	j.modes[name] = mode
	j.undo = append(j.undo, func() error { return j.root.Remove(name) })
	return nil
}

// rmdir removes a folder if it is empty.
func (j *journal) rmdir(name string) error {
	info, err := j.root.Lstat(name)
	if err != nil {
		return err
	}
	if children, err := readDir(j.root, name); err != nil || len(children) > 0 {
		return err
	}
	if err := j.inParent(name, func() error { return j.root.Remove(name) }); err != nil {
		return err
	}
	delete(j.modes, name)
	j.undo = append(j.undo, func() error {
		defer j.own(name)
		return errors.Join(j.root.Mkdir(name, 0o700), j.root.Chmod(name, info.Mode()))
	})
	return nil
}

// move renames a file or link to a name that is free.
func (j *journal) move(from, to string) error {
	inTree := to
	if path.Dir(to) == j.dir {
		inTree = from
	}
	if err := j.inParent(inTree, func() error { return j.root.Rename(from, to) }); err != nil {
		return err
	}
	j.undo = append(j.undo, func() error { return j.root.Rename(to, from) })
	return nil
}

// replace puts a staged file in the place of another. Where there are hard
// links, the name holds one or the other at every moment.
func (j *journal) replace(staged, name string) error {
	old := j.newName()
	if j.root.Link(name, old) != nil {
		if err := j.move(name, old); err != nil {
			return err
		}
		return j.move(staged, name)
	}
	if err := j.inParent(name, func() error { return j.root.Rename(staged, name) }); err != nil {
		return err
	}
	j.undo = append(j.undo, func() error { return j.root.Rename(old, name) })
	return nil
}
