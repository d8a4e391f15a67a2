package cli

import (
	"github.com/spf13/cobra"

	"postern/internal/cli/run"
	"postern/internal/cli/sandboxcmd"
	"postern/internal/cli/setup"
)

func hostCommands() []*cobra.Command {
	return []*cobra.Command{run.Command(), run.Proxy(), sandboxcmd.Command(), setup.Command(), setup.Doctor()}
}
