package policycmd

import (
	"errors"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/policy"
)

const dataOutsideGuardrail = "in a run, --data does not reach a guardrail: keep this in the guardrail's folder, as data.json or data.yaml"

type checked struct {
	OK       bool            `json:"ok"`
	Digest   string          `json:"digest,omitempty"`
	Errors   policy.Problems `json:"errors"`
	Warnings policy.Problems `json:"warnings"`
}

func check() *cobra.Command {
	var sources policy.Sources
	var strict bool
	cmd := &cobra.Command{
		Use: "check PATH...", Short: "Compile a policy against the input schemas", Args: cobra.MinimumNArgs(1),
		Long: `Compile a policy against the input schemas. A mistyped field, package or rule name
is an error. A rule that allows every host or port, that can never hold, or that
a request can step around gets a warning, with the form that holds.

Exit status: 0 sound, 1 not, 2 it could not be checked.`,
	}
	dataFlag(cmd, &sources)
	cmd.Flags().BoolVar(&sources.Guardrail, "as-guardrail", false, "check it as a guardrail")
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources.Paths = args
		result := checked{Errors: policy.Problems{}, Warnings: policy.Problems{}}
		if p, err := policy.Load(cmd.Context(), sources); err == nil {
			result.Digest, result.Warnings = p.Digest(), append(result.Warnings, p.Warnings()...)
			if sources.Guardrail && len(sources.Data) > 0 {
				result.Warnings = append(result.Warnings, policy.Problem{File: sources.Data[0], Message: dataOutsideGuardrail})
			}
			result.OK = !strict || len(result.Warnings) == 0
		} else if !errors.As(err, &result.Errors) {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, result)
		} else {
			result.print(cmd)
		}
		if !result.OK {
			return exit.Error{Code: 1}
		}
		return nil
	}
	return cmd
}

func (c checked) print(cmd *cobra.Command) {
	for _, problem := range c.Errors {
		say(cmd, "error: %s", problem)
	}
	for _, problem := range c.Warnings {
		say(cmd, "warning: %s", problem)
	}
	if c.OK {
		say(cmd, "ok: %s, %s", c.Digest, auditlog.Count(len(c.Warnings), "warning"))
	}
}
