package sandboxcmd

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/sandbox/control"
	"postern/internal/server/client"
	"postern/internal/text"
)

func call[Out, In any](cmd *cobra.Command, method, path string, in In) (Out, error) {
	return client.Call[Out](cmd.Context(), client.FromEnvironment(), method, path, in)
}

func pathOf(id string) string { return "/sandboxes/" + url.PathEscape(id) }

func guestOf(cmd *cobra.Command, id, user string) (client.Guest, error) {
	found, err := call[client.Sandbox](cmd, http.MethodGet, pathOf(id), client.None{})
	return client.Guest{Client: client.FromEnvironment(), Sandbox: found, User: user}, err
}

// explain makes an error fit to print: a guest may have chosen some of its text.
func explain(id string, err error) error {
	if errors.Is(err, control.ErrNotRunning) {
		return fmt.Errorf("the sandbox %.40q was not found: `postern sandbox ls` lists those that run", id)
	} else if err != nil {
		return errors.New(text.Line(err.Error()))
	}
	return nil
}

func create() *cobra.Command {
	var order struct {
		Profile  string            `json:"profile"`
		Timeout  int               `json:"timeout"`
		Metadata map[string]string `json:"metadata"`
		Hosts    []string          `json:"hosts"`
		Rego     []string          `json:"rego"`
		Locks    []string          `json:"locks"`
	}
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "create", Short: "Start a sandbox, and print its id", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			order.Timeout = int((timeout + time.Second - 1) / time.Second)
			created, err := call[client.Sandbox](cmd, http.MethodPost, "/postern/v1/sandboxes", order)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), created.ID)
			}
			return err
		},
	}
	contents := func(into *[]string) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			*into = append(*into, string(text.Clean(content)))
			return err
		}
	}
	flags := cmd.Flags()
	flags.StringVar(&order.Profile, "profile", "base", "start from the profile or snapshot `NAME`")
	flags.DurationVar(&timeout, "timeout", 0, "kill it after `DURATION` (default 5m)")
	flags.StringToStringVar(&order.Metadata, "metadata", nil, "give policy and the log `KEY=VALUE`")
	flags.StringArrayVar(&order.Hosts, "only", nil, "narrow the profile to `HOST[:PORT]` (repeatable)")
	flags.Func("policy", "narrow it by the Rego in `FILE`, which must allow too", contents(&order.Rego))
	flags.Func("lock", "narrow its registries to the lockfile `FILE`", contents(&order.Locks))
	return cmd
}

func fork() *cobra.Command {
	var order struct {
		Count int `json:"count"`
	}
	cmd := &cobra.Command{
		Use: "fork SANDBOX", Short: "Copy a running sandbox, memory included, and print the new ids", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			children, err := call[[]struct {
				Sandbox client.Sandbox
				Error   *client.Fault
			}](cmd, http.MethodPost, "/postern/v1"+pathOf(args[0])+"/fork", order)
			for _, child := range children {
				if child.Error != nil {
					err = child.Error
				} else {
					fmt.Fprintln(cmd.OutOrStdout(), child.Sandbox.ID)
				}
			}
			return err
		},
	}
	cmd.Flags().IntVar(&order.Count, "count", 1, "make `N` copies")
	return cmd
}

func remove() *cobra.Command {
	return &cobra.Command{
		Use: "rm SANDBOX...", Short: "Kill sandboxes", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (failures error) {
			for _, id := range args {
				if _, err := call[client.None](cmd, http.MethodDelete, pathOf(id), client.None{}); err != nil {
					failures = errors.Join(failures, fmt.Errorf("%s: %w", id, err))
				}
			}
			return failures
		},
	}
}

// isServersID tells a server's ids, which start with its name, from those of `postern run`.
func isServersID(id string) bool { return strings.Contains(id, "-") }

func isServed(id string) bool { return isServersID(id) && client.FromEnvironment().Key != "" }

func pause() *cobra.Command {
	return &cobra.Command{
		Use: "pause SANDBOX", Short: "Pause a sandbox: a server's to disk, any other in place", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !isServed(args[0]) {
				return control.SetPaused(cmd.Context(), args[0], true)
			}
			_, err := call[client.None](cmd, http.MethodPost, pathOf(args[0])+"/pause", client.None{})
			return err
		},
	}
}

func resume() *cobra.Command {
	return &cobra.Command{
		Use: "resume SANDBOX", Short: "Let a paused sandbox go on", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// Only the operator's own socket lifts a pause that an alert made.
			err := control.SetPaused(cmd.Context(), args[0], false)
			if isServed(args[0]) {
				_, err = call[client.None](cmd, http.MethodPost, pathOf(args[0])+"/connect", client.None{})
			}
			return err
		},
	}
}
