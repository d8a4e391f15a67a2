package sandboxcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/cli/exit"
	"postern/internal/cli/terminal"
	"postern/internal/sandbox/control"
	"postern/internal/server/client"
	"postern/internal/server/e2b"
)

const (
	exitFailed = 125
	exitKilled = 137
	// A second Ctrl-C within repeatWindow kills a command that ignored the first.
	repeatWindow = 3 * time.Second
	// A signal that comes again within duplicateWindow is one signal, sent to a process and to its group.
	duplicateWindow = 50 * time.Millisecond
)

func execute() *cobra.Command {
	var command control.Command
	env := map[string]string{}
	var hasInput bool
	cmd := &cobra.Command{
		Use: "exec SANDBOX -- COMMAND...", Short: "Run a command in a sandbox, and exit as it does", Args: cobra.MinimumNArgs(2),
		Example: "  postern sandbox exec -t $id -- bash\n  postern sandbox exec $id -- git diff",
		RunE: func(cmd *cobra.Command, args []string) error {
			command.Args, command.Stdout, command.Stderr = args[1:], cmd.OutOrStdout(), cmd.ErrOrStderr()
			if hasInput || command.Terminal {
				command.Stdin = cmd.InOrStdin()
			}
			if command.Terminal {
				command.Size, command.Resizes = terminal.Size(), terminal.Resizes()
				restore, _ := terminal.MakeRaw()
				defer restore()
			}
			run := execInRun
			if isServersID(args[0]) {
				run = execInServed
			}
			status, err := run(cmd, args[0], command, env)
			if err != nil && status == 0 {
				status = exitFailed
			}
			return exit.Error{Code: status, Err: explain(args[0], err)}
		},
	}
	cmd.Flags().BoolVarP(&hasInput, "stdin", "i", false, "pass this command's input on")
	cmd.Flags().BoolVarP(&command.Terminal, "tty", "t", false, "give the command a terminal, and this one's input")
	cmd.Flags().StringVar(&command.User, "user", "", "run as the guest's `USER`")
	cmd.Flags().StringVar(&command.Dir, "dir", "", "start in the guest's folder `DIR`")
	// The library's own flag for maps reads a value as CSV.
	cmd.Flags().Func("env", "set `NAME=VALUE` (repeatable)", func(given string) error {
		name, value, found := strings.Cut(given, "=")
		if !found || name == "" {
			return errors.New("write NAME=VALUE")
		}
		env[name] = value
		return nil
	})
	return cmd
}

func execInRun(cmd *cobra.Command, id string, command control.Command, env map[string]string) (int, error) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		command.Env = append(command.Env, name+"="+env[name])
	}
	if command.Stdin == nil {
		command.Stdin = strings.NewReader("")
	}
	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	caught, forwarded := make(chan os.Signal, 8), make(chan os.Signal, 8)
	signal.Notify(caught, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(caught)
	go func() { stop(fmt.Errorf("killed after %s", forwardSignals(caught, forwarded))) }()
	command.Signals = forwarded
	status, err := control.Exec(ctx, id, command)
	if err != nil && ctx.Err() != nil {
		return exitKilled, context.Cause(ctx)
	}
	return status, err
}

// forwardSignals returns when the user insists, so that a guest cannot hold this process by ignoring signals.
func forwardSignals(caught <-chan os.Signal, forwarded chan<- os.Signal) (reason string) {
	var last time.Time
	for {
		received := <-caught
		ends := received != syscall.SIGUSR1 && received != syscall.SIGUSR2
		switch since := time.Since(last); {
		case received == syscall.SIGHUP:
			return "a hangup"
		case ends && since < duplicateWindow:
			continue
		case ends && since < repeatWindow:
			return "a second signal"
		case ends:
			last = time.Now()
		}
		select {
		case forwarded <- received:
		default:
		}
	}
}

func execInServed(cmd *cobra.Command, id string, command control.Command, env map[string]string) (int, error) {
	ctx := cmd.Context()
	guest, err := guestOf(cmd, id, command.User)
	if err != nil {
		return 0, err
	}
	start := e2b.Start{Process: e2b.Config{Cmd: command.Args[0], Args: command.Args[1:], Envs: env, Cwd: command.Dir}, Stdin: new(command.Stdin != nil)}
	if command.Terminal {
		start.PTY = e2b.NewPTY(command.Size.Rows, command.Size.Cols)
	}
	ended, err := guest.Run(ctx, start, command.Stdout, command.Stderr, func(pid int) {
		var process e2b.Call
		process.Process.PID = pid
		go relaySignals(ctx, guest, process)
		if command.Terminal {
			go relayResizes(ctx, guest, process, command)
		}
		if command.Stdin != nil {
			go relayInput(ctx, guest, process, command)
		}
	})
	if err == nil && !ended.Exited {
		return exitKilled, errors.New(ended.Status)
	}
	return ended.ExitCode, err
}

// relaySignals asks the process to end, then makes it, and then lets this one be interrupted.
func relaySignals(ctx context.Context, guest client.Guest, process e2b.Call) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	for _, process.Signal = range []string{"SIGNAL_SIGTERM", "SIGNAL_SIGKILL"} {
		<-signals
		_ = guest.Tell(ctx, "SendSignal", process) // It may have ended.
	}
}

func relayResizes(ctx context.Context, guest client.Guest, process e2b.Call, command control.Command) {
	for size := range command.Resizes {
		process.PTY = e2b.NewPTY(size.Rows, size.Cols)
		_ = guest.Tell(ctx, "Update", process) // It may have ended.
	}
}

func relayInput(ctx context.Context, guest client.Guest, process e2b.Call, command control.Command) {
	buffer := make([]byte, 256<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = io.ReadAtLeast(command.Stdin, buffer, 1)
		process.Input.Stdin = buffer[:n]
		if err == nil {
			err = guest.Tell(ctx, "SendInput", process)
		}
	}
	end := "CloseStdin"
	if command.Terminal {
		// A terminal cannot be closed. The first Ctrl-D may only end a line.
		end, process.Input.Stdin = "SendInput", []byte("\x04\x04")
	}
	_ = guest.Tell(ctx, end, process) // It may have ended.
}
