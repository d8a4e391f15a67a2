// Package sandboxcmd has `postern sandbox`, which operates running sandboxes.
package sandboxcmd

import (
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"postern/dns/hostname"
	"postern/gateway"
	"postern/internal/cli/output"
	"postern/internal/sandbox/control"
	"postern/internal/text"
)

// Command returns `postern sandbox`.
func Command() *cobra.Command {
	cmd := output.Group("sandbox", "Operate running sandboxes, and answer their requests")
	cmd.Long = cmd.Short + `.

Most of these call a server, at POSTERN_URL with POSTERN_API_KEY. requests, approve
and deny are the operator's: they reach every sandbox that this user runs on this host.`
	cmd.AddCommand(list(), create(), execute(), copyFile(), pause(), resume(), fork(), remove(), requests(), approve(), deny())
	return cmd
}

func requests() *cobra.Command {
	var all bool
	cmd := &cobra.Command{Use: "requests", Short: "List the hosts that running tasks ask for", Args: cobra.NoArgs}
	format := output.Format(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "also list those that were answered")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := control.Requests(cmd.Context())
		list = slices.DeleteFunc(list, func(r gateway.AccessRequest) bool { return !all && r.State != "pending" })
		switch {
		case format.IsJSON():
			output.JSON(cmd, list)
		case len(list) == 0:
			fmt.Fprintln(cmd.ErrOrStderr(), "postern: no request is waiting")
		default:
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			defer table.Flush()
			fmt.Fprintln(table, "REQUEST\tSANDBOX\tHOST\tSTATE\tREASON, IN THE TASK'S OWN WORDS")
			for _, r := range list {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.ID, r.Sandbox, hostname.Join(r.Host, r.Port), r.State, text.Line(r.Reason))
			}
		}
		return err
	}
	return cmd
}

func approve() *cobra.Command {
	grant := gateway.Grant{Who: control.Operator()}
	cmd := &cobra.Command{
		Use:   "approve REQUEST",
		Short: "Open one host and port to one sandbox, for a while",
		Long:  "Open one host and port to one sandbox, for a while. Deny rules, guardrails and the\naddress guard still apply.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := control.Answer(cmd.Context(), args[0], true, grant)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "sandbox %s may reach %s for %s\n", r.Sandbox, hostname.Join(r.Host, r.Port), grant.For)
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&grant.For, "for", gateway.DefaultGrantLife, "end the grant after `DURATION`, at most 24h")
	cmd.Flags().StringSliceVar(&grant.Methods, "method", nil, "allow only this `METHOD` (repeatable)")
	return cmd
}

func deny() *cobra.Command {
	return &cobra.Command{
		Use: "deny REQUEST", Short: "Turn a request down, or end its grant", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := control.Answer(cmd.Context(), args[0], false, gateway.Grant{Who: control.Operator()})
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "sandbox %s has no grant for %s\n", r.Sandbox, hostname.Join(r.Host, r.Port))
			}
			return err
		},
	}
}
