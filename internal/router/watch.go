package router

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/fleet"
)

const (
	defaultPort = "3129"
	// Names are resolved and servers asked for their status once in each watchInterval.
	watchInterval  = time.Second
	resolveTimeout = 5 * time.Second
	// silence is how long a server may fail to answer before its calls are given up. Servers allow each other the same.
	silence = 15 * time.Second
	// remembered is how long a server that has left is taken to be restarting.
	remembered = 10 * time.Minute
)

// A source is one --server.
type source struct {
	host string
	port uint16
}

// parseSource takes either scheme, since a router's connections have the fleet's own TLS in any case.
func parseSource(text string) (source, error) {
	address := text
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Hostname() != "" &&
		parsed.User == nil && strings.Trim(parsed.Path, "/")+parsed.RawQuery == "" {
		port, err := strconv.ParseUint(cmp.Or(parsed.Port(), defaultPort), 10, 16)
		if err == nil && port != 0 {
			return source{parsed.Hostname(), uint16(port)}, nil
		}
	}
	return source{}, errors.New("write each --server as HOST, HOST:PORT or http://HOST:PORT, with no user and no path")
}

// A watcher keeps a roster up to date.
type watcher struct {
	*roster
	config Config
	tls    *tls.Config
}

func watchServers(ctx context.Context, config Config) (*roster, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("name the servers with --server: an address for each, or one name that resolves to them all")
	}
	proof, err := config.Key.RouterTLS()
	if err != nil {
		return nil, err
	}
	sources := make([]source, len(config.Servers))
	for i, text := range config.Servers {
		sources[i], err = parseSource(text)
		if err != nil {
			return nil, err
		}
	}
	w := watcher{&roster{servers: map[string]*server{}, listed: map[source][]string{}, watched: map[string]bool{}}, config, proof}
	for _, from := range sources {
		go w.keepResolving(ctx, from)
	}
	return w.roster, nil
}

// keepResolving keeps the last addresses while a name does not resolve.
func (w watcher) keepResolving(ctx context.Context, from source) {
	for hasFailed := false; ctx.Err() == nil; sleep(ctx, watchInterval) {
		addresses, err := w.resolve(ctx, from)
		if err != nil && !hasFailed {
			w.config.Notice(fmt.Sprintf("the name %s does not resolve for now: %v", from.host, err))
		}
		hasFailed = err != nil
		if hasFailed {
			continue
		}
		for _, address := range w.list(from, addresses) {
			go w.keepAsking(ctx, newLink(address, w.tls))
		}
	}
}

// resolve prefers IPv4, since a server with both kinds of address is still one server.
func (w watcher) resolve(ctx context.Context, from source) ([]string, error) {
	if literal, err := netip.ParseAddr(from.host); err == nil {
		return []string{netip.AddrPortFrom(literal, from.port).String()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	found, err := w.config.Resolve(ctx, "ip", from.host)
	hasIPv4 := slices.ContainsFunc(found, func(ip netip.Addr) bool { return ip.Unmap().Is4() })
	var addresses []string
	for _, ip := range found {
		if ip.Unmap().Is4() == hasIPv4 {
			addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), from.port).String())
		}
	}
	return addresses, err
}

// keepAsking goes on after an address has left its name, for as long as it answers. A draining server does that.
func (w watcher) keepAsking(ctx context.Context, l *link) {
	defer l.transport.CloseIdleConnections()
	var said string
	for answered := time.Now(); ctx.Err() == nil; sleep(ctx, watchInterval) {
		status, err := l.readStatus(ctx, w.config.Domain)
		if err == nil {
			answered = time.Now()
			err = w.markUp(l, status)
		} else {
			w.markDown(l)
		}
		line := describe(l, status, err)
		if line != said && ctx.Err() == nil {
			w.config.Notice(line)
		}
		said = line
		if time.Since(answered) > silence {
			l.abandonCalls()
			isDropped := w.stopWatching(l.address)
			if isDropped {
				return
			}
		}
	}
}

func describe(l *link, status fleet.Status, err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("the server at %s is not used for now: it gave no answer in %v", l.address, statusTimeout)
	case err != nil:
		return fmt.Sprintf("the server at %s is not used for now: %v", l.address, withoutAddresses(err))
	case status.Draining:
		return fmt.Sprintf("server %s at %s is draining", status.Name, l.address)
	default:
		return fmt.Sprintf("server %s at %s is up", status.Name, l.address)
	}
}

// withoutAddresses drops the local port from an error, which would make the same failure a new line each time.
func withoutAddresses(err error) string {
	return socketPair.ReplaceAllString(err.Error(), "")
}

var socketPair = regexp.MustCompile(`\w+ tcp \S+: `)
