//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

// eachWayIn runs a test against a running `postern run`, and against a server's sandbox.
func eachWayIn(t *testing.T, test func(w *world, id string)) {
	t.Parallel()
	t.Run("run", func(t *testing.T) {
		w := hostWorld(t)
		w.shell("")
		test(w, w.sandboxID())
	})
	t.Run("serve", func(t *testing.T) {
		w := hostWorld(t)
		w.serve("")
		test(w, strings.TrimSpace(w.postern("sandbox", "create").stdout))
	})
}

func TestExecLendsItsTerminal(t *testing.T) {
	eachWayIn(t, func(w *world, id string) {
		cmd := w.command("sandbox", "exec", "-t", id, "--", "sh", "-c", `stty size; read word; echo "got $word"
			until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; trap 'exit 9' INT; echo resized; while :; do sleep 0.05; done`)
		terminal := fixture.Must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100}))
		defer terminal.Close()
		screen := bufio.NewScanner(terminal)
		await := func(line string) {
			for screen.Scan() {
				if screen.Text() == line {
					break
				}
			}
			want.Equal(w.t, screen.Text(), line)
		}
		await("30 100")
		fmt.Fprint(terminal, "hello\r")
		await("got hello")
		want.NoError(w.t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
		await("resized")
		fmt.Fprint(terminal, "\x03")
		want.Error(w.t, cmd.Wait(), "exit status 9")
	})
}

func TestExecTakesAVariableAsItIsWritten(t *testing.T) {
	eachWayIn(t, func(w *world, id string) {
		w.expect(w.postern("sandbox", "exec", "--env", "A=-Dx=1,-Dy=2", "--env", `B={"a":"b=c"}`, "--env", `C=say "hi"`, id, "--", "sh", "-c", `echo "$A|$B|$C|"`),
			0, `-Dx=1,-Dy=2|{"a":"b=c"}|say "hi"|`)
		w.expect(w.postern("sandbox", "exec", "--env", "A", id, "--", "true"), 2, "write NAME=VALUE")
	})
}

func TestCpCopiesFilesAndFoldersUnderTheGuards(t *testing.T) {
	eachWayIn(t, func(w *world, id string) {
		fixture.Files{"src/a": "a", "src/deep/b": "b", "old": "old"}.Write(w.t, w.dir)
		w.expect(w.typed(`id=`+id+`; chmod +x src/a
			postern sandbox cp src $id:~/new; postern sandbox cp src $id:~/new; postern sandbox cp src/deep/. $id:~/new; postern sandbox cp old $id:~/new
			postern sandbox cp $id:~/new back; test -x back/a
			postern sandbox cp $id:~/new/a old
			postern sandbox exec $id -- sh -c 'cd; mkdir -p repo/.git/hooks; echo x >repo/.git/hooks/pre-commit; echo kept >repo/file; head -c 2000 /dev/zero >big'
			postern sandbox cp $id:~/repo . || echo refused
			postern sandbox cp --limit 1K $id:~/big . || postern sandbox cp $id:~/absent . || echo failed`),
			0, "repo/.git/hooks: git would run it", "refused", "raise --limit", "no such file", "failed")
		want.Equal(w.t, fixture.ReadTree(w.t, w.dir), fixture.Files{
			"src/a": "a", "src/deep/b": "b", "old": "a", "repo/file": "kept\n",
			"back/a": "a", "back/deep/b": "b", "back/src/a": "a", "back/src/deep/b": "b", "back/b": "b", "back/old": "old",
		})
	})
}

func TestCpFollowsNoLinkThatTheGuestBrought(t *testing.T) {
	eachWayIn(t, func(w *world, id string) {
		w.write("mine/key", "private")
		w.expect(w.typed(`id=`+id+`
			postern sandbox exec $id -- sh -c 'cd; mkdir made; ln -s ../mine/key made/file; ln -s ../mine made/folder; echo theirs >key'
			postern sandbox cp $id:~/made .`), 0)
		for _, link := range []string{"made/file", "made/folder"} {
			w.expect(w.postern("sandbox", "cp", id+":~/key", link), 2, "is a link to")
			w.expect(w.postern("sandbox", "cp", link, id+":~/"), 2, "is a link to")
		}
		w.expect(w.postern("sandbox", "cp", id+":~/key", "made/folder/other"), 0)
		want.Equal(w.t, fixture.ReadTree(w.t, filepath.Join(w.dir, "mine")), fixture.Files{"key": "private", "other": "theirs\n"})
	})
}

func TestTheOperatorReachesIntoARunAndIsRecorded(t *testing.T) {
	w := hostWorld(t)
	fixture.Files{"work/here": "in the workspace\n", "leak/token": secret, "rules.rego": allowAll, "note": "note"}.Write(t, w.dir)
	task := w.shell("--workspace work --secret TOKEN@a.example --policy rules.rego")
	id := w.sandboxID()
	w.expect(w.postern("sandbox", "ls"), 0, id+"  running", filepath.Join(w.dir, "work")+"  bash")
	w.expect(w.typed(`echo piped | postern sandbox exec -i --env A=b `+id+` -- sh -c 'cat here -; echo $A >&2; exit 7'`), 7, "in the workspace\npiped\nb")
	w.expect(w.postern("sandbox", "exec", id, "--", "absent"), 127, "command not found")
	w.expect(w.postern("sandbox", "exec", id, "--", "echo", secret), 125, "holds the secret")
	w.expect(w.postern("sandbox", "exec", "other", "--", "true"), 125, "postern sandbox ls")
	w.expect(w.postern("sandbox", "cp", "leak", id+":"), 2, "holds the secret")
	w.expect(w.postern("sandbox", "cp", w.audit, id+":"), 2, "Postern's own")
	w.expect(w.postern("sandbox", "cp", "note", id+":"), 0)
	w.expect(w.postern("sandbox", "cp", id+":note", "rules.rego"), 2, "Postern's own")
	w.expect(w.postern("sandbox", "pull", id), 2, "no --out")
	want.Equal(t, task.do("cat note"), "note")

	waiting := func(script string) *process {
		p := w.start("sandbox", "exec", id, "--", "sh", "-c", script+"; echo $$; while :; do sleep 0.05; done")
		task.do("pid=" + fixture.Must(p.stdout.ReadString('\n')))
		return p
	}
	signalled := waiting("trap 'exit 5' USR1")
	want.NoError(t, signalled.Process.Signal(syscall.SIGUSR1))
	want.Equal(t, signalled.wait(), 5)
	want.NoError(t, waiting("true").Process.Kill())
	fixture.Eventually(t, "the end of a command whose client has gone", func() bool { return task.do("kill -0 $pid") != "" })

	w.expect(w.postern("sandbox", "pause", id), 0)
	w.expect(w.postern("sandbox", "exec", id, "--", "true"), 125, "is paused")
	w.expect(w.postern("sandbox", "resume", id), 0)
	outlasting := waiting("true")
	want.Equal(t, []int{task.end(), outlasting.wait()}, []int{0, 125})
	who := w.records(audit.KindStart)[0].Caller
	want.Has(t, w.log(), "absent (task), by "+who, "copy_in, by "+who, "copy_in: added note", "copy_out note, by "+who)
}

func TestAPullCanBeRepeatedAndTheEndIsStillRight(t *testing.T) {
	w := hostWorld(t)
	work := fixture.Files{"reverted": "0", "both": "0", "tests": "0"}.Write(t, filepath.Join(w.dir, "work"))
	task := w.shell("--workspace work --out work --protect tests")
	task.do("printf 1 | tee reverted both tests scratch")
	w.write("work/both", "mine")
	for range 2 {
		w.expect(w.postern("sandbox", "pull", w.sandboxID()), 0, "changed 4 files", "both: it changed on the host meanwhile")
		want.Equal(t, fixture.ReadTree(t, work), fixture.Files{"reverted": "1", "both": "mine", "both.postern-guest": "1", "tests": "1", "scratch": "1"})
	}
	task.do("printf 0 >reverted; printf 2 >both; rm scratch")
	want.Equal(t, task.end(), 0)
	want.Equal(t, fixture.ReadTree(t, work), fixture.Files{"reverted": "0", "both": "mine", "both.postern-guest": "2", "tests": "1"})
	want.Equal(t, len(w.records(audit.KindAlert)), 1)
	want.Has(t, w.log(), "pull, by ", "pull: changed both")
}

func TestAPullThatFindsAProtectedFileChangedStopsTheTask(t *testing.T) {
	w := hostWorld(t)
	w.write("work/tests", "strict")
	task := w.shell("--workspace work --out out --protect tests --on-alert kill")
	task.do("printf lax >tests; touch new")
	w.expect(w.postern("sandbox", "pull", w.sandboxID()), 2)
	want.Equal(t, task.wait(), 122)
	want.Equal(t, len(fixture.Must(os.ReadDir(filepath.Join(w.dir, "out")))), 0)
}

func TestAWorktreeAndTheWayInWorkInARealGuest(t *testing.T) {
	w := guestWorld(t)
	w.expect(w.sh(`git init -q -b main main; cd main; git config user.name a; git config user.email a@a.test
		git commit -q --allow-empty -m first; git worktree add -q -b topic ../work; mkdir ../notes; echo note >../notes/a`), 0)
	task := w.shell("--workspace work --out work --user agent")
	w.expect(w.typed(`id=`+w.sandboxID()+`
		postern sandbox cp notes $id:
		postern sandbox exec -t $id -- sh -ec 'test -t 0; echo more >>notes/a; git add notes; git commit -qm second' </dev/null
		postern sandbox cp $id:notes back; cat back/a
		postern sandbox pull $id; git -C work log --format=%s`), 0, "note\nmore\n", "second\nfirst\n")
	want.Equal(t, task.do("git rm -qr notes; git commit -qm third; git branch -f main"), "")
	want.Equal(t, task.end(), 0)
	want.Has(t, task.stderr.String(), ".git/refs/heads/main: only the worktree's own branch")
	want.Equal(t, w.sh("cd work; git status --short; git log --format=%s; git log --format=%s main").stdout, "third\nsecond\nfirst\nfirst\n")
}
