package policycmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/policy"
)

func test() *cobra.Command {
	var sources policy.Sources
	var threshold float64
	cmd := &cobra.Command{
		Use: "test PATH...", Short: "Run a policy's Rego tests, with coverage", Args: cobra.MinimumNArgs(1),
		Long: "Run a policy's Rego tests, with coverage.\n\nExit status: 0 all passed, 1 some did not, 2 error or no tests.",
	}
	dataFlag(cmd, &sources)
	cmd.Flags().Float64Var(&threshold, "threshold", 0, "fail if the coverage is under `PERCENT`")
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources.Paths = args
		report, err := policy.Test(cmd.Context(), sources)
		if err != nil {
			return err
		} else if len(report.Tests) == 0 {
			return errors.New("there are no tests: name the folder that holds them, and start each test rule's name with test_")
		}
		outcomes := map[string]int{}
		for _, t := range report.Tests {
			outcomes[t.Outcome]++
		}
		failed := outcomes["fail"] + outcomes["error"]
		if format.IsJSON() {
			output.JSON(cmd, report)
		} else {
			printTests(cmd, report)
			say(cmd, "%d passed, %d failed, %d skipped; coverage %.0f%%", outcomes["pass"], failed, outcomes["skip"], report.Coverage)
		}
		if failed > 0 {
			return exit.Error{Code: 1}
		} else if report.Coverage < threshold {
			return exit.Error{Code: 1, Err: fmt.Errorf("the coverage is under --threshold %g", threshold)}
		}
		return nil
	}
	return cmd
}

func printTests(cmd *cobra.Command, report *policy.TestReport) {
	for _, t := range report.Tests {
		if t.Outcome == "pass" {
			continue
		}
		say(cmd, "%s %s:%d %s %s", strings.ToUpper(t.Outcome), t.File, t.Line, t.Name, t.Message)
		for line := range strings.Lines(t.Output) {
			say(cmd, "    %s", strings.TrimRight(line, "\n"))
		}
	}
	for _, file := range report.Files {
		if len(file.Missed) > 0 {
			say(cmd, "%s: no test runs lines %s", file.File, strings.Trim(fmt.Sprint(file.Missed), "[]"))
		}
	}
}
