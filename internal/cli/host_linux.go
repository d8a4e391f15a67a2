package cli

import (
	"github.com/spf13/cobra"

	"postern/internal/cli/imagecmd"
	"postern/internal/cli/run"
	"postern/internal/cli/sandboxcmd"
	"postern/internal/cli/setup"
)

func hostCommands() []*cobra.Command {
	return []*cobra.Command{run.Command(), run.Proxy(), run.Serve(), sandboxcmd.Command(), imagecmd.Command(), setup.Command(), setup.Doctor()}
}
