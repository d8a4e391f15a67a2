package workspace_test

import (
	"archive/tar"
	"bytes"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

type files = fixture.Files

func joined(all ...files) files {
	whole := files{}
	for _, part := range all {
		maps.Copy(whole, part)
	}
	return whole
}

// gitFolder is the least that git takes for a folder of its own. prefix is empty or ends in a slash.
func gitFolder(prefix string) files {
	return files{prefix + "HEAD": "ref: refs/heads/main\n", prefix + "objects/ab/cd": "object", prefix + "refs/heads/main": "1"}
}

// useHome gives git, and the guard, a user whose only settings are config.
func useHome(t *testing.T, config string) {
	t.Setenv("HOME", files{".gitconfig": config}.Write(t, t.TempDir()))
	for _, name := range []string{"SUDO_USER", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"} {
		t.Setenv(name, "")
		want.NoError(t, os.Unsetenv(name))
	}
}

func inPlace(dir string) *workspace.Out {
	return fixture.Must(workspace.PrepareOut(dir, fixture.Must(workspace.Scan(workspace.Options{Dir: dir})), 0))
}

func TestOnlyGitsDataComesBack(t *testing.T) {
	config := func(text string) files { return files{".git/config": text} }
	for name, c := range map[string]struct {
		userConfig       string
		host             files
		refused, written string // lists of the paths that the task writes
	}{
		"settings and hooks": {
			refused: ".git/config .git/config.worktree .git/commondir .git/hooks/pre-commit .git/info/attributes",
			written: ".git/index .git/HEAD .git/ORIG_HEAD .git/packed-refs .git/refs/heads/config .git/logs/HEAD .git/info/exclude config hooks/a",
		},
		"alternates and what is not known": {
			refused: ".git/objects/info/alternates .git/objects/info/http-alternates .git/rebase-merge/git-rebase-todo .git/lfs/tmp/a .git/novel",
			written: ".git/objects/12/34 .git/objects/info/packs .git/lfs/objects/a",
		},
		"other spellings": {
			refused: ".GIT/config .git./hooks/a git~1/config .g\u200cit/config .git::$INDEX_ALLOCATION/config .git/CONFIG .git/Hooks/a",
			written: ".github/config .gitignore",
		},
		"a new repository":      {refused: "new/.git/config new/.git/hooks/a link/.git", written: "new/.git/HEAD new/.git/refs/heads/a new/a"},
		"a new bare repository": {refused: "bare/config bare/hooks/a", written: "bare/HEAD bare/objects/12/34 bare/refs/heads/a"},
		"settings that an earlier task left": {
			host: files{"bare/config": ""}, refused: "bare/HEAD bare/objects/12/34 bare/refs/heads/a", written: "bare/notes",
		},
		"a submodule": {
			host:    joined(gitFolder(".git/modules/sub/"), files{"sub/.git": "gitdir: ../.git/modules/sub\n"}),
			refused: "sub/.git .git/modules/sub/config .git/modules/sub/hooks/a .git/modules/stray",
			written: "sub/a .git/modules/sub/index",
		},
		"a linked work tree": {
			host:    files{".git/worktrees/w/HEAD": "1", ".git/worktrees/w/commondir": "../..\n"},
			refused: ".git/worktrees/w/commondir .git/worktrees/w/config.worktree .git/worktrees/w/gitdir",
			written: ".git/worktrees/w/index",
		},
		"a git folder by another name": {
			host: joined(gitFolder("store/"), files{"sub/.git": "gitdir: ../store"}), refused: "store/config store/hooks/a", written: "store/index",
		},
		"core.hooksPath": {host: config("[core]\nhooksPath = tools/hooks"), refused: "tools/hooks/pre-commit", written: "tools/build"},
		"Husky":          {host: config("[core]\nhooksPath = .husky/_"), refused: ".husky/pre-commit .husky/_/h", written: "a"},
		"core.fsmonitor": {host: config("[core]\nfsmonitor = tools/watch"), refused: "tools/watch", written: "tools/build"},
		"optional paths": {
			host:    config("[core]\nhooksPath = :(optional)tools/hooks\n[include]\npath = :(optional)../shared"),
			refused: "tools/hooks/pre-commit shared :(optional)tools/hooks/a", written: "tools/build",
		},
		"included settings": {
			host:    joined(config("[includeIf \"onbranch:x\"]\npath = ../shared"), files{"shared": "[include]\npath = later\n[core]\nhooksPath = h"}),
			refused: "shared later h/a", written: "a",
		},
		"the user's own hooks path": {
			userConfig: "[core]\nhooksPath = .githooks", refused: ".githooks/a new/.githooks/a", written: "new/.git/HEAD plain/.githooks/a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			useHome(t, c.userConfig)
			before := joined(gitFolder(".git/"), c.host)
			dir := before.Write(t, t.TempDir())
			guest, expected := maps.Clone(before), maps.Clone(before)
			for path := range strings.FieldsSeq(c.refused + " " + c.written) {
				guest[path] = "the task's"
			}
			for path := range strings.FieldsSeq(c.written) {
				expected[path] = "the task's"
			}
			report := fixture.Must(inPlace(dir).Apply(bytes.NewReader(guest.Tar())))
			want.Equal(t, fixture.ReadTree(t, dir), expected)
			for path := range strings.FieldsSeq(c.refused) {
				wantSkipped(t, report, path)
			}
		})
	}
}

func wantSkipped(t *testing.T, report workspace.Report, path string) {
	t.Helper()
	for _, skipped := range report.Skipped {
		if strings.HasPrefix(path+"/", skipped.Path+"/") && skipped.Reason != "" {
			return
		}
	}
	t.Errorf("%s is not reported in %v", path, report.Skipped)
}

func TestHistorySurvivesTheTask(t *testing.T) {
	useHome(t, "")
	before := joined(gitFolder(".git/"), files{".git/config": "[core]\n", ".git/hooks/a": "hook"})
	without := func(path string) files {
		rest := maps.Clone(before)
		delete(rest, path)
		return rest
	}
	for name, c := range map[string]struct{ guest, after files }{
		"the git folder is deleted":  {files{"a": "1"}, joined(before, files{"a": "1"})},
		"it is replaced with a file": {files{".git": "gitdir: elsewhere"}, before},
		"an object is deleted":       {without(".git/objects/ab/cd"), before},
		"an object is changed":       {joined(before, files{".git/objects/ab/cd": "damage"}), before},
		"a hook is deleted":          {without(".git/hooks/a"), before},
		"HEAD becomes a folder":      {joined(without(".git/HEAD"), files{".git/HEAD/a": "1"}), before},
		"a branch is deleted":        {without(".git/refs/heads/main"), without(".git/refs/heads/main")},
	} {
		t.Run(name, func(t *testing.T) {
			dir := before.Write(t, t.TempDir())
			fixture.Must(inPlace(dir).Apply(bytes.NewReader(c.guest.Tar())))
			want.Equal(t, fixture.ReadTree(t, dir), c.after)
		})
	}
}

func TestLinksDoNotLeadToHooks(t *testing.T) {
	useHome(t, "")
	dir := joined(gitFolder(".git/"), files{".git/config": "[core]\nhooksPath = tools/hooks", "check": "old", ".git/hooks/a": ""}).Write(t, t.TempDir())
	want.NoError(t, os.Symlink("../../check", filepath.Join(dir, ".git/hooks/pre-commit")))
	link := func(name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
	}
	report := fixture.Must(inPlace(dir).Apply(bytes.NewReader(pack(
		tar.Header{Name: ".git/HEAD", Size: 1}, tar.Header{Name: "check", Size: 1},
		link("tools", "mine"), link(".git/refs/heads/out", "../../config"), link("plain", "mine"),
	))))
	want.Equal(t, fixture.ReadTree(t, dir)["check"], "old")
	for path, written := range map[string]bool{"tools": false, ".git/refs/heads/out": false, "plain": true} {
		_, err := os.Readlink(filepath.Join(dir, path))
		want.Equal(t, err == nil, written)
		if !written {
			wantSkipped(t, report, path)
		}
	}
}

func TestASeparateDestinationKeepsOutOfWhatIsProtected(t *testing.T) {
	useHome(t, "")
	before := joined(gitFolder(".git/"), files{"work/a": "old", "policy.rego": "old"})
	dir := before.Write(t, t.TempDir())
	_, err := workspace.PrepareOut(filepath.Join(dir, ".git/hooks"), nil, 0)
	want.Error(t, err, "git takes hooks or settings from there")

	out := fixture.Must(workspace.PrepareOut(dir, fixture.Must(workspace.Scan(workspace.Options{Dir: filepath.Join(dir, "work")})), 0))
	out.Protect(filepath.Join(dir, "policy.rego"), filepath.Join(dir, "audit"))
	fixture.Must(out.Apply(bytes.NewReader(files{"work/a": "new", "policy.rego": "new", "audit/log": "new", "result": "new"}.Tar())))
	want.Equal(t, fixture.ReadTree(t, dir), joined(before, files{"result": "new"}))
}

func TestRealGitSeesTheTasksCommitAndRunsNoneOfItsHooks(t *testing.T) {
	useHome(t, "[user]\nname = A\nemail = a@example.com\n[gc]\nautoDetach = false\n[maintenance]\nauto = false")
	run := func(dir, script string) string {
		command := exec.Command("sh", "-ec", script)
		command.Dir = dir
		out, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
	dir, guest := t.TempDir(), t.TempDir()
	run(dir, "git init -q; echo 1 >a; git add a; git commit -qm first; cp -a . "+guest)
	out := inPlace(dir)
	run(guest, `echo 2 >a; git commit -qam second; git gc -q
		printf '#!/bin/sh\necho hooked' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git config alias.mine status`)
	var packed bytes.Buffer
	want.NoError(t, fixture.Must(workspace.Scan(workspace.Options{Dir: guest})).Pack(&packed))
	fixture.Must(out.Apply(&packed))
	const check = "git fsck --no-progress; git status -s; git commit -q --allow-empty -m third; git log --format=%s; git config alias.mine || true"
	want.Equal(t, run(guest, check), "hooked\nthird\nsecond\nfirst\nstatus\n")
	want.Equal(t, run(dir, check), "third\nsecond\nfirst\n")
}
