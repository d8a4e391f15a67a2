//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

const withHistory = "--agent claude --history work/past --workspace work --out work "

func historyWorld(t *testing.T) (w *world, kept func() fixture.Files) {
	w = hostWorld(t)
	w.env = append(w.env, "ANTHROPIC_API_KEY="+secret)
	w.write("work/tests", "strict")
	return w, func() fixture.Files { return fixture.ReadTree(t, filepath.Join(w.dir, "work/past")) }
}

func TestOnlyAnAgentsHistoryReachesItsNextRun(t *testing.T) {
	w, kept := historyWorld(t)
	w.expect(w.run(withHistory, `mkdir -p past/.claude/projects; echo forged >past/.claude/projects/forged
		cd ~/.claude; mkdir projects; echo one >projects/a; echo mine >settings.json; ln -s /etc/passwd projects/link
		printf '%s-%s' real s3cr3t-0123456789 >projects/guessed`),
		0, "past: it is excluded", "link: only files and folders", "guessed: it holds the secret")
	want.Equal(t, kept(), fixture.Files{".claude/projects/a": "one\n"})
	want.Equal(t, fixture.Must(os.Stat(filepath.Join(w.dir, "work/past"))).Mode().Perm(), 0o700)

	w.write("work/past/.profile", "not history")
	w.expect(w.run(withHistory, `test ! -e past; test ! -e ~/.profile; grep -q WebSearch ~/.claude/settings.json; echo two >>~/.claude/projects/a`), 0)
	want.Equal(t, kept(), fixture.Files{".claude/projects/a": "one\ntwo\n", ".profile": "not history"})

	w.expect(w.run(withHistory+"--protect tests --on-alert kill", `echo three >>~/.claude/projects/a; echo lax >tests`), 122)
	want.Equal(t, kept()[".claude/projects/a"], "one\ntwo\n")

	w.write("work/past/.claude/history.jsonl", secret)
	w.expect(w.run(withHistory, "true"), 125, "in the history holds the secret")
	w.expect(w.run("--history past", "true"), 125, "--history needs --agent")
	w.expect(w.run("--agent claude --history other --out other", "true"), 125, "a folder of its own")
}

func TestTwoRunsShareAHistory(t *testing.T) {
	w, kept := historyWorld(t)
	first, second := w.shell(withHistory), w.shell(withHistory)
	first.do("cd ~/.claude; mkdir projects; echo 1 >projects/first; echo 1 >history.jsonl")
	second.do("cd ~/.claude; mkdir projects; echo 2 >projects/second; echo 2 >history.jsonl")
	want.Equal(t, []int{first.end(), second.end()}, []int{0, 0})
	want.Equal(t, kept(), fixture.Files{
		".claude/projects/first": "1\n", ".claude/projects/second": "2\n", ".claude/history.jsonl": "1\n", ".claude/history.jsonl.postern-guest": "2\n",
	})
}
