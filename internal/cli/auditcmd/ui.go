package auditcmd

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/console"
)

func ui() *cobra.Command {
	var trust audit.VerifyOptions
	var port uint16
	cmd := &cobra.Command{
		Use: "ui [DIR]", Short: "Serve a web console for a folder or a store, on loopback", Args: cobra.MaximumNArgs(1),
		Long: "Serve a web console for a folder, on loopback. The address that it prints holds a\nfresh token: whoever has it can read the records and answer requests for access.",
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			if auditlog.IsStore(dir) {
				if _, err := auditlog.Heads(cmd.Context(), dir); err != nil {
					return err
				}
			} else if _, err := os.Stat(dir); err != nil {
				return fmt.Errorf("%w: name the folder that --audit named", err)
			}
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return fmt.Errorf("%w: choose another --port", err)
			}
			token := strings.ToLower(rand.Text())
			fmt.Fprintf(cmd.OutOrStdout(), "http://%s/%s/\n", listener.Addr(), token)
			return (&http.Server{Handler: console.New(cmd.Context(), dir, token, trust), ReadHeaderTimeout: time.Minute}).Serve(listener)
		},
	}
	trustFlags(cmd, &trust)
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on `PORT` (default: a free one)")
	return cmd
}
