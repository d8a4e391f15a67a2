package sandboxcmd

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"postern/internal/server/client"
)

func protect() *cobra.Command {
	return &cobra.Command{
		Use: "protect SANDBOX PATH...", Short: "Note what a guest's paths hold now, so that its result lists what changes there", Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := call[client.None](cmd, http.MethodPost, "/postern/v1"+pathOf(args[0])+"/protect", map[string][]string{"paths": args[1:]})
			return explain(args[0], err)
		},
	}
}

func reportOutcome() *cobra.Command {
	var said struct {
		Outcome string            `json:"outcome,omitempty"`
		Labels  map[string]string `json:"labels,omitempty"`
	}
	cmd := &cobra.Command{
		Use: "report SANDBOX", Short: "Record a task's outcome and your own labels, also after it has ended", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := call[client.None](cmd, http.MethodPost, "/postern/v1"+pathOf(args[0])+"/report", said)
			return err
		},
	}
	cmd.Flags().StringVar(&said.Outcome, "outcome", "", "`WORD` is passed, failed, error or skipped")
	cmd.Flags().StringToStringVar(&said.Labels, "label", nil, "set your own label `KEY=VALUE`")
	return cmd
}

func result() *cobra.Command {
	return &cobra.Command{
		Use: "result SANDBOX", Short: "Print a task's signed result, for `postern audit verify-result`", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			signed, err := call[json.RawMessage](cmd, http.MethodGet, "/postern/v1"+pathOf(args[0])+"/result", client.None{})
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\n", signed)
			}
			return err
		},
	}
}
