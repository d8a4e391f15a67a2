package auditcmd

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/output"
	"postern/internal/text"
)

func showSummary(cmd *cobra.Command, q auditlog.Query, by string, asJSON bool) error {
	erase := withProgress(cmd, &q, false)
	z, err := auditlog.Summarize(cmd.Context(), q)
	erase()
	if err != nil {
		return err
	}
	if by != "" {
		showGroups(cmd, z.ByMetadata(by), asJSON)
		return nil
	}
	if asJSON {
		output.JSON(cmd, struct {
			Sandboxes []*auditlog.Summary      `json:"sandboxes"`
			Labels    []*auditlog.LabelSummary `json:"labels"`
		}{z.Sandboxes(), z.Labels()})
		return nil
	}
	out := cmd.OutOrStdout()
	if len(z.Sandboxes()) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern: no record in", text.Line(q.Dir), "matches")
	}
	for _, s := range z.Sandboxes() {
		fmt.Fprintln(out, text.Line(strings.TrimSpace(fmt.Sprintf("sandbox %s  %s  %s", s.Sandbox, s.Started.Format(time.RFC3339), auditlog.LabelText(s.Labels)))))
		outcome := string(s.Outcome)
		if s.Exit != nil {
			outcome += fmt.Sprint(", status ", *s.Exit)
		}
		row(out, "outcome", strings.TrimSuffix(outcome+": "+s.Reason, ": "))
		row(out, "reported", strings.TrimSpace(string(s.Reported.Outcome)+" "+auditlog.LabelText(s.Reported.Labels)))
		printTotals(out, s.Totals)
	}
	printGroups(out, "label", z.Labels())
	return nil
}

func showGroups(cmd *cobra.Command, groups []*auditlog.LabelSummary, asJSON bool) {
	if !asJSON {
		printGroups(cmd.OutOrStdout(), "metadata", groups)
		return
	}
	output.JSON(cmd, struct {
		Groups []*auditlog.LabelSummary `json:"groups"`
	}{groups})
}

func printGroups(out io.Writer, kind string, groups []*auditlog.LabelSummary) {
	for _, group := range groups {
		fmt.Fprintf(out, "%s %s  sandboxes: %d\n", kind, text.Line(group.Label), group.Sandboxes)
		row(out, "outcomes", counts(group.Outcomes))
		row(out, "reported", counts(group.Reported))
		printTotals(out, group.Totals)
	}
}

func printTotals(out io.Writer, t auditlog.Totals) {
	row(out, "traffic", fmt.Sprintf("%d allowed, %d refused, %d out of scope, %s dropped", t.Requests, t.Refusals, t.OutOfScope, auditlog.Count(t.DroppedPackets, "packet")))
	if t.Messages > 0 {
		row(out, "WebSockets", auditlog.Count(t.Messages, "message")+" allowed")
	}
	if t.Held > 0 {
		row(out, "held", fmt.Sprintf("%s: %d approved, %d turned down or not answered", auditlog.Count(t.Held, "request"), t.Held-t.Unapproved, t.Unapproved))
	}
	row(out, "marks", counts(t.Marks))
	for _, host := range slices.Sorted(maps.Keys(t.Hosts)) {
		use := t.Hosts[host]
		row(out, "host", fmt.Sprintf("%s: %d allowed, %d refused, %s out, %s in", host, use.Allowed, use.Refused, auditlog.Size(use.BytesOut), auditlog.Size(use.BytesIn)))
	}
	row(out, "credentials", counts(t.Credentials))
	row(out, "commands", counts(t.Commands))
	row(out, "tool calls", counts(t.ToolCalls))
	if t.TokenTotal() > 0 {
		row(out, "tokens", fmt.Sprintf("%d in, %d out%s", t.TokensIn, t.TokensOut, t.TokenDetail()))
	}
	row(out, "files", counts(t.Files))
	row(out, "alerts", counts(t.Alerts))
	fmt.Fprintln(out)
}

func row(out io.Writer, name, value string) {
	if value != "" {
		fmt.Fprintf(out, "  %-13s%s\n", name, text.Line(value))
	}
}

func counts(byName map[string]int64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, byName[name]))
	}
	return strings.Join(parts, ", ")
}
