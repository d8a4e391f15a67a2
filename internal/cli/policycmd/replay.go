package policycmd

import (
	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/auditlog/replay"
	"postern/internal/cli/exit"
	"postern/internal/cli/filterflags"
	"postern/internal/cli/output"
)

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "replay --policy PATH AUDIT_DIR", Short: "List the past decisions that a policy would change", Args: cobra.ExactArgs(1),
		Long: `List the past decisions that a policy would change: in their answer, or in a credential
withheld, an alert, an ask or a mark. A record keeps only the values that its own policy
read, so for some the answer is unknown. AUDIT_DIR can also be the URL of a fleet's store.

Exit status: 0 none would change, 1 some would or might, 2 error.`,
		Example: `  postern policy replay --policy next.rego --since 7d --label team=evals audit/
  postern policy replay --guardrail company.rego audit/`,
	}
	rules, filter, format := ruleFlags(cmd), filterflags.Add(cmd), output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		own, guardrails, err := rules.load(cmd)
		if err != nil {
			return err
		}
		changes := []replay.Change{}
		progress, erase := output.Progress(cmd.ErrOrStderr(), "replaying")
		query := auditlog.Query{Dir: args[0], Filter: filter(), Progress: progress}
		totals, err := replay.Run(cmd.Context(), query, replay.Rules{Policy: own, Guardrails: guardrails}, func(c replay.Change) {
			if format.IsJSON() {
				changes = append(changes, c)
				return
			}
			erase()
			say(cmd, "%s", c)
		})
		erase()
		if err != nil {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, struct {
				replay.Totals
				Changes []replay.Change `json:"changes"`
			}{totals, changes})
		} else {
			printTotals(cmd, totals)
		}
		return exit.Error{Code: min(totals.Changed+totals.Unknown+len(totals.Doubts), 1)}
	}
	return cmd
}

func printTotals(cmd *cobra.Command, totals replay.Totals) {
	for _, doubt := range totals.Doubts {
		say(cmd, "doubt: %s", doubt)
	}
	say(cmd, "%s: %d would change, %d unknown", auditlog.Count(totals.Decisions, "decision"), totals.Changed, totals.Unknown)
}
