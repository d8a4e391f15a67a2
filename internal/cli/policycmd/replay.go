package policycmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/policy"
)

// A change is a past decision that the new policy makes differently, or may.
type change struct {
	Sandbox string       `json:"sandbox"`
	ID      string       `json:"id"`
	Time    time.Time    `json:"time"`
	Request string       `json:"request"`
	Was     audit.Answer `json:"was"`
	// Now is "unknown" if the record lacks a fact.
	Now     audit.Answer `json:"now"`
	Reasons []string     `json:"reasons,omitempty"`
	Lacks   []string     `json:"lacks,omitempty"`
}

const unknown audit.Answer = "unknown"

func replay() *cobra.Command {
	var sources policy.Sources
	cmd := &cobra.Command{
		Use: "replay --policy PATH AUDIT_DIR", Short: "List the past decisions that a policy would change", Args: cobra.ExactArgs(1),
		Long: `List the past decisions that a policy would change. A record keeps only the values
that its own policy read, so for some the answer is unknown.

Exit status: 0 none would change, 1 some would or might, 2 error.`,
	}
	sourceFlags(cmd, &sources)
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		next, err := policy.Load(cmd.Context(), sources)
		if err != nil {
			return err
		}
		var result struct {
			Decisions int      `json:"decisions"`
			Changed   int      `json:"changed"`
			Unknown   int      `json:"unknown"`
			Changes   []change `json:"changes"`
		}
		result.Changes = []change{}
		stored := auditlog.NewPolicies(args[0])
		progress, erase := output.Progress(cmd.ErrOrStderr(), "replaying")
		err = auditlog.Query{Dir: args[0], Progress: progress}.Each(cmd.Context(), func(r *audit.Record, _ []byte) error {
			if r.Verdict == "" {
				return nil
			}
			result.Decisions++
			c, err := compare(cmd.Context(), next, stored, r)
			if err != nil || c.Now == c.Was {
				return err
			}
			if c.Now == unknown {
				result.Unknown++
			} else {
				result.Changed++
			}
			erase()
			if format.IsJSON() {
				result.Changes = append(result.Changes, c)
			} else {
				say(cmd, "%s", c)
			}
			return nil
		})
		erase()
		if err != nil {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, result)
		} else {
			say(cmd, "%s: %d would change, %d unknown", auditlog.Count(result.Decisions, "decision"), result.Changed, result.Unknown)
		}
		return exit.Error{Code: min(result.Changed+result.Unknown, 1)}
	}
	return cmd
}

func compare(ctx context.Context, next *policy.Policy, stored auditlog.Policies, r *audit.Record) (c change, err error) {
	c = change{Sandbox: r.Sandbox, ID: r.ID, Time: r.Time, Request: auditlog.Subject(r), Was: r.Verdict}
	c.Lacks, err = lacks(ctx, next, r)
	if err == nil && len(c.Lacks) > 0 {
		// What the old policy asked for too was truly absent.
		var absent []string
		var old *policy.Policy
		old, err = stored.Get(ctx, r.Policy)
		if err == nil {
			absent, err = lacks(ctx, old, r)
		}
		c.Lacks = slices.DeleteFunc(c.Lacks, func(name string) bool { return slices.Contains(absent, name) })
	}
	if err != nil || len(c.Lacks) > 0 {
		c.Now = unknown
		return c, err
	}
	var failure error
	c.Now, c.Reasons, failure = auditlog.Derive(ctx, next, r)
	if failure != nil {
		c.Reasons = []string{"the policy fails: " + failure.Error()}
	}
	return c, nil
}

func lacks(ctx context.Context, p *policy.Policy, r *audit.Record) (all []string, err error) {
	for _, input := range auditlog.Inputs(r) {
		names, err := p.Lacks(ctx, policy.Kind(r.Kind), input)
		if err != nil {
			return nil, err
		}
		all = merge(all, names)
	}
	return all, nil
}

func (c change) String() string {
	line := fmt.Sprintf("%s -> %s  %s", c.Was, c.Now, c.Request)
	if len(c.Lacks) > 0 {
		line += ": the record lacks " + strings.Join(c.Lacks, ", ")
	} else if len(c.Reasons) > 0 {
		line += ": " + strings.Join(c.Reasons, "; ")
	}
	return fmt.Sprintf("%s [%s %s]", line, c.Sandbox, c.ID)
}
