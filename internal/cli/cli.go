// Package cli is the postern command.
package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/cli/agentcmd"
	"postern/internal/cli/auditcmd"
	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/internal/cli/policycmd"
	"postern/internal/text"
	"postern/internal/version"
)

// exitError is the status of any failure that a command gives no other meaning.
const exitError = 2

// Root returns the command and all below it.
func Root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := output.Group("postern", "Run an agent's code in a microVM whose only way out is its own gateway")
	root.Long = root.Short + ".\n\nStart with `postern setup`, then `postern run --allow example.com -- curl https://example.com/`."
	root.Version, root.SilenceErrors, root.SilenceUsage, root.Args = version.String(), true, true, cobra.ArbitraryArgs
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see `%s --help`)", err, cmd.CommandPath())
	})
	root.AddCommand(hostCommands()...)
	root.AddCommand(agentcmd.Command(), policycmd.Command(), auditcmd.Command(), &cobra.Command{
		Use: "version", Short: "Print the release and its commit", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "postern", version.String()) },
	})
	return root
}

// Main runs one command line and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := Root()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	if err == nil {
		return 0
	}
	code := exitError
	if chosen, ok := errors.AsType[exit.Error](err); ok {
		code, err = chosen.Code, chosen.Err
	}
	if err != nil {
		prefix := "postern: "
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, prefix+text.Line(line))
			prefix = "  "
		}
	}
	return code
}
