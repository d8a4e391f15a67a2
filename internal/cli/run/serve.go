//go:build linux

package run

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/config"
	"postern/internal/notice"
	"postern/internal/sandbox"
	"postern/internal/server"
	"postern/internal/server/client"
)

// Serve returns `postern serve`.
func Serve() *cobra.Command {
	var options config.Options
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Run many sandboxes behind the E2B API",
		Long: `Run many sandboxes behind the E2B API. The flags describe the profile "base", and a
config file can add profiles and keys. POSTERN_API_KEY is a key for every profile.`,
		Example: `  export POSTERN_API_KEY=e2b_$(openssl rand -hex 20)
  postern serve --allow example.com --pool 2 &
  export E2B_API_KEY=$POSTERN_API_KEY E2B_API_URL=http://` + client.DefaultAddress + ` E2B_SANDBOX_URL=http://` + client.DefaultAddress,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			notifier := notice.New(cmd.ErrOrStderr())
			defer notifier.Close()
			err := options.ReadFile(cmd.Flags())
			if err == nil {
				err = runServer(options, notifier)
			}
			if err != nil {
				return failed(err)
			}
			return nil
		},
	}
	bind(cmd, &options, config.ForServe)
	return cmd
}

func runServer(options config.Options, notifier *notice.Printer) error {
	listener, err := listen(cmp.Or(options.Proxy.Listen, client.DefaultAddress))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer sandbox.Protect(listener)()
	web, err := newAPIServer(listener, options.Serve.TLSCert, options.Serve.TLSKey, notifier)
	if err != nil {
		return err
	}
	s, err := server.New(options, notifier)
	if err != nil {
		return err
	}
	// Busy sandboxes get three quarters of the total, which leaves room for their garbage.
	// The runtime's limit is a soft one, and leaves out what the kernel maps.
	limitGrowth(s.TotalMemory() / 8 * 7)
	web.Handler = s.Handler()
	listener, err = s.AdmitRouters(web.Server, listener)
	if err != nil {
		return err
	}
	stopping, draining := web.serveUntilSignal(listener, "the API", s.Reload, notifier)
	<-stopping.Done()
	notifier.Always("draining: what still runs after --drain, or a second signal, is paused to disk")
	lost := s.Drain(draining)
	shutdown, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = web.Shutdown(shutdown) // Close ends what is left.
	web.Close()
	return errors.Join(failureOf(stopping), lost)
}
