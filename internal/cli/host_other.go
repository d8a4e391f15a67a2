//go:build !linux

package cli

import "github.com/spf13/cobra"

// Sandboxes need Linux.
func hostCommands() []*cobra.Command { return nil }
