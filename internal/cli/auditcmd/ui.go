package auditcmd

import "github.com/spf13/cobra"

func ui() *cobra.Command { return &cobra.Command{Use: "ui", Hidden: true} }
