// Package policycmd has `postern policy`.
package policycmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/internal/cli/output"
	"postern/internal/text"
	"postern/policy"
)

// Command returns `postern policy`.
func Command() *cobra.Command {
	cmd := output.Group("policy", "Check, test, try, learn and replay Rego policies")
	cmd.AddCommand(check(), test(), eval(), learnCommand(), replayCommand(), library())
	return cmd
}

func dataFlag(cmd *cobra.Command, sources *policy.Sources) {
	cmd.Flags().StringArrayVar(&sources.Data, "data", nil, "give the policy the JSON or YAML in `FILE`")
}

func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf(format, args...)))
}
