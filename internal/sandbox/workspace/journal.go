package workspace

import (
	"errors"
	"io/fs"
	"path"
)

// journal changes the destination in steps that it, or a later process, can take back.
type journal struct {
	*staging
	steps []step
	modes map[string]fs.FileMode // that folders get at the end, when nothing more goes into them
	// gitDirOf returns the git folder that a name is in, or "".
	gitDirOf func(name string) string
}

// take notes s, and then has act carry it out, wholly or not at all.
func (j *journal) take(s step, act func() error) error {
	if s.Path != "" {
		s.GitDir = fileName(j.gitDirOf(string(s.Path)))
	}
	j.file.add(&s)
	if err := act(); err != nil {
		j.file.drop(s)
		return err
	}
	j.steps = append(j.steps, s)
	return nil
}

// mark notes a step that changes nothing.
func (j *journal) mark(s step) { j.file.add(&s) }

func (j *journal) rollBack() error {
	_, err := undo(j.staging, j.steps, nil)
	return err
}

// takeInParent is take for a step that adds or removes its path, also in a read-only folder.
func (j *journal) takeInParent(s step, act func() error) error {
	err := j.take(s, act)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	dir := path.Dir(string(s.Path))
	info, statErr := j.root.Lstat(dir)
	if statErr != nil || j.chmod(dir, info.Mode().Perm()|0o700) != nil {
		return err
	}
	if _, set := j.modes[dir]; !set {
		j.modes[dir] = info.Mode().Perm()
	}
	return j.take(s, act)
}

// chmod keeps a folder's setgid and sticky bits.
func (j *journal) chmod(dir string, perm fs.FileMode) error {
	info, err := j.root.Lstat(dir)
	if err != nil || info.Mode().Perm() == perm {
		return err
	}
	s := step{Action: stepChmod, Path: fileName(dir), OldMode: info.Mode(), Mode: info.Mode()&^fs.ModePerm | perm}
	return tolerateNoModes(j.take(s, func() error { return j.root.Chmod(dir, s.Mode) }))
}

func (j *journal) mkdir(name string, mode fs.FileMode) error {
	s := step{Action: stepMkdir, Path: fileName(name)}
	if err := j.takeInParent(s, func() error { return j.root.Mkdir(name, mode|0o700) }); err != nil {
		return err
	}
	j.own(name)
	j.modes[name] = mode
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
	s := step{Action: stepRmdir, Path: fileName(name), OldMode: info.Mode()}
	if err := j.takeInParent(s, func() error { return j.root.Remove(name) }); err != nil {
		return err
	}
	delete(j.modes, name)
	return nil
}

// rename gives a file or link a name in the same folder that is free.
func (j *journal) rename(from, to string) error {
	s := step{Action: stepRename, From: fileName(from), Path: fileName(to)}
	return j.takeInParent(s, func() error { return j.root.Rename(from, to) })
}

// discard moves a file or link to the staging folder.
func (j *journal) discard(name string) error {
	old := j.newOldName()
	s := step{Action: stepRemove, Path: fileName(name), Old: fileName(old)}
	return j.takeInParent(s, func() error { return j.root.Rename(name, old) })
}

func (j *journal) putStep(staged, name string, e *entry) (step, error) {
	info, err := j.root.Lstat(staged)
	if err != nil {
		return step{}, err
	}
	return step{
		Action: stepPut, From: fileName(staged), Path: fileName(name),
		Mode: info.Mode(), Size: info.Size(), Time: info.ModTime().UnixNano(), SHA256: e.sum.String(),
	}, nil
}

// put gives the staged file or link e a name that is free.
func (j *journal) put(staged, name string, e *entry) error {
	s, err := j.putStep(staged, name, e)
	if err != nil {
		return err
	}
	return j.takeInParent(s, func() error { return j.root.Rename(staged, name) })
}

var errNoLink = errors.New("no hard link can be made")

// replace is put for a name that is taken. Where there are hard links, the
// name holds one file or the other at every moment.
func (j *journal) replace(staged, name string, e *entry) error {
	s, err := j.putStep(staged, name, e)
	if err != nil {
		return err
	}
	old := j.newOldName()
	s.Old = fileName(old)
	err = j.takeInParent(s, func() error {
		if j.root.Link(name, old) != nil {
			return errNoLink
		}
		err := j.root.Rename(staged, name)
		if err != nil {
			_ = j.root.Remove(old) // At worst it goes with the staging folder.
		}
		return err
	})
	if !errors.Is(err, errNoLink) {
		return err
	}
	if err := j.discard(name); err != nil {
		return err
	}
	return j.put(staged, name, e)
}
