// Package auditcmd has `postern audit`.
package auditcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/filterflags"
	"postern/internal/cli/output"
	"postern/internal/dirs"
	"postern/internal/text"
)

// Command returns `postern audit`.
func Command() *cobra.Command {
	cmd := output.Group("audit", "Read, verify and export audit records")
	cmd.Long = cmd.Short + ".\n\nWithout DIR, each command takes the folder that `postern run` uses without --audit.\n" +
		"In place of DIR, the URL of a fleet's store reads the records of all its servers."
	cmd.AddCommand(show(), verify(), verifyResult(), exportCommand(), provenance(), ui(), watchCommand(), key(), head(), prune())
	return cmd
}

func folder(args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	return dirs.Audit()
}

// filterFlags adds the flags that pick records, and returns how to make the query.
func filterFlags(cmd *cobra.Command) func(args []string) (auditlog.Query, error) {
	filter := filterflags.Add(cmd)
	return func(args []string) (auditlog.Query, error) {
		dir, err := folder(args)
		say := func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), "postern:", text.Line(line)) }
		q := auditlog.Query{Dir: dir, Filter: filter(), Damaged: func(err error) { say("skipped: " + err.Error()) }}
		q.Outage = func(err error) {
			if err == nil {
				say("the store is back")
			} else {
				say("the store cannot be read, so records wait until it is back: " + err.Error())
			}
		}
		return q, err
	}
}

// withProgress draws a bar during work, unless its output goes to the same terminal.
func withProgress(cmd *cobra.Command, q *auditlog.Query, printsAsItGoes bool) (erase func()) {
	if printsAsItGoes && output.IsTerminal(cmd.OutOrStdout()) || q.Follow {
		return func() {}
	}
	q.Progress, erase = output.Progress(cmd.ErrOrStderr(), "reading")
	return erase
}
