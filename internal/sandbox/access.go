//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/internal/machine"
	"postern/internal/sandbox/control"
	"postern/internal/sandbox/workspace"
)

// maxNotes bounds a receipt, whose lines a guest can cause.
const maxNotes = 200

// access is the operator's way into a running task.
type access struct {
	sandbox *Sandbox
	task    *Task
	started time.Time
	// ready is closed once the workspace is in.
	ready chan struct{}
	// writing is held, shared, while the guest's files are written to the host. See wait.
	writing sync.RWMutex
}

// wait returns when no copy is under way. After the guest was told to stop, none can start.
func (a *access) wait() {
	a.writing.Lock()
	defer a.writing.Unlock()
}

// enter waits for the task to be ready, and returns a context that ends with it at the latest.
func (a *access) enter(ctx context.Context) (context.Context, func(), error) {
	life := a.sandbox.Guest.life
	select {
	case <-a.ready:
	case <-life.Done():
	case <-ctx.Done():
	}
	if err := cmp.Or(context.Cause(life), ctx.Err()); err != nil {
		return nil, nil, err
	}
	if a.sandbox.held.Load() {
		return nil, nil, fmt.Errorf("the sandbox is paused: `postern sandbox resume %s` lets it go on", a.sandbox.Guest.ID)
	}
	if err := a.sandbox.AwaitRoom(ctx); err != nil {
		return nil, nil, err
	}
	both, cancel := context.WithCancel(life)
	stop := context.AfterFunc(ctx, cancel)
	return both, func() {
		stop()
		cancel()
	}, nil
}

// Describe answers also while the guest cannot.
func (a *access) Describe() control.Run {
	s := a.sandbox
	run := control.Run{ID: s.Guest.ID, Paused: s.held.Load(), Started: a.started, Command: a.task.args}
	if dir := s.options.Task.Workspace; dir != "" {
		run.Workspace, _ = filepath.Abs(dir) // It has been read.
	}
	return run
}

// Exec runs a command with the user, variables and folder of the task's own.
func (a *access) Exec(ctx context.Context, who string, order control.Command) (int, error) {
	s := a.sandbox
	if len(order.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	if name := s.Guest.SecretIn(strings.Join(slices.Concat(order.Args, order.Env, []string{order.Dir, order.User}), "\n")); name != "" {
		return 0, fmt.Errorf("the command or a variable holds the secret of credential %s, which must stay outside the guest: put it in single quotes, as in sh -c '...'", name)
	}
	ctx, leave, err := a.enter(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	command := a.task.defaults(s)
	command.Args, command.Env, command.User = order.Args, append(command.Env, order.Env...), cmp.Or(order.User, command.User)
	if filepath.IsAbs(order.Dir) {
		command.Dir = order.Dir
	} else {
		command.Dir = filepath.Join(command.Dir, order.Dir)
	}
	command.Stdin, command.Stdout, command.Stderr, command.Signals = order.Stdin, order.Stdout, order.Stderr, order.Signals
	if order.Terminal {
		command.Terminal = &machine.Terminal{Rows: order.Size.Rows, Cols: order.Size.Cols, Resize: order.Resizes}
	}
	record := s.commandRecord(command.Args, command.Env)
	record.Who = who
	if err := s.log.Write(record); err != nil {
		return 0, err
	}
	return s.Guest.Machine().Run(ctx, command)
}

// Copy moves a file or folder under the guards of a workspace.
func (a *access) Copy(ctx context.Context, order control.Copy) (control.Receipt, error) {
	g := a.sandbox.Guest
	if name := g.SecretIn(order.Remote + "\n" + order.User); name != "" {
		return control.Receipt{}, fmt.Errorf("the path holds the secret of credential %s, which must stay outside the guest", name)
	}
	hidden, err := g.hiddenPaths()
	if err != nil {
		return control.Receipt{}, err
	}
	ctx, leave, err := a.enter(ctx)
	if err != nil {
		return control.Receipt{}, err
	}
	defer leave()
	defaults := a.task.defaults(a.sandbox)
	place := machine.Place{User: cmp.Or(order.User, defaults.User), Dir: defaults.Dir, Path: order.Remote}
	if order.IsInward {
		return control.Receipt{}, a.copyIn(ctx, order, place, hidden)
	}
	return a.copyOut(ctx, order, place, slices.Concat(hidden, g.settingPaths(), withoutEmpty([]string{g.options.Task.History})))
}

func (a *access) copyIn(ctx context.Context, order control.Copy, to machine.Place, hidden []string) error {
	s := a.sandbox
	source, err := workspace.ScanSource(workspace.Options{Dir: order.Local, Secrets: s.Guest.credentials.Secrets(), Hide: hidden})
	if err != nil {
		return err
	}
	like, err := s.recordAccess("copy_in", order.Who, order.Remote)
	if err == nil {
		err = recordFiles(like, filesOf(source.Snapshot, audit.Added), s.log.Write)
	}
	if err != nil {
		return err
	}
	tar := source.Open()
	defer tar.Close()
	return s.Guest.Machine().CopyPathIn(ctx, to, source.Name, source.IsFile, tar)
}

func (a *access) copyOut(ctx context.Context, order control.Copy, from machine.Place, protected []string) (control.Receipt, error) {
	s := a.sandbox
	a.writing.RLock()
	defer a.writing.RUnlock()
	if err := context.Cause(ctx); err != nil {
		return control.Receipt{}, err
	}
	out, err := workspace.PrepareTarget(order.Local, order.Remote, cmp.Or(order.Limit, s.options.Task.OutLimit))
	if err != nil {
		return control.Receipt{}, err
	}
	out.Protect(protected...)
	like, err := s.recordAccess("copy_out", order.Who, order.Remote)
	if err != nil {
		return control.Receipt{}, err
	}
	open := func(ctx context.Context) (io.ReadCloser, error) { return s.Guest.Machine().CopyPathOut(ctx, from) }
	var report workspace.Report
	err = withTar(ctx, open, func(tar io.Reader) (err error) {
		report, err = out.ApplyIf(tar, func([]workspace.Change) error { return context.Cause(ctx) })
		return err
	})
	if err != nil {
		return control.Receipt{}, err
	}
	return a.receipt(order.Local, report), s.recordChanges(like, report.Changes)
}

// Pull brings the work so far to --out.
func (a *access) Pull(ctx context.Context, who string) (control.Receipt, error) {
	s, f := a.sandbox, a.task.files
	if f == nil || f.out == nil {
		return control.Receipt{}, errors.New("this run has no --out to pull to: use `postern sandbox cp " + s.Guest.ID + ":. DIR`")
	}
	a.writing.RLock()
	defer a.writing.RUnlock()
	ctx, leave, err := a.enter(ctx)
	if err != nil {
		return control.Receipt{}, err
	}
	defer leave()
	like, err := s.recordAccess("pull", who, "")
	if err != nil {
		return control.Receipt{}, err
	}
	report, err := f.bringBack(ctx, s, like)
	dir, _ := filepath.Abs(s.options.Task.Out) // It has been made.
	return a.receipt(dir, report), err
}

func (a *access) receipt(dir string, report workspace.Report) control.Receipt {
	notes := report.Lines()
	if more := len(notes) - maxNotes; more > 0 {
		notes = append(notes[:maxNotes], fmt.Sprintf("%d more lines are not shown", more))
	}
	return control.Receipt{Dir: dir, Changes: len(report.Changes), Notes: notes, IsPartial: len(report.Skipped) > 0}
}

// recordAccess notes a copy before it starts. It returns the pattern for the records of its files.
func (s *Sandbox) recordAccess(event, who, path string) (audit.Record, error) {
	return audit.Record{Event: event, Who: who}, s.log.Write(&audit.Record{Kind: audit.KindLifecycle, Event: event, Who: who, Path: path})
}
