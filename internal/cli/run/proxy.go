//go:build linux

package run

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/notice"
	"postern/internal/sandbox"
)

// Proxy returns `postern proxy`.
func Proxy() *cobra.Command {
	var options config.Options
	cmd := &cobra.Command{
		Use:   "proxy [flags]",
		Short: "Run the gateway as an explicit proxy, with no machine",
		Long: `Run the gateway as an explicit HTTP proxy, until it is interrupted. It judges and
records what clients send it, but nothing makes them use it. Whoever can connect
can use its credentials.`,
		Example: `  postern proxy --allow example.com --ca-out ca.pem --env-out proxy.env &
  . ./proxy.env && curl https://example.com/`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := options.ReadFile(cmd.Flags()); err != nil {
				return failed(err)
			}
			if options.Proxy.EnvOut != "" && options.Proxy.CAOut == "" {
				return failed(errors.New("--env-out names the CA's file: add --ca-out FILE"))
			}
			// A shared config file may describe a guest.
			options.Task = config.Task{}
			options.Machine = config.Machine{}
			options.Agent = nil
			return runProxy(cmd, options)
		},
	}
	bind(cmd, &options, config.ForProxy)
	return cmd
}

func runProxy(cmd *cobra.Command, options config.Options) error {
	notifier := notice.New(cmd.ErrOrStderr())
	defer notifier.Close()
	profile, guest, err := prepare(cmd.Context(), options, notifier)
	if err != nil {
		return failed(err)
	}
	listener, err := listen(cmp.Or(options.Proxy.Listen, "127.0.0.1:3128"))
	if err != nil {
		return failed(err)
	}
	defer listener.Close()
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		notifier.Always("warning: the proxy is open to the network, and whoever can connect can use its credentials")
	}
	signals := catchSignals()
	s, err := guest.Open(cmd.Context(), sandbox.Order{})
	if err != nil {
		return failed(err)
	}
	if err := errors.Join(s.Proxy(listener), writeClientFiles(s, options.Proxy, listener.Addr())); err != nil {
		return finish(s, sandbox.Failure(err), notifier)
	}
	notifier.Always(fmt.Sprintf("the proxy of sandbox %s listens at http://%s", guest.ID, listener.Addr()))
	go untilStopped(signals, profile.Reload, func() { guest.Stop(sandbox.Ending{Outcome: audit.Exited}) })
	return finish(s, guest.Wait(), notifier)
}

// listen takes a bare port, or an address with no host, to mean loopback.
func listen(address string) (net.Listener, error) {
	address = strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(address, "http://"), "https://"), "/")
	if !strings.Contains(address, ":") || strings.HasPrefix(address, ":") {
		address = "127.0.0.1:" + strings.TrimPrefix(address, ":")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another --listen IP:PORT", err)
	}
	return listener, nil
}

func writeClientFiles(s *sandbox.Sandbox, o config.Proxy, address net.Addr) error {
	if o.CAOut == "" {
		return nil
	}
	if err := os.WriteFile(o.CAOut, s.Gateway.CA(), 0o644); err != nil {
		return fmt.Errorf("--ca-out: %w", err)
	}
	if o.EnvOut == "" {
		return nil
	}
	ca, err := filepath.Abs(o.CAOut)
	if err != nil {
		return err
	}
	env := s.Guest.Environment()
	for _, name := range []string{"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		env = append(env, name+"=http://"+address.String())
	}
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"} {
		env = append(env, name+"="+ca)
	}
	var script strings.Builder
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		fmt.Fprintf(&script, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	if err := os.WriteFile(o.EnvOut, []byte(script.String()), 0o600); err != nil {
		return fmt.Errorf("--env-out: %w", err)
	}
	return nil
}
