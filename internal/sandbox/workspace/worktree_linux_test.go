package workspace_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

// A checkout is the repository main, its worktree work on the branch topic, and a folder that stands for the guest.
type checkout struct {
	t   *testing.T
	dir string
	out *workspace.Out
}

const withWorktree = `git init -q -b main main; cd main; echo 1 >a; echo 1 >b; git add .; git commit -qm first; git tag v1
	git remote add origin ../nowhere; git update-ref refs/remotes/origin/release HEAD; git worktree add -q -b topic ../work; cd ..
`

func newCheckout(t *testing.T, script string) *checkout {
	t.Parallel()
	c := &checkout{t: t, dir: t.TempDir()}
	c.sh(".", script)
	return c
}

func (c *checkout) sh(dir, script string) string {
	c.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = filepath.Join(c.dir, dir)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@a.test", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@a.test",
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func (c *checkout) scan(secrets map[string][]byte) (*workspace.Snapshot, error) {
	return workspace.Scan(workspace.Options{Dir: filepath.Join(c.dir, "work"), Secrets: secrets})
}

func (c *checkout) start(out string) *checkout {
	base := fixture.Must(c.scan(nil))
	want.Equal(c.t, len(base.Notes), 0)
	c.out = fixture.Must(workspace.PrepareOut(filepath.Join(c.dir, out), base, 0))
	var packed bytes.Buffer
	want.NoError(c.t, base.Pack(&packed))
	want.NoError(c.t, os.WriteFile(filepath.Join(c.dir, "in.tar"), packed.Bytes(), 0o600))
	c.sh(".", "mkdir guest; tar -xf in.tar -C guest")
	return c
}

// task runs a script in the guest, brings the result back, and returns what the user is told.
func (c *checkout) task(script string) string {
	c.t.Helper()
	c.sh("guest", script+"\ntar -cf ../out.tar .")
	archive := fixture.Must(os.Open(filepath.Join(c.dir, "out.tar")))
	defer archive.Close()
	return strings.Join(fixture.Must(c.out.Apply(archive)).Lines(), "\n")
}

const state = "git status --short --branch; git log --format=%s --ignore-missing HEAD --; git fsck --no-dangling --no-progress"

func TestCommitsComeBackToAWorktree(t *testing.T) {
	for name, c := range map[string]struct{ host, task, state string }{
		"no commit":          {"", "echo 2 >a", "## topic M a first"},
		"a commit":           {"", "echo 2 >a; git commit -qam second; echo 2 >b", "## topic M b second first"},
		"an amended one":     {"", "git commit -q --amend -m other", "## topic other"},
		"after gc":           {"git -C main gc -q", "echo 2 >a; git commit -qam second; git gc -q", "## topic second first"},
		"a new branch":       {"", "git switch -qc fix/it; git rm -q a; git commit -qm second", "## fix/it second first"},
		"detached":           {"git -C work switch -q --detach", "echo 2 >a; git commit -qam second", "## HEAD (no branch) second first"},
		"the first commit":   {"cd work; git switch -q --orphan new; git hash-object -w -t tree /dev/null", "touch c; git add c; git commit -qm root", "## new root"},
		"staged on the host": {"cd work; echo 2 >b; git add b; git update-index --split-index", "echo 2 >a; git commit -qm second a", "## topic M b second first"},
		"of a bare clone":    {"rm -r work; git clone -q --bare main bare; git -C bare worktree add -q ../work topic", "git rm -q a; git commit -qm second", "## topic second first"},
		"of a shallow clone": {
			"rm -r work; git -C main commit -q --allow-empty -m tip; git clone -q --depth 1 file://$PWD/main thin; git -C thin worktree add -q ../work",
			"git rm -q a; git commit -qm second", "## work second tip",
		},
		"with SHA-256": {
			"rm -rf work main; export GIT_DEFAULT_HASH=sha256\n" + withWorktree, "git rm -q a; git commit -qm second", "## topic second first",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newCheckout(t, withWorktree+c.host).start("work")
			want.Equal(t, w.sh("guest", state), w.sh("work", state))
			want.Equal(t, w.task(c.task), "")
			want.Equal(t, w.sh("work", "test -f .git; "+state), c.state)
		})
	}
}

func TestAWorktreeFollowsEachPull(t *testing.T) {
	w := newCheckout(t, withWorktree).start("work")
	for _, script := range []string{"echo 2 >a; git commit -qam second", "true", "git reset -q --hard HEAD^", "git switch -qc new", "git rm -q a; git commit -qm third", "git switch -q topic"} {
		want.Equal(t, w.task(script), "")
		want.Equal(t, w.sh("work", state), w.sh("guest", state))
	}
}

func TestSubmodulesOfAWorktreeWork(t *testing.T) {
	w := newCheckout(t, withWorktree+"cd work; git submodule -q add $PWD/../main sub; git commit -qm sub").start("work")
	want.Equal(t, w.task("cd sub; echo 2 >a; git commit -qam inner; cd ..; git commit -qam outer"), "")
	want.Equal(t, w.sh("work", state+"; cd sub; git log --format=%s"), "## topic outer sub first inner first")
}

func TestAGuestMovesNoOtherRefAndSetsNothing(t *testing.T) {
	w := newCheckout(t, withWorktree+`printf '#!/bin/sh\ntouch %s/ran' $PWD >hook; chmod +x hook
		cp hook main/.git/hooks/reference-transaction; cp hook main/.git/hooks/post-index-change; git -C main config core.fsmonitor $PWD/hook`).start("work")
	const others = "git for-each-ref | grep -v 'refs/postern/\\|heads/topic'; cat .git/config; ls .git/hooks; cat ../work/.git"
	before := w.sh("main", others)
	told := w.task(`rm .git/hooks/*; git config core.fsmonitor ''; echo 2 >a; git commit -qam second
		for ref in heads/main heads/v1 heads/origin/next heads/release heads/ORIG_HEAD 'heads/$(x)' tags/v1 tags/v2 remotes/origin/release; do git update-ref "refs/$ref" HEAD; done
		git replace HEAD^ HEAD; echo x >.git/hooks/pre-commit; echo /tmp >.git/objects/info/alternates; echo ../x >.git/commondir`)
	want.Equal(t, w.sh("main", "test ! -e ../ran; test ! -e .git/objects/info/alternates; "+others), before)
	aside := "refs/postern/" + w.sh("main", "git rev-parse --short=12 topic")
	want.Has(t, told, ".git/config: git would run it", ".git/hooks: git would run it", ".git/refs/heads/main: only the worktree's own", aside)
	want.Equal(t, w.sh("main", "git log --format=%s "+aside), "second first")
}

func TestAWorktreeDoesNotTakeAnothersBranch(t *testing.T) {
	w := newCheckout(t, withWorktree).start("work")
	want.Has(t, w.task("git switch -q main; echo 2 >a; git commit -qam second"), "HEAD is detached")
	want.Equal(t, w.sh("work", state), "## HEAD (no branch) second first")
	want.Equal(t, w.sh("main", state+"; git switch -q topic"), "## main first")
	want.Has(t, w.task("git switch -q topic; git commit -q --allow-empty -m third"), "another worktree has it checked out")
	want.Equal(t, w.sh("main", state), "## topic first")
}

func TestTheUsersOwnCommitStays(t *testing.T) {
	w := newCheckout(t, withWorktree).start("work")
	w.sh("work", "echo 2 >b; git commit -qam mine")
	want.Has(t, w.task("echo 2 >a; git commit -qam second"), "moved on the host meanwhile; the guest's version is refs/postern/")
	want.Equal(t, w.sh("work", state), "## topic M a mine first")
}

func TestBadObjectsStayOutOfTheRepository(t *testing.T) {
	for name, script := range map[string]string{
		"under a false name": `echo 2 >a; git commit -qam second; place() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
			cp -f $(place $(echo 3 | git hash-object -w --stdin)) $(place $(git rev-parse :a))`,
		"a tree that holds .git": `echo 2 >a; tree=$(printf '040000 tree %s\t.git\n' $(git write-tree) | git mktree); git update-ref HEAD $(git commit-tree -m second $tree)`,
		"a broken HEAD":          "echo 2 >a; echo nonsense >.git/HEAD",
	} {
		t.Run(name, func(t *testing.T) {
			w := newCheckout(t, withWorktree).start("work")
			before := w.sh("main", "find .git/objects -type f | sort")
			want.Has(t, w.task(script), ".git: the task's commits are not all there")
			want.Equal(t, w.sh("work", state), "## topic M a first")
			want.Equal(t, w.sh("main", "find .git/objects -type f | sort"), before)
		})
	}
}

func TestAWorktreeOutlivesTheGuestsRepository(t *testing.T) {
	w := newCheckout(t, withWorktree).start("work")
	want.Has(t, w.task("rm -rf .git; echo 'gitdir: /tmp' >.git"), "keeps its history")
	want.Equal(t, w.sh("work", state), "## topic first")
}

func TestAnotherDestinationGetsARepositoryOfItsOwn(t *testing.T) {
	w := newCheckout(t, withWorktree).start("out")
	w.task("echo 2 >a; git commit -qam second")
	want.Equal(t, w.sh("out", state), "## topic second first")
	want.Equal(t, w.sh("work", state), "## topic first")
}

func TestBorrowedObjectsAreNamed(t *testing.T) {
	w := newCheckout(t, `git init -q -b main lender; git -C lender commit -q --allow-empty -m first
		git clone -q --shared lender main; git -C main worktree add -q -b topic ../work`)
	want.Has(t, strings.Join(fixture.Must(w.scan(nil)).Notes, "\n"), "git will not work", "git repack -a -d")
	w.sh("work", "git repack -q -a -d; rm ../main/.git/objects/info/alternates")
	want.Equal(t, w.start("work").sh("guest", state), "## topic first")
}

func TestAGitFileCannotNameAStrangersRepository(t *testing.T) {
	for _, script := range []string{
		"echo 'gitdir: ../main/.git' >work/.git",
		"cp -r main/.git/worktrees/work forged; echo ../main/.git >forged/commondir; echo 'gitdir: ../forged' >work/.git",
	} {
		t.Run("", func(t *testing.T) {
			base := fixture.Must(newCheckout(t, withWorktree+script).scan(nil))
			want.Has(t, strings.Join(base.Notes, "\n"), "git will not work", "git worktree repair")
			for file := range base.Files() {
				want.Lacks(t, file.Path, ".git/")
			}
		})
	}
}

func TestASecretInAWorktreesRepositoryStopsTheStart(t *testing.T) {
	w := newCheckout(t, withWorktree+"git -C main remote set-url origin https://x:hunter2hunter2@a.test/r")
	_, err := w.scan(map[string][]byte{"TOKEN": []byte("hunter2hunter2")})
	want.Error(t, err, ".git/config", "holds the secret")
}

func TestUnderSudoTheRepositoryStaysItsOwners(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	w := newCheckout(t, withWorktree+"chown -R 1234:1234 main work; chmod 755 . ..").start("work")
	want.Equal(t, w.task("echo 2 >a; git commit -qam second"), "")
	want.Equal(t, w.sh(".", "find main work ! -uid 1234; git --git-dir main/.git log --format=%s topic"), "second first")
}
