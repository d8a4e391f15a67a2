package auditcmd

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/watch"
	"postern/internal/cli/filterflags"
	"postern/internal/cli/output"
	"postern/internal/fleet/store"
	"postern/internal/sandbox/webhook"
	"postern/internal/text"
)

const defaultLookBack = 10 * time.Minute

type watchOptions struct {
	keys                        []ed25519.PublicKey
	listen, webhook, webhookKey string
	lookBack                    time.Duration
	format                      *output.Choice
}

func watchCommand() *cobra.Command {
	o := watchOptions{lookBack: defaultLookBack}
	cmd := &cobra.Command{
		Use: "watch STORE", Short: "Verify a fleet's records as they arrive, and print its alerts", Args: cobra.ExactArgs(1),
		Long: `Verify a fleet's records as they arrive in its store, and print its alerts: those that
the servers recorded, sandboxes that pass each other messages on any servers, a trail
that was altered, and a server that fell silent. It runs until it is stopped.`,
		Example: "  postern audit watch s3://postern/prod --key fleet.pub --listen :9090",
		RunE:    func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	keyFlag(cmd, &o.keys)
	cmd.Flags().Func("since", "start with the records of the last `AGE` (default 10m)", func(given string) (err error) {
		o.lookBack, err = filterflags.ParseAge(given)
		return err
	})
	cmd.Flags().StringVar(&o.listen, "listen", "", "serve /healthz, /readyz and /metrics at `ADDRESS`")
	cmd.Flags().StringVar(&o.webhook, "webhook", "", "also post each alert to `URL`")
	cmd.Flags().StringVar(&o.webhookKey, "webhook-key", "", "sign those posts with the secret in `FILE`")
	o.format = output.Format(cmd)
	return cmd
}

func (o *watchOptions) run(cmd *cobra.Command, address string) error {
	if !auditlog.IsStore(address) {
		return errors.New("watch reads a fleet's store: name the URL of the servers' --store, or follow one folder with `postern audit show --alerts --follow`")
	}
	bucket, err := store.Open(address)
	if err == nil && len(o.keys) == 0 {
		o.keys, err = auditlog.FleetKeys()
	}
	if err != nil {
		return err
	}
	say := func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), "postern:", text.Line(line)) }
	sender, err := o.startWebhook(say)
	if err != nil {
		return err
	}
	if sender != nil {
		defer sender.Close()
	}
	watcher := watch.New(watch.Config{
		Bucket: bucket, Keys: o.keys, Since: time.Now().Add(-o.lookBack), Notice: say, Ready: func() { say("watching " + address) },
		Alert: func(alert audit.Record) {
			if o.format.IsJSON() {
				fmt.Fprintln(cmd.OutOrStdout(), output.JSONLine(alert))
			} else {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\n", appendText(nil, &alert))
			}
			if sender != nil {
				sender.Send(alert)
			}
		},
	})
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if o.listen != "" {
		listener, err := net.Listen("tcp", o.listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		probes := &http.Server{Handler: watcher.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
		defer probes.Close()
		go func() { _ = probes.Serve(listener) }() // If it fails, so do the probes.
		say("listens at http://" + listener.Addr().String())
	}
	watcher.Run(ctx)
	return nil
}

// startWebhook returns nil without --webhook.
func (o *watchOptions) startWebhook(say func(string)) (*webhook.Sender, error) {
	if (o.webhook == "") != (o.webhookKey == "") {
		return nil, errors.New("--webhook and --webhook-key go together: each post is signed")
	} else if o.webhook == "" {
		return nil, nil
	}
	if address, err := url.Parse(o.webhook); err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" {
		return nil, errors.New("--webhook: write an http:// or https:// URL")
	}
	key, err := webhook.ReadKey(o.webhookKey)
	if err != nil {
		return nil, fmt.Errorf("--webhook-key: %w", err)
	}
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return webhook.Start(o.webhook, key, client, say), nil
}
