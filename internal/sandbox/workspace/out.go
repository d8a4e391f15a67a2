package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Out is a folder that a result may be written to.
type Out struct {
	dir       string // absolute, with no links
	base      *Snapshot
	limit     int64
	inPlace   bool             // dir is the workspace
	stamps    map[string]stamp // what a separate destination held
	protected []string
	// synced is what the guest and dir last agreed on, by its place in dir: what went in
	// from there, and what each Apply has brought since. A merge starts from it.
	synced map[string]*entry
	// commits has one for each worktree, if dir is the workspace. Another folder gets a repository of its own.
	commits []*commits
	// lock makes merges into dir take turns.
	lock func() (unlock func(), err error)
}

// stamp tells, without reading it, whether a file has been touched.
type stamp struct {
	mode           fs.FileMode
	size, modified int64
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{info.Mode(), info.Size(), info.ModTime().UnixNano()}
}

// PrepareOut makes dir if need be, checks that it can be written, and remembers
// what it holds. base may be nil. limit bounds the bytes of new and changed
// files; 0 means DefaultLimit.
func PrepareOut(dir string, base *Snapshot, limit int64) (*Out, error) {
	o := &Out{base: cmp.Or(base, &Snapshot{}), limit: limit, stamps: map[string]stamp{}, synced: map[string]*entry{}}
	o.lock = func() (func(), error) { return lockFolder(o.dir), nil }
	if err := o.prepare(dir); err != nil {
		return nil, fmt.Errorf("cannot use %q for %s (%w): name another folder", dir, cmp.Or(o.base.role.flag, "--out"), cause(err))
	}
	if o.inPlace {
		o.synced = maps.Clone(o.base.entries)
		for _, w := range o.base.worktrees {
			o.commits = append(o.commits, newCommits(w))
			maps.DeleteFunc(o.synced, func(name string, _ *entry) bool { return w.mustArrive(name) })
		}
	}
	return o, nil
}

func (o *Out) prepare(name string) error {
	if err := os.MkdirAll(name, 0o777); err != nil {
		return err
	}
	dir, root, err := openFolder(name)
	if err != nil {
		return err
	}
	defer root.Close()
	here, hereErr := os.Stat(dir)
	workspace, workspaceErr := os.Stat(o.base.dir)
	o.dir, o.inPlace = dir, hereErr == nil && workspaceErr == nil && os.SameFile(here, workspace)
	if g := surveyAbove(dir); g.closed() {
		return errors.New("git takes hooks or settings from there")
	}
	stage, err := newStaging(root, o.inPlace)
	if err != nil {
		return err
	}
	if err := stage.remove(); err != nil || o.inPlace {
		return err
	}
	return o.remember(root, ".", new(treeSize))
}

func (o *Out) remember(root *os.Root, dir string, count *treeSize) error {
	children, _ := readDir(root, dir) // Apply writes nothing in a folder that it cannot list
	for _, child := range children {
		name := path.Join(dir, child.Name())
		if !o.base.role.covers(name, child.IsDir()) {
			continue
		}
		if err := count.add(name, ""); err != nil {
			return fmt.Errorf("it holds %w", err)
		}
		if !child.IsDir() {
			o.stamps[name] = stampOf(child)
		} else if err := o.remember(root, name, count); err != nil {
			return err
		}
	}
	return nil
}

// Protect names files or folders of the host, such as a policy or the audit
// folder, that Apply must leave alone even if they lie in the destination.
func (o *Out) Protect(paths ...string) {
	for _, name := range paths {
		if name, err := filepath.Abs(name); err == nil && name != o.dir {
			o.protected = append(o.protected, name)
		}
	}
}

// Apply reads a guest's tar stream to its end, and only then changes the
// folder. After an error the folder is as it was. It can be repeated, one call at a time.
func (o *Out) Apply(tar io.Reader) (Report, error) {
	return o.ApplyIf(tar, func([]Change) error { return nil })
}

// ApplyIf is Apply, if admit returns no error for the changes that have arrived.
func (o *Out) ApplyIf(tar io.Reader, admit func([]Change) error) (Report, error) {
	report, err := o.apply(tar, admit)
	if stuck := (stuckError{}); err != nil && !errors.As(err, &stuck) {
		err = fmt.Errorf("nothing was written to %s: %w", o.dir, err)
	}
	return report, err
}

func (o *Out) apply(tar io.Reader, admit func([]Change) error) (Report, error) {
	root, err := os.OpenRoot(o.dir)
	if err != nil {
		return Report{}, err
	}
	defer root.Close()
	r := newResult(o.base, o.limit)
	r.synced = o.synced
	r.stage, err = newStaging(root, o.inPlace)
	if err != nil {
		return Report{}, err
	}
	defer r.stage.file.close()
	if err := r.receive(tar); err != nil {
		return Report{}, errors.Join(err, r.stage.remove())
	}
	// The lock is taken only once all has arrived, so that a slow guest holds up no other run.
	unlock, err := o.lock()
	if err != nil {
		return Report{}, errors.Join(err, r.stage.remove())
	}
	defer unlock()
	report := Report{Changes: r.changes()}
	if err := admit(report.Changes); err != nil {
		return report, errors.Join(err, r.stage.remove())
	}
	// Another run may have been killed since this one began. If that cannot be put right, this one's work still counts.
	report.Notes, err = recoverAround(o.dir, true)
	if err != nil {
		report.Notes = append(report.Notes, err.Error())
	}
	report.SetAside, err = o.merge(r)
	if err != nil {
		return Report{Notes: report.Notes}, err
	}
	if err := r.stage.file.failure; err != nil {
		report.Notes = append(report.Notes, "the files were written with no journal: "+err.Error())
	}
	slices.SortStableFunc(r.skipped, func(a, b Skipped) int { return cmp.Compare(a.Path, b.Path) })
	report.Skipped = slices.Compact(r.skipped)
	return report, nil
}

// merge changes the folder, and removes the staging folder unless old files are stuck in it.
func (o *Out) merge(r *result) ([]SetAside, error) {
	gitDirs := make([]map[string]*entry, len(o.commits))
	for i, c := range o.commits {
		gitDirs[i] = c.take(r)
	}
	m := newMerge(o, r)
	if err := m.run(); err != nil {
		if undoErr := m.rollBack(); undoErr != nil {
			return nil, stuckError{fmt.Errorf("%w; not every old file could be put back (%w): the rest are in %s, and the next run tries again",
				err, undoErr, filepath.Join(o.dir, r.stage.dir))}
		}
		return nil, errors.Join(err, r.stage.remove())
	}
	m.mark(step{Action: stepDone, HasCommits: len(o.commits) > 0})
	o.synced = m.synced
	for i, c := range o.commits {
		if err := c.bringBack(r, gitDirs[i]); err != nil {
			r.skip(c.name, "the task's commits are not all there: "+err.Error())
		}
	}
	if err := r.stage.remove(); err != nil {
		r.skip(r.stage.dir, "this temporary folder could not be removed: "+cause(err).Error())
	}
	return m.setAside, nil
}

// stuckError is a failure that could not be taken back.
type stuckError struct{ error }

// readDir lists a folder by name. Unlike io/fs, it takes names that are not UTF-8.
func readDir(root *os.Root, dir string) ([]fs.FileInfo, error) {
	file, err := root.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	children, err := file.Readdir(-1)
	slices.SortFunc(children, func(a, b fs.FileInfo) int { return cmp.Compare(a.Name(), b.Name()) })
	return children, err
}
