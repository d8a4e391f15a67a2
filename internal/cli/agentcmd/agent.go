// Package agentcmd is `postern agent`.
package agentcmd

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"postern/internal/cli/output"
	"postern/internal/preset"
)

// Command returns `postern agent`.
func Command() *cobra.Command {
	cmd := output.Group("agent", "List, read and copy the presets that --agent takes")
	cmd.AddCommand(&cobra.Command{
		Use: "ls", Short: "List the built-in presets", Args: cobra.NoArgs, RunE: list,
	}, &cobra.Command{
		Use: "show NAME", Short: "Print a preset's settings and rules", Args: cobra.ExactArgs(1), RunE: show,
	}, &cobra.Command{
		Use: "write NAME DIR", Short: "Copy a preset to a folder, to change it or to start another from it", Args: cobra.ExactArgs(2), RunE: write,
		Example: "  postern agent write claude ./my-agent\n  postern run --agent ./my-agent -t -- claude",
	})
	return cmd
}

func list(cmd *cobra.Command, _ []string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tINSTALLS\tKEY")
	for _, name := range preset.Names() {
		p, err := preset.Load(name)
		if err != nil {
			return err
		}
		var variables []string
		for _, login := range p.Logins {
			variables = append(variables, login.Variable)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", name, strings.Join(p.Install.NPM, " "), strings.Join(variables, " or "))
	}
	return table.Flush()
}

func show(cmd *cobra.Command, args []string) error {
	p, err := preset.Load(args[0])
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "==> %s <==\n%s\n==> %s <==\n%s", preset.SettingsFile, p.YAML, preset.RulesFile, p.Rego)
	return err
}

func write(cmd *cobra.Command, args []string) error {
	dir := args[1]
	if err := preset.Write(args[0], dir); err != nil {
		return err
	}
	if !preset.IsFolder(dir) {
		dir = "./" + dir
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "wrote %s and %s: use them with --agent %s\n", preset.SettingsFile, preset.RulesFile, dir)
	return err
}
