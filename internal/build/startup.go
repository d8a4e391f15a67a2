//go:build linux

package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
)

const (
	readyTimeout = 10 * time.Minute
	// readyInterval grows by half after each try, up to longestInterval.
	readyInterval   = 50 * time.Millisecond
	longestInterval = 2 * time.Second

	dockerUnit = "/etc/systemd/system/multi-user.target.wants/docker.service"
	dockerLog  = "/var/log/dockerd.log"
	// dockerTimeout is within the minute that the SDKs give a create call.
	dockerTimeout = 45 * time.Second
)

// onlySleeps is the ready command that the SDKs give a Dockerfile's CMD.
var onlySleeps = regexp.MustCompile(`^sleep \d+$`)

// A Startup is what runs in each new sandbox before its caller gets it.
type Startup struct {
	Start string `json:"start,omitempty"`
	// Ready is tried until it succeeds.
	Ready string `json:"ready,omitempty"`
	// Docker stands in for systemd, which a guest does not run.
	Docker bool `json:"docker,omitempty"`
}

// Shell runs a script as E2B does, in a login shell. That may reset PATH, so the image's own comes first again.
func Shell(script string, env []string) []string {
	for _, entry := range slices.Backward(env) {
		if path, found := strings.CutPrefix(entry, "PATH="); found {
			script = "PATH=" + quote(path) + ":$PATH; " + script
			break
		}
	}
	return []string{"/bin/sh", "-c", `[ -x /bin/bash ] && exec /bin/bash -l -c "$1"; exec /bin/sh -c "$1"`, "sh", script}
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// check finds out whether the disk has Docker, and tries the startup.
func (b *Build) check(ctx context.Context, s Startup, config image.Config) (hasDocker bool, err error) {
	status, err := b.Guest.Machine().Run(ctx, machine.Command{Args: []string{"/bin/sh", "-c", "[ -L " + dockerUnit + " ] && command -v dockerd"}})
	if err != nil {
		return false, err
	}
	hasDocker = status == 0
	s.Docker = hasDocker && s.Start+s.Ready != ""
	output := newLineWriter(b.Log)
	defer output.Close()
	return hasDocker, s.Run(ctx, b.sandbox, b.command(config), output)
}

// Run starts the services with the variables, user and folder of like, and waits until they are ready.
func (s Startup) Run(ctx context.Context, in *sandbox.Sandbox, like machine.Command, output io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readyTimeout, fmt.Errorf("the ready command did not succeed within %s", readyTimeout))
	defer cancel()
	like.Stdout, like.Stderr = output, output
	if s.Docker {
		if err := startDocker(ctx, in); err != nil {
			return err
		}
	}
	var ended <-chan error
	if s.Start != "" {
		like.Args = Shell(s.Start, like.Env)
		var err error
		ended, err = spawn(ctx, in, like)
		if err != nil {
			return err
		}
	}
	ready := make(chan error, 1)
	go func() { ready <- s.awaitReady(ctx, in, like) }()
	select {
	case err := <-ready:
		return err
	case err := <-ended:
		// There is nothing to sleep for once the start command is done.
		if err != nil || onlySleeps.MatchString(s.Ready) {
			return err
		}
	}
	return <-ready
}

// startDocker waits for the daemon, since on E2B it runs already when a sandbox is handed over.
// One that fails or is slow does not fail the sandbox: its log says why.
func startDocker(ctx context.Context, in *sandbox.Sandbox) error {
	ended, err := spawn(ctx, in, machine.Command{Args: []string{"/bin/sh", "-c", "exec dockerd >" + dockerLog + " 2>&1"}})
	if err != nil {
		return err
	}
	wait, stop := context.WithTimeout(ctx, dockerTimeout)
	defer stop()
	go func() {
		select {
		case <-ended: //nolint:errcheck // The daemon's log says why it ended.
			stop()
		case <-wait.Done():
		}
	}()
	_, err = in.Guest.Machine().Run(wait, machine.Command{Args: []string{"/bin/sh", "-c", "until grep -qs 'API listen' " + dockerLog + "; do sleep 0.5; done"}})
	if wait.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// spawn returns once the command runs. The channel gets its end, unless ctx ends first.
func spawn(ctx context.Context, in *sandbox.Sandbox, command machine.Command) (<-chan error, error) {
	if err := in.Admit(command); err != nil {
		return nil, err
	}
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		status, err := in.Guest.Machine().Spawn(ctx, command, sync.OnceFunc(func() { close(started) }))
		if err == nil && status != 0 {
			err = fmt.Errorf("the start command ended with exit status %d", status)
		}
		ended <- err
	}()
	select {
	case <-started:
		return ended, nil
	case err := <-ended:
		ended <- err
		return ended, err
	}
}

func (s Startup) awaitReady(ctx context.Context, in *sandbox.Sandbox, command machine.Command) error {
	if s.Ready == "" {
		return nil
	}
	command.Args = Shell(s.Ready, command.Env)
	if err := in.Admit(command); err != nil {
		return err
	}
	for pause := readyInterval; ; pause = min(pause*3/2, longestInterval) {
		status, err := in.Guest.Machine().Run(ctx, command)
		if err != nil || status == 0 {
			return cmp.Or(context.Cause(ctx), err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
