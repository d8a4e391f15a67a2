// Package policycmd has `postern policy`.
package policycmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/dns/hostname"
	"postern/gateway/registry"
	"postern/internal/cli/output"
	"postern/internal/text"
	"postern/policy"
)

// Command returns `postern policy`.
func Command() *cobra.Command {
	cmd := output.Group("policy", "Check, test, try, learn and replay Rego policies")
	cmd.AddCommand(check(), test(), eval(), learnCommand(), replay(), library())
	return cmd
}

func dataFlag(cmd *cobra.Command, sources *policy.Sources) {
	cmd.Flags().StringArrayVar(&sources.Data, "data", nil, "give the policy the JSON or YAML in `FILE`")
}

// sourceFlags adds the flags with which `postern run` makes a policy.
func sourceFlags(cmd *cobra.Command, sources *policy.Sources) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&sources.Paths, "policy", nil, "the Rego file, folder or OPA bundle at `PATH`")
	dataFlag(cmd, sources)
	patterns := func(list *[]hostname.Pattern) func(string) error {
		return func(given string) error {
			pattern, err := hostname.ParsePattern(given)
			*list = append(*list, pattern)
			return err
		}
	}
	flags.Func("allow", "also allow HTTP(S) to `HOST[:PORT]`", patterns(&sources.Allow))
	flags.Func("allow-tcp", "also allow a tunnel to `HOST:PORT`", patterns(&sources.AllowTCP))
	flags.Func("registry", "also allow downloads from `KIND[=URL]`", func(given string) error {
		spec, err := registry.ParseSpec(given)
		if err != nil {
			return err
		}
		gate, err := registry.Open([]registry.Spec{spec}, nil)
		sources.Registries = append(sources.Registries, gate.Origins()...)
		return err
	})
	cmd.MarkFlagsOneRequired("policy", "allow", "allow-tcp", "registry")
}

func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf(format, args...)))
}
