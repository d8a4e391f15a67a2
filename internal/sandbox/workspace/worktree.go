package workspace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// A worktree is a checkout whose .git is a file that names a git folder outside the workspace,
// as `git worktree add` and `git submodule` make them. The guest gets a whole repository in that file's place.
type worktree struct {
	name   string // of the .git file, in the workspace
	git    hostGit
	common string // the git folder that holds the objects, which other worktrees share
	format string // of object names
	start  refs
}

// The refs that a guest is given. The stash and the rest may belong to other worktrees.
var sharedRefs = []string{"refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/"}

func isShared(ref string) bool {
	return slices.ContainsFunc(sharedRefs, func(prefix string) bool { return strings.HasPrefix(ref, prefix) })
}

// addWorktrees covers the workspace itself, and then its submodules.
func (s *Snapshot) addWorktrees(opts Options) error {
	top := s.gitDirNamedBy(".git")
	if top == "" {
		return nil
	}
	for _, name := range slices.Clone(s.order) {
		gitDir := s.gitDirNamedBy(name)
		if gitDir == "" || !isWithin(gitDir, top) {
			continue
		}
		w, err := openWorktree(name, path.Join(s.dir, name), gitDir)
		if err != nil {
			s.Notes = append(s.Notes, fmt.Sprintf("git will not work in the guest: %s names %s, but %v", name, gitDir, err))
			continue
		}
		if err := s.addRepository(w, opts); err != nil {
			return err
		}
		s.worktrees = append(s.worktrees, w)
	}
	return nil
}

// gitDirNamedBy returns "" unless name is a .git file that leads out of the workspace.
func (s *Snapshot) gitDirNamedBy(name string) string {
	if e := s.entries[name]; path.Base(name) != ".git" || e == nil || e.kind != kindFile || s.exclude.match(name, true) {
		return ""
	}
	file := path.Join(s.dir, name)
	target, ok := strings.CutPrefix(readSetting(file), "gitdir:")
	gitDir := resolve(from(path.Dir(file), strings.TrimSpace(target)))
	if !ok || isWithin(gitDir, s.dir) {
		return ""
	}
	return gitDir
}

func openWorktree(name, file, gitDir string) (*worktree, error) {
	// Else a folder from a stranger could have any repository of this host copied in.
	common := resolve(from(gitDir, strings.TrimSpace(readSetting(path.Join(gitDir, "commondir")))))
	if !pointsBack(gitDir, file) || common != gitDir && path.Dir(gitDir) != path.Join(common, "worktrees") {
		return nil, errors.New("that does not name this folder as its worktree: try `git worktree repair`")
	}
	git, err := newHostGit(gitDir)
	if err != nil {
		return nil, err
	}
	w := &worktree{name: name, git: git, common: common}
	if exists(path.Join(w.common, "reftable")) {
		return nil, errors.New("its refs are in a reftable: use a clone")
	}
	if strings.TrimSpace(readSetting(path.Join(w.common, "objects/info/alternates"))) != "" {
		return nil, errors.New("it borrows objects from another repository: run `git repack -a -d`, and then remove its objects/info/alternates")
	}
	w.format, err = git.run("rev-parse", "--show-object-format")
	if err != nil {
		return nil, err
	}
	w.start, err = git.readRefs()
	maps.DeleteFunc(w.start.objects, func(ref, _ string) bool { return !isShared(ref) })
	return w, err
}

func pointsBack(gitDir, file string) bool {
	if back := strings.TrimSpace(readSetting(path.Join(gitDir, "gitdir"))); back != "" {
		return resolve(from(gitDir, back)) == file
	}
	settings := parseGitConfig(readSetting(path.Join(gitDir, "config")) + "\n" + readSetting(path.Join(gitDir, "config.worktree")))
	return slices.ContainsFunc(settings, func(setting gitSetting) bool {
		return setting.key == "core.worktree" && resolve(from(gitDir, setting.value)) == path.Dir(file)
	})
}

// addRepository puts a git folder in the place of w's file.
func (s *Snapshot) addRepository(w *worktree, opts Options) error {
	s.entries[w.name] = &entry{kind: kindDir, mode: 0o755, modified: time.Now()}
	own := []string{"index", "info/sparse-checkout"}
	children, _ := os.ReadDir(w.git.dir) // Scan reports it.
	for _, child := range children {
		if strings.HasPrefix(child.Name(), "sharedindex.") {
			own = append(own, child.Name())
		}
	}
	// The refs were read first, so the objects cover them even while another worktree commits.
	if err := s.graft(w.name, w.git.dir, own, opts); err != nil {
		return err
	}
	if err := s.graft(w.name, w.common, []string{"objects", "shallow", "hooks", "info/exclude", "info/attributes"}, opts); err != nil {
		return err
	}
	made := w.madeFiles()
	for _, name := range slices.Sorted(maps.Keys(made)) {
		if err := s.addMade(path.Join(w.name, name), made[name]); err != nil {
			return err
		}
	}
	s.addFolder(path.Join(w.name, "refs"))
	s.addFolder(path.Join(w.name, "objects/info"))
	return nil
}

// graft adds some paths of the host's folder dir below at.
func (s *Snapshot) graft(at, dir string, paths []string, opts Options) error {
	passing := []string{"tmp_*", ".tmp-*", "*.lock", "/objects/info"}
	part, err := Scan(Options{Dir: dir, Exclude: passing, Secrets: opts.Secrets, Hide: opts.Hide, role: role{name: "the worktree's repository", only: paths}})
	if err != nil {
		return err
	}
	for _, name := range part.order {
		part.entries[name].source = path.Join(part.dir, name)
		s.put(path.Join(at, name), part.entries[name])
	}
	return nil
}

// madeFiles are those that a repository of its own needs, and that the host has in no such form.
func (w *worktree) madeFiles() map[string]string {
	var packed strings.Builder
	for _, ref := range slices.Sorted(maps.Keys(w.start.objects)) {
		fmt.Fprintln(&packed, w.start.objects[ref], ref)
	}
	settings := readSetting(path.Join(w.common, "config")) + "\n" + readSetting(path.Join(w.git.dir, "config.worktree"))
	made := map[string]string{
		"config":      settings + "\n[core]\n\tbare = false\n\tworktree = ..\n",
		"packed-refs": packed.String(),
		"HEAD":        w.start.head.commit + "\n",
	}
	if w.start.head.branch != "" {
		made["HEAD"] = "ref: " + w.start.head.branch + "\n"
	}
	for ref, target := range w.start.aliases {
		if isShared(ref) {
			made[ref] = "ref: " + target + "\n"
		}
	}
	return made
}

func (s *Snapshot) addMade(name, content string) error {
	if credential, found := s.secrets.find([]byte(content)); found {
		return s.holdsSecret("the repository's file", name, credential)
	}
	s.addFolder(path.Dir(name))
	s.put(name, &entry{kind: kindFile, mode: 0o644, size: int64(len(content)), sum: sha256.Sum256([]byte(content)), modified: time.Now(), made: content})
	return nil
}

func (s *Snapshot) addFolder(name string) {
	if s.entries[name] == nil {
		s.addFolder(path.Dir(name))
		s.put(name, &entry{kind: kindDir, mode: 0o755, modified: time.Now()})
	}
}

func (s *Snapshot) put(name string, e *entry) {
	if s.entries[name] == nil {
		s.order = append(s.order, name)
	}
	s.entries[name] = e
}
