//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/machine/space"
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

	mu      sync.Mutex // keeps pulls apart, and guards alerted
	alerted map[workspace.Change]bool
}

func (g *Guest) prepareFiles() (f *files, err error) {
	o := g.options
	if o.Task.Workspace == "" && len(o.Alarm.Protect)+len(o.Task.Exclude) > 0 {
		return nil, errors.New("--protect and --exclude are about a workspace: add --workspace DIR")
	}
	if o.Task.Workspace == "" && o.Task.Out == "" {
		return nil, nil
	}
	f = &files{alerted: map[workspace.Change]bool{}}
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

// recoverFolders puts right what a killed run left in this one's folders, before anything reads them.
func (g *Guest) recoverFolders() error {
	task, said := g.options.Task, map[string]bool{}
	for _, dir := range withoutEmpty([]string{task.Workspace, task.Out, task.History}) {
		notes, err := workspace.Recover(dir)
		for _, note := range notes {
			if !said[note] {
				g.profile.Notifier.Print(note)
			}
			said[note] = true
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hiddenPaths are never copied, in either direction. With one of the keys, a task could sign what only Postern should.
func (g *Guest) hiddenPaths() ([]string, error) {
	o := g.options
	state, err := dirs.State()
	return withoutEmpty([]string{o.Audit.Dir, state, o.Policy.ApproverKey, o.Alarm.WebhookKey}), err
}

// CopyOptions keep secrets and Postern's own files out of a copy of dir.
func (g *Guest) CopyOptions(dir string) (workspace.Options, error) {
	hidden, err := g.hiddenPaths()
	return workspace.Options{Dir: dir, Secrets: g.credentials.Secrets(), Hide: hidden}, err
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

func (f *files) copyIn(s *Sandbox) error {
	if f == nil || f.base == nil {
		return nil
	}
	for _, note := range f.base.Notes {
		s.notifier.Print(note)
	}
	if err := recordFiles(audit.Record{}, filesOf(f.base, audit.Present), s.log.Write); err != nil {
		return err
	}
	tar := f.base.Open()
	defer tar.Close()
	return s.Guest.Machine().CopyIn(s.Guest.life, s.Guest.Defaults().User, tar)
}

func filesOf(snapshot *workspace.Snapshot, change audit.Change) (all []audit.File) {
	for file := range snapshot.Files() {
		all = append(all, audit.File{Path: file.Path, Change: change, SHA256: file.SHA256, Size: file.Size})
	}
	return all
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
	report, err := f.bringBack(context.Background(), s, audit.Record{})
	for _, line := range report.Lines() {
		s.notifier.Print(line)
	}
	switch {
	case err == nil:
		return ending
	case errors.Is(err, errProtected):
		return Ending{Outcome: audit.Alerted, Exit: ExitAlert, Reason: errProtected.Error()}
	case f.out == nil && len(s.options.Alarm.Protect) == 0:
		s.notifier.Always("the log does not list the files that the task changed: " + err.Error())
		return ending
	}
	return Failure(errors.Join(ending.Err, fmt.Errorf("the task's files did not come back (its status was %d): %w", ending.Exit, err)))
}

var errProtected = errors.New("the task changed a protected file")

// bringBack judges the guest's workspace, writes it to --out if there is one, and records it in records like like.
func (f *files) bringBack(ctx context.Context, s *Sandbox, like audit.Record) (report workspace.Report, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// What is judged is what is written: a guest that was asked twice could answer in two ways.
	admit := func(changes []workspace.Change) error {
		if s.options.Alarm.OnAlert == config.Kill && slices.ContainsFunc(changes, f.violates) {
			return errProtected
		}
		return context.Cause(ctx)
	}
	err = withTar(ctx, s.Guest.Machine().CopyOut, func(tar io.Reader) (err error) {
		if f.out != nil {
			report, err = f.out.ApplyIf(tar, admit)
			return err
		}
		report.Changes, err = workspace.Compare(f.base, tar, s.options.Task.OutLimit)
		return cmp.Or(err, admit(report.Changes))
	})
	if err != nil && !errors.Is(err, errProtected) {
		return report, err
	}
	f.raiseAlerts(s, report.Changes)
	return report, cmp.Or(s.recordChanges(like, report.Changes), err)
}

func withTar(ctx context.Context, open func(context.Context) (io.ReadCloser, error), read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, copyOutTimeout, fmt.Errorf("the guest took more than %s to send them", copyOutTimeout))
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

// raiseAlerts raises one for each new violation. An earlier pull may have seen some.
func (f *files) raiseAlerts(s *Sandbox, changes []workspace.Change) {
	alerts := 0
	for _, change := range changes {
		if f.violates(change) && !f.alerted[change] && alerts < maxFileAlerts {
			alerts++
			f.alerted[change] = true
			s.Gateway.Alert("protected_file", "", "", fmt.Sprintf("the task %s the protected file %s", change.Change, change.Path))
		}
	}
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
	if space.IsFull(err) {
		s.notifier.Always(fmt.Sprintf("the log does not list all %d files that the task changed: %v", len(changed), err))
		return nil
	}
	return err
}
