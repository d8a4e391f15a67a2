package workspace

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// surveyor fills a guard with every place from which git on this host would
// take a hook or a setting, now or once the result is in.
type surveyor struct {
	*guard
	userHooks []string        // hook paths of the user's own config that are relative to each repository
	seen      map[string]bool // against loops of links
}

// marks are the names in a folder by which git knows it for one of its own.
type marks uint8

const (
	hasHead marks = 1 << iota
	hasObjects
	hasRefs
	hasCommonDir
	hasSettings
)

var markNames = map[string]marks{
	"head": hasHead, "objects": hasObjects, "refs": hasRefs, "commondir": hasCommonDir | hasSettings,
	"config": hasSettings, "config.worktree": hasSettings, "hooks": hasSettings,
}

func (m marks) isGitDir() bool {
	return m&hasHead != 0 && (m&hasCommonDir != 0 || m&hasObjects != 0 && m&hasRefs != 0)
}

// surveyAbove covers the user's own config and the repositories around dir.
func surveyAbove(dir string) *surveyor {
	s := &surveyor{seen: map[string]bool{}, guard: &guard{
		dir: dir, sealed: map[string]string{}, pinned: map[string]string{}, gitDirs: map[string]bool{}, kept: map[string]bool{},
	}}
	for _, file := range userGitConfigs() {
		s.userHooks = append(s.userHooks, s.config(file, 0)...)
	}
	for ; ; dir = path.Dir(dir) {
		var found marks
		for _, name := range []string{"HEAD", "objects", "refs", "commondir"} {
			if exists(path.Join(dir, name)) {
				found |= markNames[fold(name)]
			}
		}
		if found.isGitDir() || fold(path.Base(dir)) == ".git" {
			s.repository(dir, dir)
		}
		if exists(path.Join(dir, ".git")) {
			s.dotGit(path.Join(dir, ".git"))
		}
		if dir == "/" {
			return s
		}
	}
}

func survey(o *Out, r *result) *guard {
	s := surveyAbove(o.dir)
	if s.closed() {
		s.sealed[s.key(".")] = reasonGit
	}
	for _, name := range o.protected {
		s.seal(name, reasonProtected)
	}
	if !o.inPlace && strings.HasPrefix(o.base.dir, o.dir) {
		s.seal(o.base.dir, reasonWorkspace)
	}
	onHost := map[string]marks{}
	s.walk(o.dir, onHost, func(dir string) bool { return o.base.role.covers(strings.TrimPrefix(dir[len(o.dir):], "/"), true) })

	inResult, spelling := map[string]marks{}, map[string]string{}
	for name, e := range r.entries {
		base := fold(path.Base(name))
		if mark := markNames[base]; mark != 0 && e.kind != kindOther {
			key := s.key(path.Dir(name))
			inResult[key] |= mark
			spelling[key] = path.Join(o.dir, path.Dir(name))
		}
		if base == ".git" && e.kind == kindDir && !s.gitDirs[s.key(name)] {
			s.newRepository(path.Join(o.dir, name), path.Join(o.dir, path.Dir(name)), false)
		}
	}
	for key, found := range inResult {
		s.kept[key] = found&hasHead != 0
		if !s.gitDirs[key] && (found | onHost[key]).isGitDir() {
			s.newRepository(spelling[key], spelling[key], onHost[key]&hasSettings != 0)
		}
	}
	return s.guard
}

// walk finds the host's repositories, excluded ones too: their settings may
// point at files that are not. It enters only the folders that are wanted.
func (s *surveyor) walk(dir string, onHost map[string]marks, isWanted func(dir string) bool) {
	children, err := os.ReadDir(dir)
	if err != nil {
		s.sealed[foldPath(dir)] = reasonUnlisted
	}
	var found marks
	for _, child := range children {
		name := fold(child.Name())
		found |= markNames[name]
		if name == ".git" {
			s.dotGit(path.Join(dir, child.Name()))
		}
		if child.IsDir() && !isStaging(name) && isWanted(path.Join(dir, child.Name())) {
			s.walk(path.Join(dir, child.Name()), onHost, isWanted)
		}
	}
	if found != 0 {
		onHost[foldPath(dir)] |= found
	}
	if found.isGitDir() {
		s.repository(dir, dir)
	}
}

// newRepository admits a git folder that the result makes. It can bring no
// settings, but an earlier result may have left some as ordinary files.
func (s *surveyor) newRepository(gitDir, workTree string, hasSettings bool) {
	hasHooks := slices.ContainsFunc(s.userHooks, func(hooks string) bool { return exists(from(workTree, hooks)) })
	if hasSettings || hasHooks {
		for _, name := range []string{"head", "objects", "refs", "commondir"} {
			s.sealed[path.Join(foldPath(gitDir), name)] = reasonNewRepo
		}
		if gitDir == workTree {
			return
		}
	}
	s.gitDirs[foldPath(gitDir)] = true
	for _, hooks := range s.userHooks {
		s.sealHooks(from(workTree, hooks))
	}
}

// dotGit follows a .git folder, link or file.
func (s *surveyor) dotGit(name string) {
	workTree := path.Dir(name)
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		s.seal(name, reasonGit)
		target, ok := strings.CutPrefix(readSetting(name), "gitdir:")
		if !ok {
			return
		}
		name = from(workTree, strings.TrimSpace(target))
	}
	s.repository(name, workTree)
}

func (s *surveyor) repository(gitDir, workTree string) {
	gitDir = s.resolve(gitDir, reasonGit)
	dirs := []string{gitDir}
	if common := strings.TrimSpace(readSetting(path.Join(gitDir, "commondir"))); common != "" {
		dirs = append(dirs, s.resolve(from(gitDir, common), reasonGit))
	}
	hooks := slices.Clone(s.userHooks)
	for _, dir := range dirs {
		s.gitDirs[foldPath(dir)] = true
		s.sealHooks(path.Join(dir, "hooks"))
		s.seal(path.Join(dir, "commondir"), reasonGit)
		hooks = slices.Concat(hooks, s.config(path.Join(dir, "config"), 0), s.config(path.Join(dir, "config.worktree"), 0))
	}
	// Hooks run in the work tree, and during a push in the git folder.
	bases := []string{workTree, gitDir}
	for _, setting := range parseGitConfig(readSetting(path.Join(gitDir, "config"))) {
		if setting.key == "core.worktree" {
			bases = append(bases, from(gitDir, setting.value))
		}
	}
	for _, base := range bases {
		for _, hook := range hooks {
			s.sealHooks(from(base, hook))
		}
	}
}

// config seals a config file and what it names, under any condition. It returns
// the hook paths that depend on the repository.
func (s *surveyor) config(file string, depth int) (relative []string) {
	const gitIncludeDepth = 10
	s.seal(file, reasonGit)
	for _, setting := range withOptionalPaths(parseGitConfig(readSetting(file))) {
		value := expandHome(setting.value)
		switch setting.key {
		case "include.path", "includeif.path":
			dir, _ := path.Split(file)
			if depth < gitIncludeDepth && value != "" {
				relative = append(relative, s.config(from(dir, value), depth+1)...)
			}
		case "core.hookspath", "core.fsmonitor", "init.templatedir":
			if path.IsAbs(value) {
				s.sealHooks(value)
			} else if value != "" && (setting.key == "core.hookspath" || strings.Contains(value, "/")) {
				relative = append(relative, value)
			}
		}
	}
	return relative
}

// sealHooks seals a folder of hooks, and whatever links in it lead to.
func (s *surveyor) sealHooks(dir string) {
	dir = s.seal(dir, reasonGit)
	if path.Base(dir) == "_" { // Husky's stubs run the scripts in the folder above
		dir = s.seal(path.Dir(dir), reasonGit)
	}
	if s.seen[dir] {
		return
	}
	s.seen[dir] = true
	children, _ := os.ReadDir(dir)
	for _, child := range children {
		if child.Type() == fs.ModeSymlink {
			s.seal(path.Join(dir, child.Name()), reasonGit)
		} else if child.IsDir() && (strings.HasSuffix(child.Name(), ".d") || child.Name() == "hooks") {
			s.sealHooks(path.Join(dir, child.Name()))
		}
	}
}

func (s *surveyor) seal(name, reason string) string {
	name = s.resolve(name, reason)
	s.sealed[foldPath(name)] = reason
	return name
}

// resolve follows a path as the kernel would, also through parts that do not
// exist yet. It seals each link on the way and pins each folder, so that the
// path cannot be made to lead elsewhere.
func (s *surveyor) resolve(name, reason string) string {
	const kernelLinkLimit = 40
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == kernelLinkLimit {
			at, s.pinned[foldPath(next)] = next, reason
			continue
		}
		links++
		s.sealed[foldPath(next)] = reason
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			at = "/"
		}
	}
	return at
}

// from joins without cleaning: ".." after a link is not the folder before it.
func from(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
