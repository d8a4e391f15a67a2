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
	hidden, err := g.hiddenPaths()
	if err != nil {
		return nil, err
	}
	if o.Task.History != "" {
		hidden = append(hidden, o.Task.History)
	}
	if o.Task.Workspace != "" {
		f.base, err = workspace.Scan(workspace.Options{Dir: o.Task.Workspace, Exclude: o.Task.Exclude, Secrets: g.credentials.Secrets(), Hide: hidden})
	}
	if err != nil || o.Task.Out == "" {
		return f, err
	}
	f.out, err = workspace.PrepareOut(o.Task.Out, f.base, o.Task.OutLimit)
	if err != nil {
		return nil, err
	}
	f.out.Protect(slices.Concat(hidden, g.settingPaths())...)
	return f, nil
}

// hiddenPaths are never copied, in either direction. With one of the keys, a task could sign what only Postern should.
func (g *Guest) hiddenPaths() ([]string, error) {
	o := g.options
	state, err := dirs.State()
	return withoutEmpty([]string{o.Audit.Dir, state, o.Policy.ApproverKey, o.Alarm.WebhookKey}), err
}

// settingPaths are never written: a task must not write the rules of the next one.
func (g *Guest) settingPaths() []string {
	o := g.options
	own := slices.Concat(o.Policy.Paths, o.Policy.Shadow, o.Policy.Guardrails, o.Policy.Data, o.Network.CAs, []string{o.File, o.Policy.BundleKey, o.Audit.Report})
	if o.Agent != nil {
		own = append(own, o.Agent.Dir)
	}
	return withoutEmpty(own)
}

func withoutEmpty(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// packed returns what pack writes.
func packed(pack func(io.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(pack(writer)) }()
	return reader
}

func (f *files) copyIn(s *Sandbox) error {
	if f == nil || f.base == nil {
		return nil
	}
	var present []audit.File
	for file := range f.base.Files() {
		present = append(present, audit.File{Path: file.Path, Change: audit.Present, SHA256: file.SHA256, Size: file.Size})
	}
	if err := recordFiles(audit.Record{}, present, s.log.Write); err != nil {
		return err
	}
	tar := packed(f.base.Pack)
	defer tar.Close()
	return s.Guest.Machine().CopyIn(s.Guest.life, s.Guest.Defaults().User, tar)
}

func recordFiles(like audit.Record, all []audit.File, write func(*audit.Record) error) error {
	for some := range slices.Chunk(all, filesPerRecord) {
		record := like
		record.Kind, record.Files = audit.KindFile, some
		if err := write(&record); err != nil {
			return err
		}
	}
	return nil
}

// copyOut records what the task changed, and brings it back. It may change the ending.
func (f *files) copyOut(s *Sandbox, ending Ending) Ending {
	if f == nil || ending.isInterrupt() {
		return ending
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
	alerts := 0
	for _, change := range report.Changes {
		if f.violates(change) && alerts < maxFileAlerts {
			alerts++
			s.Gateway.Alert("protected_file", "", "", fmt.Sprintf("the task %s the protected file %s", change.Change, change.Path))
		}
	}
	for _, line := range report.Lines() {
		s.notifier.Print(line)
	}
	return s.recordChanges(audit.Record{}, report.Changes)
}

// recordChanges writes file records that have the other fields of like.
func (s *Sandbox) recordChanges(like audit.Record, changes []workspace.Change) error {
	var changed []audit.File
	for _, change := range changes {
		changed = append(changed, audit.File{Path: s.Guest.credentials.Redact(change.Path), Change: audit.Change(change.Change), SHA256: change.SHA256})
	}
	err := recordFiles(like, changed, s.log.writeIfRoom)
	if errors.Is(err, ErrLogFull) {
		s.notifier.Always(fmt.Sprintf("the log does not list all %d files that the task changed: raise limits.log_size", len(changed)))
		return nil
	}
	return err
}
