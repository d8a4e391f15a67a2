// Package sandboxcmd has `postern sandbox`, which operates running sandboxes.
package sandboxcmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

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

ls, exec, cp, pause and resume reach a running "postern run" of this user, or a server at
POSTERN_URL with POSTERN_API_KEY. pull is for a run, and create, fork, rm, protect, report
and result are for a server.
requests, approve and deny reach every sandbox that this user runs on this host.`
	cmd.AddCommand(list(), create(), execute(), copyFiles(), pull(), pause(), resume(), fork(), remove(), protect(), reportOutcome(), result(), requests(), approve(), deny())
	return cmd
}

func requests() *cobra.Command {
	var all bool
	cmd := &cobra.Command{Use: "requests", Short: "List the hosts that running tasks ask for, and the requests that rules hold", Args: cobra.NoArgs}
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
			printRequests(cmd.OutOrStdout(), list)
		}
		return err
	}
	return cmd
}

// printRequests gives a table of the requests for access, and then a paragraph for each held request.
func printRequests(out io.Writer, list []gateway.AccessRequest) {
	var paragraphs []string
	forAccess := slices.DeleteFunc(slices.Clone(list), func(r gateway.AccessRequest) bool { return r.Held != nil })
	if len(forAccess) > 0 {
		paragraphs = append(paragraphs, accessTable(forAccess))
	}
	for _, r := range list {
		if r.Held != nil {
			paragraphs = append(paragraphs, heldParagraph(r))
		}
	}
	fmt.Fprint(out, strings.Join(paragraphs, "\n"))
}

func accessTable(list []gateway.AccessRequest) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "REQUEST\tSANDBOX\tHOST\tSTATE\tREASON, IN THE TASK'S OWN WORDS")
	for _, r := range list {
		state := r.State + text.Line(grantLimits(r.Methods, r.Path, r.Once))
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.ID, r.Sandbox, hostname.Join(r.Host, r.Port), state, text.Line(r.Reason))
	}
	table.Flush()
	return out.String()
}

// grantLimits returns what narrows a grant, as the end of a sentence.
func grantLimits(methods []string, path string, once bool) (limits string) {
	if len(methods) > 0 {
		limits += ", with " + strings.ToUpper(strings.Join(methods, " or "))
	}
	if path != "" {
		limits += ", at or below " + path
	}
	if once {
		limits += ", once"
	}
	return limits
}

// heldParagraph starts every line with words of its own, so that a guest's text cannot pass for another request.
func heldParagraph(r gateway.AccessRequest) string {
	// Later line breaks are shown as escapes, so that a body cannot push its request off the screen.
	const maxBodyLines = 20
	var out strings.Builder
	field := func(name, value string) { fmt.Fprintf(&out, "  %-8s %s\n", name, text.Line(value)) }
	fmt.Fprintf(&out, "Request %s of sandbox %s %s\n", r.ID, r.Sandbox, text.Line(heldState(r)))
	field("sends", r.Held.Method+" "+r.Held.URL)
	field("held for", r.Reason)
	for _, facts := range r.Held.Facts {
		field("facts", string(facts))
	}
	if r.Held.BodySize > 0 {
		field("body", fmt.Sprintf("%d bytes, SHA-256 %s", r.Held.BodySize, r.Held.BodySHA256))
	}
	if r.Held.Body != "" {
		for _, line := range strings.SplitN(strings.TrimSuffix(r.Held.Body, "\n"), "\n", maxBodyLines) {
			field("", "| "+line)
		}
	}
	if r.State != "pending" {
		return out.String()
	}
	if r.Held.Incomplete {
		field("warning", "part of this request is not shown, and an approval sends all of it")
	}
	field("answer", "postern sandbox approve|deny "+r.ID)
	return out.String()
}

func heldState(r gateway.AccessRequest) string {
	switch {
	case r.State == "pending":
		return fmt.Sprintf("is held, and is refused in %s", max(0, time.Until(r.Expires)).Round(time.Second))
	case r.Who != "":
		return "was held, and " + r.State + " by " + r.Who
	}
	return "was held, and " + r.State
}

// answerFlags adds the flags that approve and deny share. The function that it returns completes grant from them.
func answerFlags(cmd *cobra.Command, grant *gateway.Grant, reasonUsage string) (complete func()) {
	cmd.Flags().StringVar(&grant.Reason, "reason", "", reasonUsage)
	claim := cmd.Flags().String("who", "", "record that you answer for `NAME`, as a chat bot does")
	return func() { grant.Who = control.OnBehalfOf(control.Operator(), *claim) }
}

func approve() *cobra.Command {
	var grant gateway.Grant
	cmd := &cobra.Command{
		Use:   "approve REQUEST",
		Short: "Send a held request, or open one host and port to one sandbox for a while",
		Long: `Send a held request, or open one host and port to one sandbox for a while. Deny rules,
guardrails and the address guard still apply. A held request is sent as it is, once,
so it takes no --for, --method or --path.`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	life := flags.Duration("for", gateway.DefaultGrantLife, "end the grant after `DURATION`, at most 24h")
	flags.StringSliceVar(&grant.Methods, "method", nil, "allow only this `METHOD` (repeatable)")
	flags.StringVar(&grant.Path, "path", "", "allow only `PATH` and what is below it")
	flags.BoolVar(&grant.Once, "once", false, "end the grant with the first request that uses it")
	complete := answerFlags(cmd, &grant, "record `TEXT` with the answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("path") && grant.Path == "" {
			return errors.New("--path is empty: name a path such as /docs, or leave the flag out to open them all")
		}
		if flags.Changed("for") {
			grant.For = *life
		}
		complete()
		r, err := control.Answer(cmd.Context(), args[0], true, grant)
		if err != nil {
			return err
		}
		if r.Held != nil {
			report(cmd, r, "may send "+r.Held.Method+" "+r.Held.URL+", once")
		} else {
			report(cmd, r, fmt.Sprintf("may reach %s for %s%s", hostname.Join(r.Host, r.Port), cmp.Or(grant.For, gateway.DefaultGrantLife), grantLimits(grant.Methods, grant.Path, grant.Once)))
		}
		return nil
	}
	return cmd
}

func deny() *cobra.Command {
	var grant gateway.Grant
	cmd := &cobra.Command{Use: "deny REQUEST", Short: "Turn a request down, or end its grant", Args: cobra.ExactArgs(1)}
	complete := answerFlags(cmd, &grant, "record `TEXT` with the answer; the task reads it in the refusal of a held request")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		complete()
		r, err := control.Answer(cmd.Context(), args[0], false, grant)
		if err != nil {
			return err
		}
		if r.Held != nil {
			report(cmd, r, "may not send "+r.Held.Method+" "+r.Held.URL)
		} else {
			report(cmd, r, "has no grant for "+hostname.Join(r.Host, r.Port))
		}
		return nil
	}
	return cmd
}

func report(cmd *cobra.Command, r gateway.AccessRequest, outcome string) {
	fmt.Fprintln(cmd.OutOrStdout(), "sandbox", r.Sandbox, text.Line(outcome))
}
