//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/machine"
)

// A Task is one command in a sandbox of its own.
type Task struct {
	sandbox *Sandbox
	args    []string
	env     []string
	files   *files
}

// NewTask checks all that can be checked before a boot.
func (s *Sandbox) NewTask(args []string) (*Task, error) {
	if err := s.machineConfig().Validate(); err != nil {
		return nil, err
	}
	if name := s.secretIn(strings.Join(args, "\n") + "\n" + s.options.Task.Setup); name != "" {
		return nil, fmt.Errorf("the command holds the secret of credential %s: your shell expanded its variable. Put the command in single quotes, as in sh -c '...'", name)
	}
	env, err := s.guestEnvironment()
	if err != nil {
		return nil, err
	}
	files, err := s.prepareFiles()
	return &Task{s, args, env, files}, err
}

// Run boots, runs the command with the input, output and signals of streams,
// and brings the workspace back. It calls starting just before the command starts.
func (t *Task) Run(streams machine.Command, starting func()) Ending {
	s := t.sandbox
	m, err := s.boot()
	if err == nil {
		err = t.files.copyIn(m)
	}
	if err != nil {
		return Failure(err)
	}
	if limit := s.options.Task.Timeout; limit > 0 {
		timeout := Ending{Outcome: audit.Timeout, Exit: ExitTimeout, Reason: "--timeout is " + limit.String()}
		defer time.AfterFunc(limit, func() { s.Stop(timeout) }).Stop()
	}
	streams.Args, streams.Env, streams.User = t.args, t.env, s.options.Task.User
	if t.files != nil {
		streams.Dir = m.WorkspaceDir()
	}
	ending := t.runCommands(streams, starting)
	if gaveUp := s.gaveUp.Load(); gaveUp != nil && ending.Outcome != audit.Alerted {
		ending = *gaveUp
	}
	// An alert may have come in the command's last moment.
	s.Close()
	s.Stop(ending)
	if first := s.Wait(); first.Outcome == audit.Alerted {
		return first
	}
	if m.Err() != nil {
		return ending
	}
	return t.files.copyOut(m, ending)
}

func (t *Task) runCommands(command machine.Command, starting func()) Ending {
	s := t.sandbox
	if script := s.options.Task.Setup; script != "" {
		setup := command
		// The task's command owns stdin and stdout.
		setup.Args, setup.Stdin, setup.Stdout, setup.Terminal = []string{"/bin/sh", "-c", script}, nil, command.Stderr, nil
		status, err := s.exec(s.life, phaseSetup, setup)
		if err == nil && status != 0 {
			err = fmt.Errorf("--setup exited with status %d, so the command was not run", status)
		}
		if err == nil {
			err = s.BeginTask()
		}
		if err != nil {
			return Failure(err)
		}
	}
	starting()
	status, err := s.exec(s.life, phaseTask, command)
	if errors.Is(err, machine.ErrStopped) {
		err = fmt.Errorf("%w before its command ended: it powered off, crashed or ran out of --memory", err)
	}
	if err != nil {
		return Failure(err)
	}
	return Ending{Outcome: audit.Exited, Exit: status}
}
