//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/sandbox/workspace"
)

const (
	filesPerRecord = 1000
	// copyOutTimeout keeps a guest from holding the run open for ever.
	copyOutTimeout = 15 * time.Minute
	maxFileAlerts  = 20
)

// files is a task's workspace. A nil one has nothing to copy.
type files struct {
	base        *workspace.Snapshot
	out         *workspace.Out
	isProtected func(path string) bool
}

func (g *Guest) prepareFiles() (f *files, err error) {
	o := g.options
	if o.Task.Workspace == "" && len(o.Alarm.Protect)+len(o.Task.Exclude) > 0 {
		return nil, errors.New("--protect and --exclude are about a workspace: add --workspace DIR")
	}
	if o.Task.Workspace == "" && o.Task.Out == "" {
		return nil, nil
	}
	f = &files{}
	f.isProtected, err = workspace.Matcher("--protect", o.Alarm.Protect)
	if err != nil {
		return nil, err
	}
	state, err := dirs.State()
	if err != nil {
		return nil, err
	}
	// With one of these, a task could sign what only Postern should.
	keys := slices.DeleteFunc([]string{o.Policy.ApproverKey, o.Alarm.WebhookKey}, func(path string) bool { return path == "" })
	if o.Task.Workspace != "" {
		f.base, err = workspace.Scan(workspace.Options{Dir: o.Task.Workspace, Exclude: o.Task.Exclude, Secrets: g.credentials.Secrets(), Hide: append([]string{o.Audit.Dir, state}, keys...)})
	}
	if err != nil || o.Task.Out == "" {
		return f, err
	}
	f.out, err = workspace.PrepareOut(o.Task.Out, f.base, o.Task.OutLimit)
	if err != nil {
		return nil, err
	}
	// A task must not write the rules of the next one.
	own := slices.Concat(o.Policy.Paths, o.Policy.Shadow, o.Policy.Guardrails, o.Policy.Data, o.Network.CAs, keys, []string{o.Audit.Dir, state, o.File, o.Policy.BundleKey, o.Audit.Report})
	if o.Agent != nil {
		own = append(own, o.Agent.Dir)
	}
	f.out.Protect(slices.DeleteFunc(own, func(path string) bool { return path == "" })...)
	return f, nil
}

func (f *files) copyIn(s *Sandbox) error {
	if f == nil || f.base == nil {
		return nil
	}
	var present []audit.File
	for file := range f.base.Files() {
		present = append(present, audit.File{Path: file.Path, Change: audit.Present, SHA256: file.SHA256, Size: file.Size})
	}
	if err := recordFiles(present, s.log.Write); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(f.base.Pack(writer)) }()
	return s.Guest.Machine().CopyIn(s.Guest.life, s.Guest.Defaults().User, reader)
}

func recordFiles(all []audit.File, write func(*audit.Record) error) error {
	for some := range slices.Chunk(all, filesPerRecord) {
		if err := write(&audit.Record{Kind: audit.KindFile, Files: some}); err != nil {
			return err
		}
	}
	return nil
}

// copyOut records what the task changed, and brings it back. It may change the ending.
func (f *files) copyOut(s *Sandbox, ending Ending) Ending {
	if f == nil || ending.Outcome == audit.Failed && ending.Err == nil {
		return ending // The operator wants it to stop now.
	}
	m := s.Guest.Machine()
	kills := s.options.Alarm.OnAlert == config.Kill && len(s.options.Alarm.Protect) > 0
	var report workspace.Report
	var err error
	if f.out == nil || kills {
		err = withTar(m.CopyOut, func(tar io.Reader) (err error) {
			report.Changes, err = workspace.Compare(f.base, tar, s.options.Task.OutLimit)
			return err
		})
	}
	if err == nil && f.out != nil && (!kills || !slices.ContainsFunc(report.Changes, f.violates)) {
		err = withTar(m.CopyOut, func(tar io.Reader) (err error) {
			report, err = f.out.Apply(tar)
			return err
		})
	}
	switch {
	case err != nil && f.out == nil && len(s.options.Alarm.Protect) == 0:
		s.notifier.Always("the log does not list the files that the task changed: " + err.Error())
		return ending
	case err == nil:
		err = f.account(s, report)
	}
	if err != nil {
		return Failure(errors.Join(ending.Err, fmt.Errorf("the task's files did not come back (its status was %d): %w", ending.Exit, err)))
	}
	if kills && slices.ContainsFunc(report.Changes, f.violates) {
		return Ending{Outcome: audit.Alerted, Exit: ExitAlert, Reason: "the task changed a protected file"}
	}
	return ending
}

func withTar(open func(context.Context) (io.ReadCloser, error), read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), copyOutTimeout, fmt.Errorf("the guest took more than %s to send them", copyOutTimeout))
	defer cancel()
	tar, err := open(ctx)
	if err != nil {
		return err
	}
	defer tar.Close()
	return read(tar)
}

func (f *files) violates(change workspace.Change) bool {
	return audit.Change(change.Change) != audit.Added && f.isProtected(change.Path)
}

func (f *files) account(s *Sandbox, report workspace.Report) error {
	var changed []audit.File
	alerts := 0
	for _, change := range report.Changes {
		changed = append(changed, audit.File{Path: s.Guest.credentials.Redact(change.Path), Change: audit.Change(change.Change), SHA256: change.SHA256})
		if f.violates(change) && alerts < maxFileAlerts {
			alerts++
			s.Gateway.Alert("protected_file", "", "", fmt.Sprintf("the task %s the protected file %s", change.Change, change.Path))
		}
	}
	for _, skipped := range report.Skipped {
		s.notifier.Print(fmt.Sprintf("not brought back: %s: %s", skipped.Path, skipped.Reason))
	}
	for _, moved := range report.SetAside {
		s.notifier.Print(fmt.Sprintf("the old %s is now %s", moved.Path, moved.As))
	}
	err := recordFiles(changed, s.log.writeIfRoom)
	if errors.Is(err, ErrLogFull) {
		s.notifier.Always(fmt.Sprintf("the log does not list all %d files that the task changed: raise limits.log_size", len(changed)))
		return nil
	}
	return err
}
