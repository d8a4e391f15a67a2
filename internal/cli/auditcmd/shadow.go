package auditcmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/output"
	"postern/internal/text"
)

func showShadow(cmd *cobra.Command, q auditlog.Query, asJSON bool) error {
	erase := withProgress(cmd, &q, false)
	report, err := auditlog.SummarizeShadow(cmd.Context(), q)
	erase()
	if err != nil {
		return err
	}
	if len(report.Shadows) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern: no record in", text.Line(q.Dir), "that matches is of a sandbox with --shadow")
	}
	if asJSON {
		output.JSON(cmd, report)
		return nil
	}
	if len(report.Shadows) == 0 {
		return nil
	}
	say := func(format string, args ...any) {
		fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf(format, args...)))
	}
	for _, digest := range report.Shadows {
		say("shadow %.19s", digest)
	}
	say("%s: %d different, %d not judged", auditlog.Count(report.Decisions, "decision"), report.Different, report.NotJudged)
	for i, group := range report.Groups {
		if i == 0 || group.Kind != report.Groups[i-1].Kind {
			say("%s", group.Kind.Words())
		}
		reason := group.Reason
		if group.Kind == auditlog.NowAllowed && reason != "" {
			reason = "now refused: " + reason
		}
		say("%6d  %s", group.Count, strings.TrimSuffix(group.Host+": "+reason, ": "))
		say("        first: %s [%s %s]", group.Request, group.Sandbox, group.ID)
	}
	return nil
}
