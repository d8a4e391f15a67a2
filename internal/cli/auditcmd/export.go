package auditcmd

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/export"
	"postern/internal/auditlog/otlp"
	"postern/internal/cli/output"
	"postern/internal/text"
)

func exportCommand() *cobra.Command {
	var collector string
	cmd := &cobra.Command{Use: "export [DIR]", Short: "Write records as JSON Lines, CSV or OCSF events", Args: cobra.MaximumNArgs(1)}
	format := output.Choose(cmd, "format", "write `FORMAT`: jsonl, csv or ocsf", "jsonl", "csv", "ocsf")
	query := filterFlags(cmd)
	cmd.Flags().StringVar(&collector, "otlp", "", "instead, send the collector at `URL` what runs with that --otlp could not")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q, err := query(args)
		if err != nil {
			return err
		}
		if collector == "" {
			return exportRecords(cmd, q, format.String())
		}
		if cmd.Flags().NFlag() > 1 {
			return errors.New("--otlp sends all that is owed, so it takes no other flag")
		}
		if auditlog.IsStore(q.Dir) {
			return errors.New("--otlp does not apply to a store, since only a server's own folder knows what its collector is owed: run it there")
		}
		say := func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), "postern:", line) }
		sent, err := otlp.CatchUp(cmd.Context(), otlp.Config{Dir: q.Dir, URL: collector, Client: &http.Client{Timeout: time.Minute}, Notice: say})
		say("sent " + auditlog.Count(sent, "record"))
		return err
	}
	return cmd
}

func exportRecords(cmd *cobra.Command, q auditlog.Query, format string) error {
	defer withProgress(cmd, &q, true)()
	q.Damaged = nil // An export with holes must not look whole.
	if format == "csv" {
		table := export.NewCSV(cmd.OutOrStdout())
		return errors.Join(q.Each(cmd.Context(), func(r *audit.Record, _ []byte) error { return table.Write(r) }), table.Flush())
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	return errors.Join(q.Each(cmd.Context(), func(r *audit.Record, line []byte) error {
		if format == "ocsf" {
			event, err := export.OCSF(r, line)
			if err != nil {
				return err
			}
			line = []byte(text.SafeJSON(event))
		}
		_, _ = out.Write(line) // The error sticks.
		return out.WriteByte('\n')
	}), out.Flush())
}
