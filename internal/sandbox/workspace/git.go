package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"postern/internal/text"
)

// What one call of the host's git may cost. A few small objects can describe a huge tree.
const (
	gitTimeout   = 5 * time.Minute
	gitMemoryKiB = 2 << 20
	maxGitOutput = 64 << 20
	maxGitError  = 300
)

// hostGit runs the host's git on one git folder, with no hook and no network.
type hostGit struct {
	dir string
	// owner is set under sudo: git must not give root the settings of a user, or a user the files of root.
	owner *syscall.Credential
}

func newHostGit(dir string) (hostGit, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return hostGit{}, err
	}
	git := hostGit{dir: dir}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		if os.Geteuid() != 0 {
			return git, errors.New("its repository belongs to another user")
		}
		git.owner = &syscall.Credential{Uid: stat.Uid, Gid: stat.Gid}
	}
	_, err = exec.LookPath("git")
	return git, err
}

// run returns git's output without the last line end.
func (g hostGit) run(args ...string) (string, error) {
	out := &cappedBuffer{room: maxGitOutput}
	err := g.pipe(nil, out, args...)
	if out.overflowed {
		return "", fmt.Errorf("git %s printed more than %d MiB", args[0], maxGitOutput>>20)
	}
	return strings.TrimSuffix(out.kept.String(), "\n"), err
}

func (g hostGit) succeeds(args ...string) bool {
	_, err := g.run(args...)
	return err == nil
}

func (g hostGit) pipe(in io.Reader, out io.Writer, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	// The shell fails to set the limit only if a lower one holds already.
	limited := []string{"-c", fmt.Sprintf(`ulimit -d %d 2>/dev/null; exec git "$@"`, gitMemoryKiB), "git"}
	settings := []string{"--git-dir", g.dir, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=", "-c", "pack.threads=1"}
	cmd := exec.CommandContext(ctx, "/bin/sh", slices.Concat(limited, settings, args)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_") || g.owner != nil && (strings.HasPrefix(variable, "HOME=") || strings.HasPrefix(variable, "XDG_"))
	})
	// A partial clone would ask its remote for any object that the guest names.
	cmd.Env = append(cmd.Env, "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "GIT_NO_REPLACE_OBJECTS=1")
	complaint := &cappedBuffer{room: 4 * maxGitError}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", in, out, complaint
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: g.owner}
	// On SIGTERM git removes its locks.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git %s: %s (%w)", args[0], text.Shorten(strings.Join(strings.Fields(complaint.kept.String()), " "), maxGitError), err)
	}
	return nil
}

// A cappedBuffer drops what it has no room for.
type cappedBuffer struct {
	kept       bytes.Buffer
	room       int
	overflowed bool
}

func (c *cappedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), c.room-c.kept.Len())
	c.kept.Write(p[:n])
	c.overflowed = c.overflowed || n < len(p)
	return len(p), nil
}

// refs is where a repository's names point.
type refs struct {
	objects map[string]string // by the whole name of a ref
	aliases map[string]string // a symbolic ref -> its target
	head    head
}

// A head has no branch if it is detached, and no commit before the first one.
type head struct{ branch, commit string }

func (g hostGit) readRefs() (refs, error) {
	found := refs{objects: map[string]string{}, aliases: map[string]string{}}
	listing, err := g.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
	if err != nil {
		return found, err
	}
	for line := range strings.Lines(listing) {
		switch fields := strings.Split(strings.TrimRight(line, " \n"), " "); len(fields) {
		case 2:
			found.objects[fields[0]] = fields[1]
		case 3:
			found.aliases[fields[0]] = fields[2]
		}
	}
	// Each of the two fails in a state that is sound.
	found.head.branch, _ = g.run("symbolic-ref", "--quiet", "HEAD")
	found.head.commit, _ = g.run("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	if found.head == (head{}) {
		return found, errors.New("HEAD names no branch and no commit")
	}
	return found, nil
}
