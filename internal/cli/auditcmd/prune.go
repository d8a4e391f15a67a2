package auditcmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/cli/exit"
	"postern/internal/cli/filterflags"
	"postern/internal/cli/output"
	"postern/internal/dirs"
	"postern/internal/text"
)

func prune() *cobra.Command {
	var options audit.PruneOptions
	cmd := &cobra.Command{
		Use: "prune --older-than AGE [DIR]", Short: "Remove old records, and sign for that in the ledger", Args: cobra.MaximumNArgs(1),
		Long: "Remove old records, and sign for that in the ledger, so that the rest still verifies.\nAltered streams are evidence and stay.",
	}
	cmd.Flags().Func("older-than", "remove what is older than `AGE`, such as 90d", func(given string) error {
		age, err := filterflags.ParseAge(given)
		options.Before = time.Now().Add(-age)
		return err
	})
	cmd.Flags().BoolVar(&options.Unsealed, "unsealed", false, "also remove streams whose writer died")
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "only say what would go")
	_ = cmd.MarkFlagRequired("older-than") // The flag exists.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := folder(args)
		if err == nil {
			options.KeyFile, err = dirs.AuditKey()
		}
		if err != nil {
			return err
		}
		if auditlog.IsStore(dir) {
			return errors.New("prune does not apply to a store, whose trails are never changed: run it on each server's own folder")
		}
		var erase func()
		options.Progress, erase = output.Progress(cmd.ErrOrStderr(), "verifying")
		removed, report, err := audit.Prune(cmd.Context(), dir, options)
		erase()
		verb := "removed"
		if options.DryRun {
			verb = "would remove"
		}
		for _, r := range removed {
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s of %s (%s)\n", verb, auditlog.Count(r.Records, "record"), text.Line(r.Sandbox), auditlog.Size(r.Bytes))
		}
		if err == nil && len(report.Alterations) > 0 {
			return exit.Error{Code: 1, Err: errors.New("the folder was altered, and those streams stay: `postern audit verify` names them")}
		} else if err == nil && len(removed) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "nothing is old enough to remove")
		}
		return err
	}
	return cmd
}
