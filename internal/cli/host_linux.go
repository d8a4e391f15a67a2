package cli

import (
	"github.com/spf13/cobra"

	"postern/internal/cli/imagecmd"
	"postern/internal/cli/run"
	"postern/internal/cli/sandboxcmd"
	"postern/internal/cli/setup"
)

func hostCommands() []*cobra.Command {
	images := imagecmd.Command()
	images.AddCommand(run.Build())
	return []*cobra.Command{run.Command(), run.Proxy(), run.Serve(), run.Router(), sandboxcmd.Command(), images, setup.Command(), setup.Doctor()}
}
