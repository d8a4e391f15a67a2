package workspace

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxChangedRefs = 100
	maxBranchName  = 200
	// asidePrefix is where a commit is kept that may move no branch.
	asidePrefix = "refs/postern/"
	reflogNote  = "postern: brought back from a sandbox"
)

// commits brings a guest's commits back to a worktree. No file of the guest's git folder is written there.
type commits struct {
	*worktree
	// agreed is what the guest had at the start, or when it was last heard.
	agreed refs
	// own is where the branches stand that the task may move: the worktree's, and those that it made.
	own map[string]string
	// hostHead is where the host's HEAD is, unless the user has moved it.
	hostHead head
}

func newCommits(w *worktree) *commits {
	c := &commits{worktree: w, agreed: w.start, own: map[string]string{}, hostHead: w.start.head}
	c.agreed.objects = maps.Clone(w.start.objects)
	if w.start.head.branch != "" {
		c.own[w.start.head.branch] = w.start.head.commit
	}
	return c
}

// mustArrive reports whether a file's content is needed even if it comes back as it went in.
func (w *worktree) mustArrive(name string) bool {
	inside, ok := strings.CutPrefix(name, w.name+"/")
	return ok && quarantined.MatchString(inside) && !strings.HasPrefix(inside, "objects/")
}

// take removes the git folder from r, so that the merge leaves the host's .git file alone.
func (c *commits) take(r *result) map[string]*entry {
	sent := map[string]*entry{}
	for name, e := range r.entries {
		inside, ok := strings.CutPrefix(name, c.name+"/")
		if !ok {
			continue
		}
		sent[inside] = e
		delete(r.entries, name)
		top, _, _ := strings.Cut(inside, "/")
		if before := r.base.entries[name]; slices.Contains(gitSettings, top) && e.kind != kindDir && (before == nil || before.sum != e.sum) {
			r.skip(path.Join(c.name, top), reasonGit)
		}
	}
	// If the task removed the checkout, there may be no folder to hold the place.
	if parent := r.entries[path.Dir(c.name)]; path.Dir(c.name) == "." || parent != nil && parent.kind == kindDir {
		r.entries[c.name] = &entry{kind: kindOther}
	}
	return sent
}

func (c *commits) bringBack(r *result, sent map[string]*entry) error {
	if sent["HEAD"] == nil {
		r.skip(c.name, reasonGitKept)
		return nil
	}
	source, err := c.quarantine(r.stage, sent)
	if err != nil {
		return err
	}
	guest, err := source.readRefs()
	if err != nil {
		return err
	}
	changed := c.changedRefs(guest)
	if len(changed) > maxChangedRefs {
		r.skip(path.Join(c.name, "refs"), fmt.Sprintf("the task changed %d refs, and only %d come back", len(changed), maxChangedRefs))
		changed = changed[:maxChangedRefs]
	}
	if len(changed) == 0 && guest.head == c.agreed.head {
		return nil
	}
	host, err := c.git.readRefs()
	if err != nil {
		return err
	}
	var tips []string
	if guest.head.commit != "" {
		tips = append(tips, guest.head.commit)
	}
	for _, ref := range changed {
		tips = append(tips, guest.objects[ref])
	}
	if err := c.importObjects(source, tips, host, r.limit); err != nil {
		return err
	}
	for _, ref := range changed {
		if refusal := c.moveBranch(ref, guest.objects[ref], host); refusal != nil {
			err = errors.Join(err, c.setAside(r, ref, guest.objects[ref], refusal))
		}
		c.agreed.objects[ref] = guest.objects[ref]
	}
	return errors.Join(err, c.moveHead(r, guest.head, host.head), c.moveIndex(host.head.commit))
}

// changedRefs lists the current branch first. What the guest fetched, the host can fetch too.
func (c *commits) changedRefs(guest refs) (changed []string) {
	for _, ref := range slices.Sorted(maps.Keys(guest.objects)) {
		switch {
		case guest.objects[ref] == c.agreed.objects[ref], strings.HasPrefix(ref, "refs/remotes/"):
		case ref == guest.head.branch:
			changed = slices.Insert(changed, 0, ref)
		default:
			changed = append(changed, ref)
		}
	}
	return changed
}

var errMovedMeanwhile = errors.New("it moved on the host meanwhile")

func (c *commits) moveBranch(ref, commit string, host refs) error {
	before, isOwn := c.own[ref]
	switch {
	case !isOwn && !c.isFree(ref, host):
		return errors.New("only the worktree's own branch and new branches with a free, plain name come back")
	case host.objects[ref] != before:
		return errMovedMeanwhile
	case c.isCheckedOutElsewhere(ref, host.head):
		return errors.New("another worktree has it checked out")
	}
	if _, err := c.git.run("update-ref", "--no-deref", "-m", reflogNote, ref, commit, before); err != nil {
		return err
	}
	c.own[ref] = commit
	return nil
}

// plainBranch has no bound on its length, which would cost each keeper 7 MB to compile.
var plainBranch = regexp.MustCompile(`^refs/heads/([\pL\pN][\pL\pN_./+@=,-]*)$`)

// isFree reports whether a new branch would be taken for nothing else, such as a tag or a remote's branch.
func (c *commits) isFree(ref string, host refs) bool {
	match := plainBranch.FindStringSubmatch(ref)
	if match == nil || utf8.RuneCountInString(match[1]) > maxBranchName || c.start.objects[ref] != "" {
		return false
	}
	name := match[1]
	remotes, err := c.git.run("remote")
	if err != nil || strings.HasSuffix(name, "HEAD") || c.git.succeeds("rev-parse", "--quiet", "--verify", name) {
		return false
	}
	return !slices.ContainsFunc(append(strings.Fields(remotes), "refs", "heads", "tags", "remotes"), func(first string) bool {
		return strings.HasPrefix(name, first+"/") || host.objects["refs/remotes/"+first+"/"+name] != ""
	})
}

func (c *commits) isCheckedOutElsewhere(ref string, here head) bool {
	listing, err := c.git.run("worktree", "list", "--porcelain")
	users := strings.Count(listing+"\n", "\nbranch "+ref+"\n")
	return err != nil || users > 1 || users == 1 && here.branch != ref
}

func (c *commits) setAside(r *result, ref, object string, why error) error {
	aside := asidePrefix + object[:12]
	if _, err := c.git.run("update-ref", "--no-deref", aside, object); err != nil {
		return err
	}
	r.skip(path.Join(c.name, ref), fmt.Sprintf("%v; the guest's version is %s", why, aside))
	return nil
}

// moveHead takes the worktree to the commit that the guest's files are from. was is the host's HEAD before any branch moved.
func (c *commits) moveHead(r *result, guest, was head) error {
	unchanged := guest == c.agreed.head
	c.agreed.head = guest
	switch {
	case unchanged, guest.commit == "", was != c.hostHead && guest.branch != "":
		return nil
	case was != c.hostHead:
		return c.setAside(r, "HEAD", guest.commit, errMovedMeanwhile)
	}
	if guest.branch != "" && (c.own[guest.branch] != guest.commit || c.isCheckedOutElsewhere(guest.branch, was)) {
		r.skip(path.Join(c.name, "HEAD"), "the task's branch is not this worktree's, so HEAD is detached at its commit")
		guest.branch = ""
	}
	c.hostHead = guest
	var err error
	if guest.branch == "" {
		_, err = c.git.run("update-ref", "--no-deref", "-m", reflogNote, "HEAD", guest.commit)
	} else if guest.branch != was.branch {
		_, err = c.git.run("symbolic-ref", "-m", reflogNote, "HEAD", guest.branch)
	}
	return err
}

// moveIndex follows HEAD. It keeps what the user has staged, unless the commits change the same files.
func (c *commits) moveIndex(before string) error {
	after, _ := c.git.run("rev-parse", "--quiet", "--verify", "HEAD") // There may be no commit yet.
	if before == after || before != "" && c.git.succeeds("read-tree", "--no-recurse-submodules", "-i", "-m", before, after) {
		return nil
	}
	_, err := c.git.run("read-tree", "--no-recurse-submodules", "-i", "--reset", after)
	return err
}
