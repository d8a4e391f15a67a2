package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// What is added to a name when two versions of a file must both be kept.
const (
	guestSuffix = ".postern-guest"
	oldSuffix   = ".postern-old"
)

// merge brings a result into the destination. It looks at each of the host's
// files just before it acts on it.
type merge struct {
	journal
	out      *Out
	result   *result
	guard    *guard
	folders  map[string]string // a folder of the result -> the real folder that takes its content
	clashed  map[string]bool   // names whose guest version went beside the host's
	setAside []SetAside
	synced   map[string]*entry // what out.synced becomes if the merge succeeds
	inUse    map[string]bool   // places that hold a part of this result
}

func newMerge(o *Out, r *result) *merge {
	m := &merge{
		journal: journal{staging: r.stage, modes: map[string]fs.FileMode{}},
		out:     o, result: r, guard: survey(o, r),
		folders: map[string]string{".": "."}, clashed: map[string]bool{},
		synced: maps.Clone(o.synced), inUse: map[string]bool{},
	}
	m.gitDirOf = func(name string) string {
		dir, _ := m.guard.gitDirOf(name)
		return dir
	}
	return m
}

func (m *merge) run() error {
	m.mark(step{Action: stepBegin, Time: time.Now().UnixNano()})
	inTheWay, gone := m.deletions()
	if err := each(inTheWay, "replace", m.delete); err != nil {
		return err
	}
	if err := each(slices.Sorted(maps.Keys(m.result.entries)), "write", m.write); err != nil {
		return err
	}
	if err := each(gone, "delete", m.delete); err != nil {
		return err
	}
	folders := slices.Sorted(maps.Keys(m.modes))
	slices.Reverse(folders)
	return each(folders, "set the mode of", func(dir string) error { return m.chmod(dir, m.modes[dir]) })
}

func each(names []string, verb string, step func(string) error) error {
	for _, name := range names {
		if err := step(name); err != nil {
			return fmt.Errorf("cannot %s %q: %w", verb, name, cause(err))
		}
	}
	return nil
}

// deletions lists, content before its folder, what must make way for a file or
// folder of the same name, and what else the task deleted.
func (m *merge) deletions() (inTheWay, gone []string) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(m.out.synced))) {
		now, nearest := m.result.entries[name], name
		for m.result.entries[nearest] == nil && nearest != "." {
			nearest = path.Dir(nearest)
		}
		switch wasDir := m.out.synced[name].kind == kindDir; {
		case m.result.refused(name) || now != nil && wasDir == (now.kind == kindDir):
		case now != nil || nearest != "." && m.result.entries[nearest].kind != kindDir:
			// Nothing makes way for what will not be written.
			if _, refused := m.guard.check(nearest, m.result.entries[nearest].kind); !refused {
				inTheWay = append(inTheWay, name)
			}
		default:
			gone = append(gone, name)
		}
	}
	return inTheWay, gone
}

func (m *merge) delete(name string) error {
	if m.inUse[name] {
		return nil
	}
	before := m.out.synced[name]
	host, err := m.look(name)
	if host == nil || err != nil {
		delete(m.synced, name)
		return err
	}
	if refusal, refused := m.guard.checkDelete(name, before.kind, m.clashed); refused {
		if refusal.Reason != "" {
			m.result.skip(refusal.Path, refusal.Reason)
		}
		return nil
	}
	switch {
	case host.kind == kindDir && before.kind == kindDir:
		delete(m.synced, name)
		return m.rmdir(name)
	case m.holds(name, host, before):
		delete(m.synced, name)
		return m.discard(name)
	}
	m.result.skip(name, "the task deleted it, but it changed on the host meanwhile")
	return nil
}

func (m *merge) write(name string) error {
	e, before := m.result.entries[name], m.out.synced[name]
	if e.kind == kindOther || m.inPlace && e.same(before) {
		return nil
	}
	if refusal, refused := m.guard.check(name, e.kind); refused {
		if host, err := m.look(name); err != nil || !m.holds(name, host, e) {
			m.result.skip(refusal.Path, refusal.Reason)
		}
		return nil
	}
	if e.kind == kindDir {
		dir, err := m.folder(name)
		if err == nil && before != nil && before.kind == kindDir && !m.guard.isModeSensitive(name) {
			if m.hadMode(dir, before.mode) {
				m.modes[dir] = e.mode
				m.settle(dir, e)
			}
		}
		return err
	}
	dir, err := m.folder(path.Dir(name))
	if err != nil {
		return err
	}
	return m.writeFile(name, path.Join(dir, path.Base(name)))
}

// hadMode reports whether the host's folder had mode, before this merge made it writable.
func (m *merge) hadMode(dir string, mode fs.FileMode) bool {
	if original, changed := m.modes[dir]; changed {
		return original == mode
	}
	host, _ := m.look(dir)
	return host != nil && host.kind == kindDir && host.mode == mode
}

// writeFile puts the result's file or link name at place, or beside it.
func (m *merge) writeFile(name, place string) error {
	e, before := m.result.entries[name], m.out.synced[place]
	host, err := m.describe(place)
	if err != nil {
		return err
	}
	if m.holds(place, host, e) {
		// What a separate destination had by itself is not the task's to delete later.
		if m.inPlace || before != nil {
			m.settle(place, e)
		}
		return nil
	}
	if host != nil && m.guard.isGitObject(name) {
		if host.size != e.size {
			m.result.skip(name, "a git object never changes")
		}
		return nil
	}
	if e.kind == kindFile && m.guard.isModeSensitive(name) {
		e = &entry{kind: kindFile, mode: e.mode &^ 0o002, size: e.size, sum: e.sum, modified: e.modified, staged: e.staged}
	}
	staged, err := m.finish(e)
	if err != nil {
		return err
	}
	deletedMeanwhile := m.inPlace && place == name && before != nil && before.kind != kindDir
	switch {
	case host == nil && !deletedMeanwhile:
		err = m.put(staged, place, e)
	case m.holds(place, host, before) && host.kind != kindDir, m.untouched(place) && m.holds(place, host, m.result.base.entries[name]):
		err = m.replace(staged, place, e)
	case m.untouched(place) && place == m.result.base.single:
		err = m.replace(staged, place, e) // The user named this very file.
	case m.untouched(place):
		err = m.displace(name, staged, place, e)
	default:
		return m.writeBeside(name, staged, place, e)
	}
	m.settle(place, e)
	return err
}

// writeBeside leaves place to the host.
func (m *merge) writeBeside(name, staged, place string, e *entry) error {
	beside, err := m.clash(name, place)
	if err != nil {
		return err
	}
	earlier, err := m.describe(beside)
	if err != nil {
		return err
	}
	m.settle(beside, e)
	if earlier != nil {
		return m.replace(staged, beside, e)
	}
	return m.put(staged, beside, e)
}

// settle notes that place has the guest's e.
func (m *merge) settle(place string, e *entry) {
	m.synced[place] = e
	m.inUse[place] = true
}

// displace replaces a file of a separate destination that exists nowhere else.
func (m *merge) displace(name, staged, place string, e *entry) error {
	old, err := m.freeName(place, oldSuffix, nil)
	if err == nil {
		err = m.rename(place, old)
	}
	if err != nil {
		return err
	}
	m.setAside = append(m.setAside, SetAside{Path: name, As: old})
	return m.put(staged, place, e)
}

// clash reports that the host keeps place, and names one for the guest's version.
func (m *merge) clash(name, place string) (string, error) {
	beside, err := m.freeName(place, guestSuffix, m.result.entries[name])
	why := "it changed on the host meanwhile"
	if host, _ := m.describe(place); host != nil && (host.kind == kindDir) != (m.result.entries[name].kind == kindDir) {
		why = "the host has something else of that name"
	}
	m.clashed[name] = true
	m.result.skip(name, fmt.Sprintf("%s; the guest's version is %q", why, beside))
	return beside, err
}

// folder returns a real folder, never a link, for the content of the result's
// folder name, and makes it if need be.
func (m *merge) folder(name string) (string, error) {
	if dir, known := m.folders[name]; known {
		return dir, nil
	}
	parent, err := m.folder(path.Dir(name))
	if err != nil {
		return "", err
	}
	dir := path.Join(parent, path.Base(name))
	host, err := m.describe(dir)
	if err == nil && host != nil && host.kind != kindDir {
		dir, err = m.clash(name, dir)
		host, _ = m.describe(dir) // An earlier merge may have made it.
	}
	if err == nil && host == nil {
		mode := m.result.entries[name].mode
		if m.guard.isModeSensitive(name) {
			mode &^= 0o002
		}
		err = m.mkdir(dir, mode)
		m.settle(dir, m.result.entries[name])
	}
	m.inUse[dir] = true
	m.folders[name] = dir
	return dir, err
}

// freeName names a place beside place. It may be that of an earlier version of successor.
func (m *merge) freeName(place, suffix string, successor *entry) (string, error) {
	dir, base := path.Split(place)
	stem := dir + base[:min(len(base), maxName-len(suffix)-8)] + suffix
	for n, name := 2, stem; ; n, name = n+1, stem+"-"+strconv.Itoa(n) {
		host, err := m.describe(name)
		if err != nil || m.result.entries[name] == nil && (host == nil || m.isEarlierVersion(name, host, successor)) {
			return name, err
		}
	}
}

// isEarlierVersion reports whether an earlier merge put host at place, and successor can follow it there.
func (m *merge) isEarlierVersion(place string, host, successor *entry) bool {
	earlier := m.out.synced[place]
	if earlier == nil || successor == nil || m.inUse[place] || m.result.base.entries[place] != nil {
		return false
	}
	if successor.kind == kindDir {
		return earlier.kind == kindDir && host.kind == kindDir
	}
	return earlier.kind != kindDir && m.holds(place, host, earlier)
}

// describe returns what the host has at a place in a real folder, or nil.
func (m *merge) describe(place string) (*entry, error) {
	info, err := m.root.Lstat(place)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return describe(m.root, place, info)
}

// look is describe for any name. os.Root follows links that stay inside it, and
// look does not.
func (m *merge) look(name string) (*entry, error) {
	if dir := path.Dir(name); m.folders[dir] != dir {
		if parent, err := m.look(dir); parent == nil || parent.kind != kindDir {
			return nil, err
		}
	}
	return m.describe(name)
}

// holds reports whether host, found at place, has the content and mode of want.
func (m *merge) holds(place string, host, want *entry) bool {
	if host == nil || want == nil || host.size != want.size {
		return false
	}
	if host.kind == kindFile && host.mode == want.mode && host.sum == (digest{}) {
		file, err := openRegular(m.root, place)
		if err != nil {
			return false
		}
		defer file.Close()
		host.sum, err = copyAndDigest(io.Discard, file)
		if err != nil {
			return false
		}
	}
	return host.same(want)
}

// untouched reports whether a separate destination has had place since PrepareOut.
func (m *merge) untouched(place string) bool {
	before, known := m.out.stamps[place]
	if !known {
		return false
	}
	info, err := m.root.Lstat(place)
	return err == nil && stampOf(info) == before
}
