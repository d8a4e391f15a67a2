package auditcmd

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/internal/auditlog/board"
	"postern/internal/cli/output"
	"postern/internal/text"
)

func show() *cobra.Command {
	var follow, summary, alerts, shadow bool
	var sentTo, by string
	cmd := &cobra.Command{
		Use: "show [DIR]", Short: "Print records, a summary, or whether anything was sent to a host", Args: cobra.MaximumNArgs(1),
		Example: `  postern audit show --decision deny --since 1h
  postern audit show --summary --label team=evals --format json
  postern audit show --sent-to pastebin.example
  postern audit show --shadow --since 7d`,
	}
	query, format := filterFlags(cmd), output.Format(cmd)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for new records")
	cmd.Flags().BoolVar(&summary, "summary", false, "add up what each sandbox and each label did")
	cmd.Flags().StringVar(&by, "by", "", "with --summary, add up for each value of the callers' metadata `KEY`")
	cmd.Flags().BoolVar(&alerts, "alerts", false, "print only alerts, and look for sandboxes that pass each other messages")
	cmd.Flags().StringVar(&sentTo, "sent-to", "", "answer yes, no or unknown: did anything go to `HOST[:PORT]`?")
	cmd.Flags().BoolVar(&shadow, "shadow", false, "add up where the shadow policy answered otherwise")
	cmd.MarkFlagsMutuallyExclusive("summary", "alerts", "sent-to", "shadow")
	cmd.MarkFlagsMutuallyExclusive("summary", "follow", "sent-to", "shadow")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q, err := query(args)
		q.Follow = follow
		switch {
		case err != nil:
			return err
		case by != "" && !summary:
			return errors.New("--by groups a summary: add --summary")
		case summary:
			return showSummary(cmd, q, by, format.IsJSON())
		case shadow:
			return showShadow(cmd, q, format.IsJSON())
		case cmd.Flags().Changed("sent-to"):
			return showSent(cmd, q, sentTo, format.IsJSON())
		}
		return showRecords(cmd, q, alerts, format.IsJSON())
	}
	return cmd
}

func showRecords(cmd *cobra.Command, q auditlog.Query, onlyAlerts, asJSON bool) error {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	defer out.Flush()
	defer withProgress(cmd, &q, true)()
	q.Idle = func() { out.Flush() }
	shown := 0
	write := func(r *audit.Record, line []byte) error {
		if !asJSON && r.Kind.IsSigned() {
			return nil
		} else if !asJSON {
			line = appendText(out.AvailableBuffer(), r)
		}
		shown++
		_, _ = out.Write(line) // The error sticks.
		return out.WriteByte('\n')
	}
	visit := write
	if onlyAlerts {
		visit = alertsOnly(&q, write)
	}
	err := q.Each(cmd.Context(), visit)
	if shown == 0 && err == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern: no record in", text.Line(q.Dir), "matches")
	}
	return err
}

// alertsOnly widens q, since the detector must see the writers too, and filters the alerts itself.
func alertsOnly(q *auditlog.Query, write func(*audit.Record, []byte) error) func(*audit.Record, []byte) error {
	passes, detector := q.Matcher(), board.ForLog(q.Dir)
	q.Filter = auditlog.Filter{}
	return func(r *audit.Record, line []byte) error {
		for _, found := range detector.Add(r) {
			if !passes(found) {
				continue
			}
			if err := write(found, []byte(output.JSONLine(found))); err != nil {
				return err
			}
		}
		// One that a server recorded live is found again above.
		if passes(r) && r.Kind == audit.KindAlert && r.Alert != board.Name {
			return write(r, line)
		}
		return nil
	}
}

func appendText(line []byte, r *audit.Record) []byte {
	const wordWidth = 9
	word, rest := auditlog.Describe(r)
	line = append(r.Time.UTC().AppendFormat(line, "2006-01-02T15:04:05.000Z"), ' ')
	return append(line, text.Line(r.Sandbox+" "+word+strings.Repeat(" ", max(1, wordWidth-len(word)))+rest)...)
}

func showSent(cmd *cobra.Command, q auditlog.Query, host string, asJSON bool) error {
	pattern, err := hostname.ParsePattern(host)
	if err != nil {
		return fmt.Errorf("--sent-to: %w", err)
	}
	erase := withProgress(cmd, &q, false)
	sent, err := auditlog.SentTo(cmd.Context(), q, pattern)
	erase()
	if err != nil {
		return err
	}
	if asJSON {
		output.JSON(cmd, sent)
		return nil
	}
	out := cmd.OutOrStdout()
	reached := auditlog.Count(sent.Requests, "request")
	if sent.Messages > 0 {
		reached += " and " + auditlog.Count(sent.Messages, "WebSocket message")
	}
	fmt.Fprintf(out, "%s: %s reached %s, with %s out and %s in; %d refused\n",
		sent.Answer, reached, pattern, auditlog.Size(sent.BytesOut), auditlog.Size(sent.BytesIn), sent.Refused)
	for _, list := range []struct {
		name  string
		items []string
	}{{"sandbox", sent.Sandboxes}, {"policy", sent.Policies}, {"doubt", sent.Doubts}} {
		for _, item := range list.items {
			fmt.Fprintf(out, "  %-8s%s\n", list.name, text.Line(item))
		}
	}
	return nil
}
