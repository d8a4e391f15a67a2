//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"postern/audit"
	"postern/internal/sandbox/workspace"
)

// history is the folder of --history. A nil one has nothing to copy.
type history struct {
	folder    *workspace.History
	protected []string
}

func (g *Guest) prepareHistory() (*history, error) {
	o := g.options
	switch {
	case o.Task.History == "":
		return nil, nil
	case o.Agent == nil:
		return nil, errors.New("--history needs --agent, whose preset says which files are the history: add --agent NAME")
	case len(o.Agent.History) == 0:
		return nil, fmt.Errorf("--history has nothing to keep: the preset of %s lists no paths under `history`", o.Agent.Name)
	}
	hidden, err := g.hiddenPaths()
	if err != nil {
		return nil, err
	}
	folder, err := workspace.OpenHistory(workspace.Options{Dir: o.Task.History, Secrets: g.credentials.Secrets(), Hide: hidden}, o.Agent.History, o.Task.OutLimit)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(withoutEmpty([]string{o.Task.Workspace, o.Task.Out}), folder.Overlaps) {
		return nil, errors.New("--history needs a folder of its own, and not that of --workspace or --out: name another, which may lie inside them")
	}
	return &history{folder, slices.Concat(hidden, g.settingPaths())}, nil
}

func (h *history) copyIn(s *Sandbox) error {
	if h == nil {
		return nil
	}
	tar := h.folder.Open()
	defer tar.Close()
	return s.Guest.Machine().CopyHomeIn(s.Guest.life, s.Guest.Defaults().User, tar)
}

// copyOut may change the ending.
func (h *history) copyOut(s *Sandbox, ending Ending) Ending {
	if h == nil || ending.isInterrupt() || ending.Outcome == audit.Alerted {
		return ending
	}
	open := func(ctx context.Context) (io.ReadCloser, error) {
		return s.Guest.Machine().CopyHomeOut(ctx, s.Guest.Defaults().User, s.options.Agent.History)
	}
	var report workspace.Report
	err := withTar(context.Background(), open, func(tar io.Reader) (err error) {
		report, err = h.folder.Apply(tar, h.protected)
		return err
	})
	if err == nil {
		for _, line := range report.Lines() {
			s.notifier.Print("history: " + s.Guest.credentials.Redact(line))
		}
		err = s.recordChanges(audit.Record{Event: "history"}, report.Changes)
	}
	if err != nil {
		return Failure(errors.Join(ending.Err, fmt.Errorf("the agent's history did not come back (its status was %d): %w", ending.Exit, err)))
	}
	return ending
}
