// Package setup has the commands that prepare a host and check it.
package setup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"postern/internal/cli/exit"
	"postern/internal/machine/host"
	"postern/internal/machine/image"
	"postern/internal/preset"
)

// Command returns `postern setup`.
func Command() *cobra.Command {
	var opts image.Options
	var accepted bool
	var agentName string
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Build the kernel and image that guests boot",
		Long: `Build a guest kernel and a Debian image with bash, curl, git, Python and pip, from
this host's own package sources, and keep them in your cache. On a host with KVM,
also offer the official Firecracker release.

With --agent, build that coding agent's image, which adds Node, npm, gh, ripgrep
and the agent itself.

It is safe to interrupt, and does nothing if the image is there already.`,
		Example: `  postern setup
  postern setup --agent claude
  postern setup --name node --package nodejs --package npm`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var agent *preset.Preset
			if cmd.Flags().Changed("agent") {
				var err error
				agent, err = preset.Load(agentName)
				if err != nil {
					return err
				}
				opts.Name = cmp.Or(opts.Name, agent.Image())
				opts.Agent = new(image.Agent(agent.Install))
			}
			if len(opts.Packages) > 0 && opts.Name == "" {
				return errors.New("--package needs --name: name a new image, or pass --name default to change the default one")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			opts.Progress = cmd.ErrOrStderr()
			offer := offer{release: image.Firecracker(), accepted: accepted, useful: host.HasVirtualization(), out: opts.Progress}
			if in, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(in.Fd())) {
				offer.answers = in
			}
			err := prepare(ctx, opts, offer)
			if err != nil && ctx.Err() != nil {
				return exit.Error{Code: 130, Err: errors.New("interrupted: run `postern setup` again to finish")}
			}
			if err == nil {
				fmt.Fprintf(opts.Progress, "postern: try `%s`\n", firstRun(opts.Name, agent))
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&agentName, "agent", "", "build the image of the coding agent `NAME`: "+strings.Join(preset.Names(), ", ")+", or a preset's folder")
	flags.StringVar(&opts.Name, "name", "", "build the image `NAME`, for --image, and not the default one")
	flags.StringSliceVar(&opts.Packages, "package", nil, "add the Debian package `NAME` to the image (repeatable)")
	flags.BoolVar(&opts.Force, "force", false, "build again, with today's packages, even if the image is there")
	flags.BoolVar(&accepted, "firecracker", false, "download Firecracker without asking, if it is missing")
	return cmd
}

func prepare(ctx context.Context, opts image.Options, o offer) error {
	// Ask first, so that nobody has to wait for the question.
	wanted := o.decide(ctx)
	built, err := image.Build(ctx, opts)
	if err != nil {
		return err
	}
	fmt.Fprintf(o.out, "postern: the image is ready: Linux %s, %.19s\n", built.KernelRelease, built.ID)
	if wanted {
		if err := o.release.Install(ctx, o.out); err != nil {
			return err
		}
		fmt.Fprintf(o.out, "postern: Firecracker %s is ready\n", o.release.Version)
	}
	return nil
}

// firstRun is a command that uses the image.
func firstRun(name string, agent *preset.Preset) string {
	usual, rest := image.DefaultName, " -- uname -a"
	if agent != nil {
		usual, rest = agent.Image(), " --agent "+agent.Argument()+" --workspace . --out . -t -- "+agent.Command
	}
	if name != "" && name != usual {
		rest = " --image " + name + rest
	}
	return "postern run" + rest
}

// offer is the choice to download Firecracker.
type offer struct {
	release  image.Release
	accepted bool
	useful   bool      // this host's CPU can run it
	answers  io.Reader // nil if there is nobody to ask
	out      io.Writer
}

func (o offer) decide(ctx context.Context) bool {
	_, noFirecracker := image.Program("firecracker")
	_, noJailer := image.Program("jailer")
	switch {
	case noFirecracker == nil && noJailer == nil:
		return false
	case o.accepted:
		return true
	case !o.useful:
		return false
	case o.answers == nil:
		fmt.Fprintln(o.out, "postern: this host can run Firecracker: `postern setup --firecracker` downloads it")
		return false
	}
	fmt.Fprintf(o.out, "postern: this host can run Firecracker. Download %s? [y/N] ", o.release.URL)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(o.answers).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		return line == "y" || line == "yes"
	case <-ctx.Done():
		return false
	}
}
