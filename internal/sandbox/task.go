//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/machine"
	"postern/internal/machine/image"
)

// A Task is one command in a sandbox of its own.
type Task struct {
	args    []string
	files   *files
	history *history
}

// NewTask checks all that can be checked before a boot.
func (g *Guest) NewTask(args []string) (*Task, error) {
	if name := g.options.Task.SaveImage; name != "" {
		if g.options.Machine.VMM == machine.None {
			return nil, errors.New("--save-image needs a virtual machine: --vmm none has no disk")
		}
		if err := image.CheckName(name); err != nil {
			return nil, err
		}
	}
	if name := g.SecretIn(strings.Join(args, "\n") + "\n" + g.options.Task.Setup); name != "" {
		return nil, fmt.Errorf("the command holds the secret of credential %s: your shell expanded its variable. Put the command in single quotes, as in sh -c '...'", name)
	}
	if err := g.recoverFolders(); err != nil {
		return nil, err
	}
	history, err := g.prepareHistory()
	if err != nil {
		return nil, err
	}
	files, err := g.prepareFiles()
	return &Task{args, files, history}, err
}

// Run boots the guest, runs the command with the input, output and signals of streams,
// and brings the workspace back. It calls starting just before the command starts.
func (t *Task) Run(s *Sandbox, streams machine.Command, starting func()) Ending {
	operator := &access{sandbox: s, task: t, started: time.Now(), ready: make(chan struct{})}
	s.access = operator
	if err := t.prepare(s); err != nil {
		return Failure(err)
	}
	close(operator.ready)
	m, defaults := s.Guest.Machine(), t.defaults(s)
	if limit := s.options.Task.Timeout; limit > 0 {
		timeout := Ending{Outcome: audit.Timeout, Exit: ExitTimeout, Reason: "--timeout is " + limit.String()}
		defer time.AfterFunc(limit, func() { s.Guest.Stop(timeout) }).Stop()
	}
	streams.Args, streams.Env, streams.User, streams.Dir = t.args, defaults.Env, defaults.User, defaults.Dir
	ending := s.runCommands(streams, starting)
	if gaveUp := s.gaveUp.Load(); gaveUp != nil && ending.Outcome != audit.Alerted {
		ending = *gaveUp
	}
	// An alert may have come in the command's last moment.
	s.Gateway.Close()
	s.Guest.Stop(ending)
	operator.wait()
	if first := s.Guest.Wait(); first.Outcome == audit.Alerted {
		return first
	}
	if m.Err() != nil {
		return ending
	}
	s.ports.close()
	if s.held.Load() {
		_ = m.Resume() // A failure shows below.
	}
	if t.hasWorkToFetch(s) && !ending.isInterrupt() {
		if err := s.awaitRoomToFinish(); err != nil {
			return Failure(errors.Join(ending.Err, fmt.Errorf("the task's files did not come back (its status was %d): %w", ending.Exit, err)))
		}
	}
	ending = t.files.copyOut(s, ending)
	ending = t.history.copyOut(s, ending)
	if name := s.options.Task.SaveImage; name != "" && (ending.Outcome != audit.Exited || ending.Exit != 0) {
		s.notifier.Always("the image " + name + " is not saved, because the command did not succeed")
	} else if name != "" {
		if err := s.saveImage(name); err != nil {
			return Failure(err)
		}
	}
	return ending
}

func (t *Task) hasWorkToFetch(s *Sandbox) bool {
	return t.files != nil || t.history != nil || s.options.Task.SaveImage != ""
}

// defaults returns the variables, user and folder that the task's commands start with.
func (t *Task) defaults(s *Sandbox) machine.Command {
	command := s.Guest.Defaults()
	if t.files != nil {
		command.Dir = s.Guest.Machine().WorkspaceDir()
	}
	return command
}

func (t *Task) prepare(s *Sandbox) error {
	if err := s.Guest.Boot(false); err != nil {
		return err
	}
	if err := s.Begin(); err != nil {
		return err
	}
	if err := t.files.copyIn(s); err != nil {
		return err
	}
	if err := t.history.copyIn(s); err != nil {
		return err
	}
	for _, port := range s.options.Task.Publish {
		address, err := s.Publish(port.Host, port.Guest)
		if err != nil {
			return err
		}
		s.notifier.Always(fmt.Sprintf("the guest's port %d is at %s", port.Guest, address))
	}
	return nil
}

func (s *Sandbox) runCommands(command machine.Command, starting func()) Ending {
	if script := s.options.Task.Setup; script != "" {
		setup := command
		// The task's command owns stdin and stdout.
		setup.Args, setup.Stdin, setup.Stdout, setup.Terminal = []string{"/bin/sh", "-c", script}, nil, command.Stderr, nil
		status, err := s.exec(s.Guest.life, setup)
		if err == nil && status != 0 {
			err = fmt.Errorf("--setup exited with status %d, so the command was not run", status)
		}
		if err == nil {
			err = s.Gateway.BeginTask()
		}
		if err != nil {
			return Failure(err)
		}
	}
	starting()
	status, err := s.exec(s.Guest.life, command)
	if errors.Is(err, machine.ErrStopped) {
		err = fmt.Errorf("%w before its command ended: it powered off, crashed or ran out of --memory", err)
	}
	if err != nil {
		return Failure(err)
	}
	return Ending{Outcome: audit.Exited, Exit: status}
}
