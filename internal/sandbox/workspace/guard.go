package workspace

import (
	"path"
	"slices"
	"strings"
)

const (
	reasonGit       = "git would run it, or take settings from it"
	reasonGitState  = "only commits, refs, logs and the index come back into a git folder"
	reasonGitKept   = "the task deleted this git folder, and Postern keeps its history"
	reasonGitRefs   = "the host's packed-refs changed meanwhile, so no ref was deleted"
	reasonNewRepo   = "it would make a git repository of a folder that holds hooks or settings"
	reasonWorkspace = "it is the workspace, which only --out of the same folder changes"
	reasonProtected = "Postern's own settings or records are there"
	reasonUnlisted  = "the folder cannot be read on the host"
)

// guard knows which paths a result must not touch. Its keys are absolute
// paths, folded.
type guard struct {
	dir     string            // the destination, not folded
	sealed  map[string]string // nothing at or below these changes; the value says why
	pinned  map[string]string // these lead to a sealed path, so must be real folders
	gitDirs map[string]bool   // in these, only git's data changes
	kept    map[string]bool   // git folders that the result still has
}

func (g *guard) key(name string) string { return foldPath(path.Join(g.dir, name)) }

// closed reports whether the destination itself is no place for a result.
func (g *guard) closed() bool {
	for dir := g.key("."); ; dir = path.Dir(dir) {
		if g.sealed[dir] != "" || g.gitDirs[dir] && dir != g.key(".") {
			return true
		}
		if dir == "/" {
			return false
		}
	}
}

// check says whether name may not become something of kind k, and why. The
// refusal names the topmost path that it holds for.
func (g *guard) check(name string, k kind) (refusal Skipped, refused bool) {
	parts, folded := strings.Split(name, "/"), strings.Split(foldPath(name), "/")
	key := g.key(".")
	if reason := g.sealed[key]; reason != "" {
		return Skipped{".", reason}, true
	}
	for i, part := range folded {
		if g.gitDirs[key] {
			if depth, reason := g.checkInGitDir(key, folded[i:], k); reason != "" {
				return Skipped{path.Join(parts[:i+depth]...), reason}, true
			}
		}
		key = path.Join(key, part)
		reason := g.sealed[key]
		if isLeaf := i == len(parts)-1 && k != kindDir; isLeaf && part == ".git" {
			reason = reasonGit
		} else if isLeaf && reason == "" {
			reason = g.pinned[key]
		}
		if reason != "" {
			return Skipped{path.Join(parts[:i+1]...), reason}, true
		}
	}
	return Skipped{}, false
}

// Git's data. All else in a git folder is refused, so also what a later git may
// add, and the to-do list of a rebase, which can hold commands.
var (
	gitDataFolders = []string{"objects", "refs", "logs", "reftable", "rr-cache"}
	gitDataFiles   = []string{
		"head", "index", "packed-refs", "shallow", "description", "auto_merge",
		"commit_editmsg", "tag_editmsg", "merge_msg", "merge_mode", "merge_rr", "squash_msg",
		"info/exclude", "info/refs", "info/sparse-checkout",
	}
	gitSettings = []string{"config", "config.worktree", "commondir", "hooks"}
)

// checkInGitDir judges the path inside, and says at which depth it goes wrong.
func (g *guard) checkInGitDir(gitDir string, inside []string, k kind) (depth int, reason string) {
	top, whole := inside[0], path.Join(inside...)
	switch {
	case slices.Contains(gitSettings, top):
		return 1, reasonGit
	case k == kindLink:
		return len(inside), reasonGitState
	case strings.HasPrefix(whole, "objects/info/") && strings.HasSuffix(inside[2], "alternates"):
		return 3, reasonGit
	case slices.Contains(gitDataFolders, top) && (k == kindDir || len(inside) > 1), strings.HasPrefix(whole+"/", "lfs/objects/"):
		return 0, ""
	case top == "modules" || top == "worktrees":
		// These hold git folders, which are judged in their turn.
		for dir := path.Dir(whole); dir != "." && k != kindDir; dir = path.Dir(dir) {
			if g.gitDirs[path.Join(gitDir, dir)] {
				return 0, ""
			}
		}
		if k == kindDir {
			return 0, ""
		}
		return len(inside), reasonGitState
	case k == kindDir && (whole == "info" || whole == "lfs" || whole == "branches"):
		return 0, ""
	case k == kindFile && slices.Contains(gitDataFiles, whole):
		return 0, ""
	case k == kindFile && len(inside) == 1 && (strings.HasSuffix(top, "_head") || strings.HasPrefix(top, "sharedindex.")):
		return 0, ""
	case top == "info" || top == "lfs":
		return min(2, len(inside)), reasonGitState
	}
	return 1, reasonGitState
}

// checkDelete is check for removing name. A refusal with no reason is not worth
// reporting.
func (g *guard) checkDelete(name string, k kind, clashed map[string]bool) (refusal Skipped, refused bool) {
	if dir, inside := g.gitDirOf(name); dir != "" {
		switch {
		case !g.kept[g.key(dir)]:
			return Skipped{dir, reasonGitKept}, true
		case strings.HasPrefix(inside+"/", "objects/") || inside == "refs":
			// The host may have commits that need what the guest's gc dropped.
			return Skipped{}, true
		case strings.HasPrefix(inside, "refs/") && clashed[path.Join(dir, "packed-refs")]:
			return Skipped{path.Join(dir, "refs"), reasonGitRefs}, true
		}
	}
	return g.check(name, k)
}

// gitDirOf returns the nearest git folder at or above name, and the folded rest.
func (g *guard) gitDirOf(name string) (dir, inside string) {
	whole := g.key(name)
	for dir, key := name, whole; ; dir, key = path.Dir(dir), path.Dir(key) {
		if g.gitDirs[key] {
			return dir, strings.TrimPrefix(whole[len(key):], "/")
		}
		if dir == "." {
			return "", ""
		}
	}
}

// isGitObject reports whether name is given by its content, so that a new
// version could only be damage.
func (g *guard) isGitObject(name string) bool {
	_, inside := g.gitDirOf(name)
	return strings.HasPrefix(inside, "objects/") && !strings.HasPrefix(inside, "objects/info/") && !strings.Contains(inside, "multi-pack-index")
}

// isModeSensitive reports whether a looser mode would let the host's other users
// reach git's hooks or data.
func (g *guard) isModeSensitive(name string) bool {
	dir, _ := g.gitDirOf(name)
	return dir != "" || g.pinned[g.key(name)] != ""
}
