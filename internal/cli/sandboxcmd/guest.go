package sandboxcmd

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"postern/internal/cli/exit"
	"postern/internal/server/client"
	"postern/internal/server/e2b"
)

const (
	exitFailed = 125
	exitKilled = 137
)

func guestOf(cmd *cobra.Command, id, user string) (client.Guest, error) {
	found, err := call[client.Sandbox](cmd, http.MethodGet, pathOf(id), client.None{})
	return client.Guest{Client: client.FromEnvironment(), Sandbox: found, User: user}, err
}

func execute() *cobra.Command {
	var user string
	start := e2b.Start{Stdin: new(false)}
	cmd := &cobra.Command{
		Use: "exec SANDBOX -- COMMAND...", Short: "Run a command in a sandbox, and exit as it does", Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			guest, err := guestOf(cmd, args[0], user)
			if err != nil {
				return exit.Error{Code: exitFailed, Err: err}
			}
			start.Process.Cmd, start.Process.Args = args[1], args[2:]
			ended, err := guest.Run(cmd.Context(), start, cmd.OutOrStdout(), cmd.ErrOrStderr(), func(pid int) {
				var process e2b.Call
				process.Process.PID = pid
				go relaySignals(cmd.Context(), guest, process)
				if *start.Stdin {
					go relayInput(cmd.Context(), guest, process, cmd.InOrStdin())
				}
			})
			if err != nil {
				return exit.Error{Code: exitFailed, Err: err}
			} else if !ended.Exited {
				return exit.Error{Code: exitKilled, Err: errors.New(ended.Status)}
			}
			return exit.Error{Code: ended.ExitCode}
		},
	}
	cmd.Flags().BoolVarP(start.Stdin, "stdin", "i", false, "pass this command's input on")
	cmd.Flags().StringVar(&user, "user", "", "run as the guest's `USER`")
	cmd.Flags().StringVar(&start.Process.Cwd, "dir", "", "start in the guest's folder `DIR`")
	cmd.Flags().StringToStringVar(&start.Process.Envs, "env", nil, "set `NAME=VALUE`")
	return cmd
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

func relayInput(ctx context.Context, guest client.Guest, process e2b.Call, input io.Reader) {
	buffer := make([]byte, 256<<10)
	for {
		n, err := io.ReadAtLeast(input, buffer, 1)
		process.Input.Stdin = buffer[:n]
		if err == nil {
			err = guest.Tell(ctx, "SendInput", process)
		}
		if err != nil {
			_ = guest.Tell(ctx, "CloseStdin", process) // It may have ended.
			return
		}
	}
}

func copyFile() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use: "cp SOURCE TARGET", Short: "Copy one file in or out; write the guest's as SANDBOX:PATH", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			for i, move := range []func(context.Context, client.Guest, string, string) error{download, upload} {
				if id, remote, ok := strings.Cut(args[i], ":"); ok && !strings.Contains(id, "/") {
					guest, err := guestOf(cmd, id, user)
					if err != nil {
						return err
					}
					return move(cmd.Context(), guest, remote, args[1-i])
				}
			}
			return errors.New("one of the two must be SANDBOX:PATH")
		},
	}
	cmd.Flags().StringVar(&user, "user", "", "act as the guest's `USER`")
	return cmd
}

func upload(ctx context.Context, guest client.Guest, remote, local string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.IsDir() {
		return errors.New("cp copies one file: for a folder, pipe tar into `postern sandbox exec -i`")
	}
	if remote == "" || strings.HasSuffix(remote, "/") {
		remote += filepath.Base(local)
	}
	return guest.Upload(ctx, remote, file)
}

// download leaves an old file whole if the new one does not arrive.
func download(ctx context.Context, guest client.Guest, remote, local string) error {
	content, err := guest.Download(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	if info, err := os.Stat(local); err == nil && info.IsDir() {
		local = filepath.Join(local, path.Base(remote))
	} else if err == nil && !info.Mode().IsRegular() {
		return errors.New("the target is no regular file: use `postern sandbox exec SANDBOX -- cat PATH`")
	}
	partial, err := os.CreateTemp(filepath.Dir(local), ".postern-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, content)
	if err := errors.Join(err, partial.Chmod(0o644), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), local)
}
