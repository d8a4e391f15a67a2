package policycmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway"
	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/internal/preset"
	"postern/policy"
)

// A trial is traffic to ask a policy about.
type trial struct {
	headers, credentials []string
	body                 string
	sandbox              policy.Sandbox
	// agent is nil without --agent.
	agent *preset.Preset
}

type evaluated struct {
	Decision audit.Answer `json:"decision"`
	By       audit.Judge  `json:"by"`
	Reasons  []string     `json:"reasons"`
	Withhold []string     `json:"withhold"`
	Alerts   []string     `json:"alerts"`
	// Asks and Marks are empty unless the request is allowed.
	Asks  []string `json:"asks"`
	Marks []string `json:"marks"`
	// Lines and Input are those of the reading that settled it.
	Lines []policy.Line `json:"lines"`
	Input *policy.Input `json:"input"`
}

func eval() *cobra.Command {
	var t trial
	cmd := &cobra.Command{
		Use: "eval --policy PATH METHOD URL", Short: "Print the decision on one request, and the lines that made it", Args: cobra.ExactArgs(2),
		Long: "Print the decision on one request, and the lines that made it. Nothing is sent, so the\naddress guard is not asked.\n\nExit status: 0 allow or ask, 1 deny, 2 error.",
		Example: `  postern policy eval --policy egress.rego GET https://api.github.com/user
  postern policy eval --policy egress.rego POST https://api.example/graphql --body @query.json
  postern policy eval --policy egress.rego TCP db.example:5432
  postern policy eval --policy egress.rego DNS example.com`,
	}
	rules := ruleFlags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVarP(&t.headers, "header", "H", nil, "send the header `'NAME: VALUE'`")
	flags.StringVarP(&t.body, "body", "d", "", "send `TEXT` as the body, or the content of @FILE")
	flags.StringArrayVar(&t.credentials, "credential", nil, "say that the credential `NAME` would be attached")
	flags.StringToStringVar(&t.sandbox.Labels, "label", nil, "label the sandbox with `KEY=VALUE`")
	flags.StringArrayVar(&t.sandbox.Marks, "mark", nil, "say that an earlier request has set the mark `NAME`")
	phase, format := output.Choose(cmd, "phase", "ask in the `PHASE` task or setup", "task", "setup"), output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		own, guardrails, err := rules.load(cmd)
		if err == nil && own == nil {
			own, err = policy.Load(cmd.Context(), policy.Sources{})
		}
		if err != nil {
			return err
		}
		t.agent = rules.options.Agent
		t.sandbox.Phase = phase.String()
		t.sandbox.Marks = merge(nil, t.sandbox.Marks)
		result, err := t.run(cmd.Context(), append([]*policy.Policy{own}, guardrails...), strings.ToUpper(args[0]), args[1])
		if err != nil {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, result)
		} else {
			result.print(cmd)
		}
		return exit.Error{Code: map[audit.Answer]int{audit.Allow: 0, audit.Deny: 1}[result.Decision]}
	}
	return cmd
}

func (t trial) run(ctx context.Context, policies []*policy.Policy, method, target string) (*evaluated, error) {
	result := &evaluated{
		Decision: audit.Allow, By: audit.ByPolicy, Lines: []policy.Line{},
		Reasons: []string{}, Withhold: []string{}, Alerts: []string{}, Asks: []string{}, Marks: []string{},
	}
	kind, readings := policy.HTTP, []*policy.Input(nil)
	if method == "TCP" || method == "DNS" {
		host, port, err := hostname.Split(target)
		if err != nil || method == "TCP" && port == 0 {
			return nil, errors.New("write TCP HOST:PORT or DNS HOST")
		}
		kind, readings = policy.Kind(strings.ToLower(method)), []*policy.Input{{Host: host, Port: port, Type: "A", Sandbox: t.sandbox}}
	} else {
		request, body, err := t.request(ctx, method, target)
		if err != nil {
			return nil, err
		}
		readings, err = gateway.Inputs(request, body, t.sandbox, policies...)
		if err != nil {
			result.Decision, result.By, result.Reasons = audit.Deny, audit.ByGuard, []string{err.Error()}
			return result, nil //nolint:nilerr // The gateway's refusal is the answer.
		}
	}
	for i, p := range policies {
		for _, in := range readings {
			in.Credentials = t.credentialsAt(in.Host, in.Port)
			in.Time = time.Now().UTC()
			err := result.ask(ctx, p, kind, in)
			if err != nil || result.Decision == audit.Deny {
				result.By = audit.ByGuardrail
				if i == 0 {
					result.By = audit.ByPolicy
				}
				return result, err
			}
		}
	}
	return result, nil
}

// credentialsAt supposes, unless --credential is given, that the agent has the first of its keys that is for this host.
func (t trial) credentialsAt(host string, port uint16) []string {
	if t.agent == nil || len(t.credentials) > 0 {
		return t.credentials
	}
	for _, login := range t.agent.Logins {
		if slices.ContainsFunc(login.Credential.Hosts, func(p hostname.Pattern) bool { return p.Match(host, port) }) {
			return []string{login.Variable}
		}
	}
	return nil
}

func (t trial) request(ctx context.Context, method, target string) (*http.Request, []byte, error) {
	if !strings.Contains(target, "://") {
		target = "https://" + target
	}
	request, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil || hostname.DefaultPort(request.URL.Scheme) == 0 || request.URL.Host == "" {
		return nil, nil, errors.New("write a method and an http:// or https:// URL, as in GET https://example.com/")
	}
	for _, header := range t.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return nil, nil, errors.New("--header: write 'NAME: VALUE'")
		}
		request.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	body := []byte(t.body)
	if path, isFile := strings.CutPrefix(t.body, "@"); isFile {
		body, err = os.ReadFile(path)
		if err != nil {
			return nil, nil, fmt.Errorf("--body: %w", err)
		}
	}
	if len(body) > 0 && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", "application/json")
	}
	return request, body, nil
}

func (e *evaluated) ask(ctx context.Context, p *policy.Policy, kind policy.Kind, in *policy.Input) error {
	decision, err := p.Decide(ctx, kind, in)
	if err != nil {
		return fmt.Errorf("the policy failed, so the gateway would refuse: %w", err)
	}
	e.Withhold, e.Alerts = merge(e.Withhold, decision.Withhold), merge(e.Alerts, decision.Alerts)
	e.Asks = merge(e.Asks, decision.Asks)
	e.Marks = merge(e.Marks, decision.Marks)
	if decision.Allow && e.Input != nil {
		return nil
	}
	if !decision.Allow {
		e.Decision, e.Reasons = audit.Deny, []string{"no rule allows it"}
		e.Asks, e.Marks = []string{}, []string{}
	}
	if len(decision.Reasons) > 0 {
		e.Reasons = decision.Reasons
	}
	lines, err := p.Explain(ctx, kind, in)
	e.Input, e.Lines = in, append([]policy.Line{}, lines...)
	return err
}

func merge(have, more []string) []string {
	have = append(have, more...)
	slices.Sort(have)
	return slices.Compact(have)
}

func (e *evaluated) print(cmd *cobra.Command) {
	headline := string(e.Decision)
	if e.By != audit.ByPolicy {
		headline += " by " + string(e.By)
	}
	reasons := e.Reasons
	if len(e.Asks) > 0 {
		headline, reasons = "ask", e.Asks
	}
	say(cmd, "%s", strings.TrimSuffix(headline+": "+strings.Join(reasons, "; "), ": "))
	for _, name := range e.Marks {
		say(cmd, "mark: %s", name)
	}
	for _, name := range e.Withhold {
		say(cmd, "withhold: %s", name)
	}
	for _, message := range e.Alerts {
		say(cmd, "alert: %s", message)
	}
	for _, line := range e.Lines {
		printLine(cmd, line)
	}
}

func printLine(cmd *cobra.Command, line policy.Line) {
	indent := strings.Repeat("    ", line.Depth)
	place := strings.TrimSuffix(fmt.Sprintf("%s:%d", cmp.Or(line.File, "flag"), line.Line), ":0")
	outcome := "stopped at:"
	switch {
	case line.Held:
		outcome = "held:"
	case line.False:
		outcome = "is false:"
	}
	if line.Closest {
		place += " (closest)"
	}
	say(cmd, "  %s%s: %s %s", indent, place, line.Rule, outcome)
	for source := range strings.Lines(line.Text) {
		say(cmd, "      %s%s", indent, strings.ReplaceAll(strings.TrimRight(source, "\r\n"), "\t", "    "))
	}
	for value := range strings.Lines(line.Values) {
		say(cmd, "      %s# %s", indent, strings.TrimRight(value, "\n"))
	}
}
