//go:build linux

package run

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/net/netutil"

	"postern/internal/config"
	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/internal/notice"
	"postern/internal/router"
	"postern/internal/server/client"
)

const (
	defaultRouterDrain = 30 * time.Second
	// A balancer needs a moment to hear that a router is draining. Until then it still sends connections.
	longestLinger = 5 * time.Second

	maxRouterConnections = 20_000
	maxRouterHeaders     = 64 << 10
	routerHeaderTimeout  = 10 * time.Second
)

type routerFlags struct {
	servers, trustedProxies                    []string
	store, fleetKey, listen, domain, cert, key string
	wait, drain                                time.Duration
}

// Router returns `postern router`.
func Router() *cobra.Command {
	var f routerFlags
	cmd := &cobra.Command{
		Use:   "router --server ADDRESS... [flags]",
		Short: "Serve the API of many servers at one address",
		Long: `Serve the API of many servers at one address. A router has no state, so run as many as
you like. It and its servers need the same fleet key. API keys are the servers' own.`,
		Example: `  export POSTERN_FLEET_KEY=$(openssl rand -hex 32)
  postern serve --name a --listen 3130 &
  postern serve --name b --listen 3131 &
  postern router --server 127.0.0.1:3130 --server 127.0.0.1:3131`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			notifier := notice.New(cmd.ErrOrStderr())
			defer notifier.Close()
			if err := runRouter(f, notifier); err != nil {
				return failed(err)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.servers, "server", nil, "use the server at `ADDRESS`, or each that a name resolves to (repeatable; the port is 3129 by default)")
	flags.StringVar(&f.fleetKey, "fleet-key", "", "read the key that the fleet shares from `FILE` (default: the variable "+fleet.KeyVariable+")")
	flags.StringVar(&f.store, "store", "", "look up who holds a sandbox in the fleet's store at `URL`, which saves asking a server")
	flags.StringVar(&f.listen, "listen", client.DefaultAddress, "listen at `ADDR`")
	flags.StringVar(&f.cert, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "and the key in `FILE`")
	flags.StringVar(&f.domain, "domain", fleet.DefaultDomain, "reach a sandbox's ports at PORT-ID.`DOMAIN`, as the servers do")
	flags.StringArrayVar(&f.trustedProxies, "trust-proxy", nil, "take the caller's address from X-Forwarded-For if the peer is in `RANGE` (repeatable)")
	flags.DurationVar(&f.wait, "wait", router.DefaultWait, "let a call wait `DURATION` for a sandbox that moves, or a server that is away")
	flags.DurationVar(&f.drain, "drain", defaultRouterDrain, "on SIGTERM, give the calls under way `DURATION` to end")
	return cmd
}

func (f routerFlags) config() (c router.Config, err error) {
	c = router.Config{Servers: f.servers, Wait: f.wait, Resolve: net.DefaultResolver.LookupNetIP}
	if f.wait < 0 || f.drain < 0 {
		return c, errors.New("--wait and --drain cannot be negative")
	}
	c.Domain, err = config.ParseDomain(f.domain)
	if err != nil {
		return c, fmt.Errorf("--domain: %w", err)
	}
	for _, text := range f.trustedProxies {
		trusted, err := netip.ParsePrefix(text)
		if err != nil {
			return c, fmt.Errorf("--trust-proxy takes a range such as 10.0.0.0/8 or 10.0.0.1/32, and not %.64q", text)
		}
		c.TrustedProxies = append(c.TrustedProxies, trusted)
	}
	if f.store != "" {
		c.Store, err = store.Open(f.store)
		if err != nil {
			return c, fmt.Errorf("--store: %w", err)
		}
	}
	c.Key, err = fleet.ReadKey(f.fleetKey)
	return c, err
}

func runRouter(f routerFlags, notifier *notice.Printer) error {
	settings, err := f.config()
	if err != nil {
		return err
	}
	settings.Notice = notifier.Always
	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	rt, err := router.New(watching, settings)
	if err != nil {
		return err
	}
	listener, err := listen(f.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	web, err := newAPIServer(listener, f.cert, f.key, notifier)
	if err != nil {
		return err
	}
	defer web.Close()
	web.Handler, web.ReadHeaderTimeout, web.MaxHeaderBytes = rt, routerHeaderTimeout, maxRouterHeaders
	stopping, draining := web.serveUntilSignal(netutil.LimitListener(listener, maxRouterConnections), "the router", func() {}, notifier)
	<-stopping.Done()
	notifier.Always("draining: calls that are still under way after --drain, or a second signal, are cut")
	drainRouter(draining, rt, web.Server, f.drain)
	return failureOf(stopping)
}

func drainRouter(ctx context.Context, rt *router.Router, web *http.Server, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	rt.Drain()
	select {
	case <-time.After(min(longestLinger, limit/4)):
	case <-ctx.Done():
	}
	_ = web.Shutdown(ctx) // Close ends what is left.
	rt.AwaitIdle(ctx)
}
