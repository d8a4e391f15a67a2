package sandboxcmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/output"
	"postern/internal/sandbox/control"
	"postern/internal/server/client"
	"postern/internal/text"
)

// A listed is a server's sandbox or a run, as JSON.
type listed struct {
	ID        string            `json:"sandboxID"`
	Profile   string            `json:"templateID"`
	State     string            `json:"state"`
	EndAt     time.Time         `json:"endAt,omitzero"`
	Metadata  map[string]string `json:"metadata"`
	StartedAt time.Time         `json:"startedAt,omitzero"`
	Command   []string          `json:"command,omitempty"`
	Workspace string            `json:"workspace,omitempty"`
}

func list() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List this user's running `postern run`s, and this key's sandboxes on a server", Args: cobra.NoArgs}
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		runs, runsErr := listRuns(cmd)
		hasServer := client.FromEnvironment().Key != ""
		var served []listed
		var servedErr error
		if hasServer {
			served, servedErr = call[[]listed](cmd, http.MethodGet, "/v2/sandboxes?limit=1000000", client.None{})
		}
		if servedErr != nil && len(runs) == 0 {
			return servedErr
		}
		var tables []string
		if hasServer && servedErr == nil {
			tables = append(tables, table(served, "SANDBOX\tPROFILE\tSTATE\tTIMEOUT\tMETADATA", servedRow))
		}
		if len(runs) > 0 {
			tables = append(tables, table(runs, "SANDBOX\tSTATE\tSTARTED\tWORKSPACE\tCOMMAND", runRow))
		}
		switch {
		case format.IsJSON():
			output.JSON(cmd, append(append([]listed{}, served...), runs...))
		case len(tables) == 0:
			fmt.Fprintln(cmd.ErrOrStderr(), "postern: no `postern run` is running. For a server's sandboxes, set POSTERN_API_KEY")
		default:
			fmt.Fprint(cmd.OutOrStdout(), strings.Join(tables, "\n"))
		}
		return errors.Join(runsErr, servedErr)
	}
	return cmd
}

func listRuns(cmd *cobra.Command) (all []listed, err error) {
	runs, err := control.Runs(cmd.Context())
	for _, run := range runs {
		state := "running"
		if run.Paused {
			state = "paused"
		}
		all = append(all, listed{ID: run.ID, State: state, StartedAt: run.Started, Command: run.Command, Workspace: run.Workspace})
	}
	return all, err
}

func table(all []listed, heading string, row func(io.Writer, listed)) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, heading)
	for _, s := range all {
		row(columns, s)
	}
	columns.Flush()
	return out.String()
}

func servedRow(w io.Writer, s listed) {
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", s.ID, s.Profile, s.State, s.EndAt.Format(time.RFC3339), text.Line(auditlog.LabelText(s.Metadata)))
}

func runRow(w io.Writer, s listed) {
	const maxCommand = 60
	command := text.Shorten(strings.Join(s.Command, " "), maxCommand)
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", s.ID, s.State, s.StartedAt.Format(time.RFC3339), text.Line(cmp.Or(s.Workspace, "-")), text.Line(command))
}
