package policycmd

import (
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"postern/rego"
)

func library() *cobra.Command {
	return &cobra.Command{
		Use: "library DIR", Short: "Write out the Rego library, examples and input schemas", Args: cobra.ExactArgs(1),
		Long: "Write out the Rego library, examples and input schemas, to start from or for the stock opa.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.CopyFS(args[0], fs.FS(rego.Files)); err != nil {
				return fmt.Errorf("%w: name a new or empty folder", err)
			}
			say(cmd, "wrote lib, examples and schemas to %s", args[0])
			return nil
		},
	}
}
