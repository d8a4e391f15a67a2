//go:build linux

// Package run has the commands that run one sandbox.
package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"postern/audit"
	"postern/internal/cli/exit"
	"postern/internal/cli/terminal"
	"postern/internal/config"
	"postern/internal/machine"
	"postern/internal/machine/host"
	"postern/internal/notice"
	"postern/internal/sandbox"
)

// Command returns `postern run`.
func Command() *cobra.Command {
	var options config.Options
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command in a microVM whose only way out is its gateway",
		Long: `Run a command in a microVM whose only way out is its gateway. All that no flag or
policy allows is refused, and everything is recorded.

The exit status is the command's own, or 125 (Postern failed), 124 (--timeout),
123 (the task gave up) or 122 (an alert stopped it).`,
		Example: `  postern run --allow example.com -- curl https://example.com/
  postern run --allow api.github.com --secret GITHUB_TOKEN@api.github.com -- \
      sh -c 'curl -H "Authorization: Bearer $GITHUB_TOKEN" https://api.github.com/user'
  postern run --registry pypi --workspace . --out . -t -- bash`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return failed(errors.New("there is no command to run: put it after --, as in `postern run -- uname -a`"))
			}
			if err := options.ReadFile(cmd.Flags()); err != nil {
				return failed(err)
			}
			return runTask(cmd, options, args)
		},
	}
	cmd.Flags().SetInterspersed(false)
	bind(cmd, &options, config.ForRun)
	return cmd
}

// bind gives cmd its flags, and help that shows them in groups.
func bind(cmd *cobra.Command, options *config.Options, which config.Command) {
	own := cmd.Flags().FlagUsagesWrapped(120)
	groups := options.Bind(cmd.Flags(), which)
	if own != "" {
		groups = "\nFlags:\n" + own + groups
	}
	cmd.PreRun = func(*cobra.Command, []string) { tuneRuntime() }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return failed(fmt.Errorf("%w (see `%s --help`)", config.FlagError(err), cmd.CommandPath()))
	})
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		_, err := fmt.Fprintf(cmd.OutOrStderr(), "Usage:\n  %s %s\n\nExamples:\n%s\n%s", cmd.Parent().CommandPath(), cmd.Use, cmd.Example, groups)
		return err
	})
}

func failed(err error) error { return exit.Error{Code: sandbox.ExitFailed, Err: err} }

func runTask(cmd *cobra.Command, options config.Options, args []string) error {
	notifier := notice.New(cmd.ErrOrStderr())
	defer notifier.Close()
	profile, guest, err := prepare(cmd.Context(), options, notifier)
	if err != nil {
		return failed(err)
	}
	task, err := guest.NewTask(args)
	if err != nil {
		return failed(err)
	}
	var running atomic.Bool
	forwarded := make(chan os.Signal, 8)
	go relaySignals(guest, profile.Reload, catchSignals(), forwarded, &running, notifier)
	s, err := guest.Open(cmd.Context(), sandbox.Order{})
	if err != nil {
		return failed(err)
	}

	streams := machine.Command{Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Signals: forwarded}
	if options.Task.Terminal {
		resizes, size := terminal.Resizes(), terminal.Size()
		streams.Terminal = &machine.Terminal{Rows: size.Rows, Cols: size.Cols, Resize: resizes}
	}
	restore := func() {}
	ending := task.Run(s, streams, func() {
		running.Store(true)
		// A script has `postern sandbox ls`, and keeps stderr for its command.
		if term.IsTerminal(int(os.Stderr.Fd())) {
			fmt.Fprintf(cmd.ErrOrStderr(), "postern: this is sandbox %s: `postern sandbox exec|cp|pull` reach it while it runs\n", guest.ID)
		}
		if options.Task.Terminal {
			var isRaw bool
			restore, isRaw = terminal.MakeRaw()
			notifier.Raw.Store(isRaw)
		}
	})
	restore()
	notifier.Raw.Store(false)
	return finish(s, ending, notifier)
}

func prepare(ctx context.Context, options config.Options, notifier *notice.Printer) (*sandbox.Profile, *sandbox.Guest, error) {
	options.Policy.Phase = "" // A config file may be shared with `postern serve`.
	shared := sandbox.Host{Notifier: notifier}
	if options.Machine.VMM != machine.None && host.HasDelegatedCgroup() {
		var err error
		shared.Cgroups, err = host.ClaimCgroups()
		if err != nil {
			notifier.Always("the machine gets no cgroup of its own: " + err.Error())
		}
	}
	profile, err := sandbox.Load(ctx, options, shared)
	if err != nil {
		return nil, nil, err
	}
	// A sandbox can use all of its limit, so garbage gets half as much again.
	limitGrowth(options.GatewayMemory() / 2 * 3)
	go profile.Follow(ctx)
	guest, err := profile.NewGuest(ctx, sandbox.NewID(), nil)
	return profile, guest, err
}

func finish(s *sandbox.Sandbox, ending sandbox.Ending, notifier *notice.Printer) error {
	headline := map[audit.Outcome]string{
		audit.Timeout: "the task timed out: ", audit.GaveUp: "the task gave up: ", audit.Alerted: "an alert stopped the task: ",
	}[ending.Outcome]
	if ending.Reason != "" {
		notifier.Always(headline + ending.Reason)
	}
	if err := s.End(ending); err != nil {
		return failed(err)
	}
	return exit.Error{Code: ending.Exit}
}

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	// With SIGPIPE caught, a closed stdout is an error to pass on, and not the end of Postern.
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	return signals
}
