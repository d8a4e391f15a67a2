package policycmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/learn"
	"postern/internal/cli/output"
)

func learnCommand() *cobra.Command {
	var filter auditlog.Filter
	cmd := &cobra.Command{
		Use: "learn AUDIT_DIR", Short: "Print a policy that allows what was allowed", Args: cobra.ExactArgs(1),
		Long: `Print a small policy that allows what was allowed, with what was refused as comments.
Read it before you use it: it also allows whatever a task should not have done.`,
		Example: `  postern run --mode observe --audit trial -- ./task.sh
  postern policy learn trial > egress.rego`,
	}
	cmd.Flags().StringSliceVar(&filter.Sandboxes, "sandbox", nil, "learn only from the sandbox `ID`")
	cmd.Flags().StringToStringVar(&filter.Labels, "label", nil, "learn only from sandboxes with the label `KEY=VALUE`")
	kind, format := output.Choose(cmd, "package", "print the `PACKAGE` http or tcp", "http", "tcp"), output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		learner := learn.New()
		progress, erase := output.Progress(cmd.ErrOrStderr(), "reading")
		err := auditlog.Query{Dir: args[0], Filter: filter, Progress: progress}.Each(cmd.Context(), func(r *audit.Record, _ []byte) error { return learner.Add(r) })
		erase()
		if err != nil {
			return err
		}
		learned := learner.Result()
		switch {
		case format.IsJSON():
			output.JSON(cmd, learned)
		case kind.String() == "tcp":
			fmt.Fprint(cmd.OutOrStdout(), learned.TCP)
		default:
			fmt.Fprint(cmd.OutOrStdout(), learned.HTTP)
		}
		return nil
	}
	return cmd
}
