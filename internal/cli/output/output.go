// Package output has what commands share in how they answer.
package output

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"postern/internal/text"

	"github.com/spf13/cobra"
)

// Group returns a command that only holds others. A mistyped one is an error.
func Group(name, short string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("there is no command %q: did you mean `%s %s`?", args[0], cmd.CommandPath(), near[0])
			}
			return fmt.Errorf("there is no command %q: see `%s --help`", args[0], cmd.CommandPath())
		},
	}
}

// A Choice is a flag with a few values.
type Choice struct {
	value   string
	allowed []string
}

// Choose adds a flag whose default is the first of allowed.
func Choose(cmd *cobra.Command, name, usage string, allowed ...string) *Choice {
	c := &Choice{allowed[0], allowed}
	cmd.Flags().Var(c, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return c
}

// Format adds --format text|json.
func Format(cmd *cobra.Command) *Choice {
	return Choose(cmd, "format", "print `FORMAT`: text or json", "text", "json")
}

// IsJSON reports whether the user chose json.
func (c *Choice) IsJSON() bool { return c.value == "json" }

func (c *Choice) String() string { return c.value }

// Type implements pflag.Value.
func (c *Choice) Type() string { return "string" }

// Set implements pflag.Value.
func (c *Choice) Set(value string) error {
	c.value = strings.ToLower(value)
	if !slices.Contains(c.allowed, c.value) {
		return fmt.Errorf("use one of %s", strings.Join(slices.DeleteFunc(slices.Clone(c.allowed), func(s string) bool { return s == "" }), ", "))
	}
	return nil
}

// JSON prints a document, with all that a terminal would act on escaped.
func JSON[T any](cmd *cobra.Command, document T) {
	encoded, _ := json.MarshalIndent(document, "", "  ") // Commands print only plain structs.
	fmt.Fprintln(cmd.OutOrStdout(), text.SafeJSON(encoded))
}

// JSONLine is JSON on one line.
func JSONLine[T any](document T) string {
	encoded, _ := json.Marshal(document) // Commands print only plain structs.
	return text.SafeJSON(encoded)
}
