// Package router serves the API of a whole fleet, by passing each call to a server. It keeps nothing that it cannot ask for again.
//
// routes.go says how each call finds its server, and send.go when a call may be sent to a second one.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
)

// DefaultWait outlasts the silence after which a fleet counts a server as lost, so that a call gets to hear of the loss.
const DefaultWait = 20 * time.Second

// Config describes a router.
type Config struct {
	// Servers are addresses or names. Each address of a name is a server.
	Servers []string
	Key     fleet.Key
	// Store is nil if only servers are asked where a sandbox is.
	Store store.Bucket
	// Domain is that of the servers, or "" for localhost.
	Domain string
	// TrustedProxies are the peers whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	// Wait is how long a call waits for a sandbox that moves, or a server that is away.
	Wait time.Duration
	// Resolve returns the addresses of a name.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// Notice prints a line for the operator.
	Notice func(string)
}

// A Router is an http.Handler.
type Router struct {
	config  Config
	servers *roster
	metrics *metrics
	// api has every route, and agent those that a sandbox's name serves.
	api, agent *http.ServeMux
	// holders has the name of the server that last answered for a sandbox, if that is not the one in its id. It only saves a hop.
	holders *lru.Cache[string, string]

	bodies, lists, claimReads *semaphore.Weighted
	// bodiesOfKey has a semaphore for the name of each key.
	bodiesOfKey sync.Map
	// These count only calls with no API key.
	keyless, detours, signedSearches slots

	underWay atomic.Int64
	draining atomic.Bool
}

// New returns a router that watches its servers until ctx ends.
func New(ctx context.Context, config Config) (*Router, error) {
	if !config.Key.IsSet() {
		return nil, errors.New("a router and its servers prove themselves with the fleet's key: " + fleet.MakeKey)
	}
	config.Domain = cmp.Or(config.Domain, fleet.DefaultDomain)
	servers, err := watchServers(ctx, config)
	if err != nil {
		return nil, err
	}
	holders, _ := lru.New[string, string](maxHolders) // The size is valid.
	rt := &Router{
		config: config, servers: servers, holders: holders,
		bodies: semaphore.NewWeighted(maxBodies), lists: semaphore.NewWeighted(maxLists), claimReads: semaphore.NewWeighted(maxClaimReads),
		keyless:        slots{limit: maxKeyless, what: "commands, transfers and requests to ports"},
		detours:        slots{limit: maxDetours, what: "calls that wait for their sandbox, or look for it"},
		signedSearches: slots{limit: maxSignedSearches, what: "calls to signed URLs that name no sandbox"},
	}
	rt.metrics = newMetrics(rt)
	rt.api, rt.agent = newMux(rt.apiRoutes(), rt.agentRoutes(), rt.ownRoutes()), newMux(rt.agentRoutes())
	return rt, nil
}

// ServeHTTP tells a port's request from a call to the API as a server does.
func (rt *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rt.underWay.Add(1)
	defer rt.underWay.Add(-1)
	switch _, port, isNamed := fleet.TargetOf(r, rt.config.Domain); {
	case port != fleet.AgentPort:
		rt.withoutKey(portKind, toGuest)(w, r)
	case isNamed:
		rt.agent.ServeHTTP(w, r)
	default:
		rt.api.ServeHTTP(w, r)
	}
}

// Drain makes /readyz fail. Calls are still served.
func (rt *Router) Drain() { rt.draining.Store(true) }

// AwaitIdle returns when no call is under way or ctx ends. Unlike http.Server, it counts WebSockets.
func (rt *Router) AwaitIdle(ctx context.Context) {
	for rt.underWay.Load() > 0 && ctx.Err() == nil {
		sleep(ctx, shortPause)
	}
}

func newMux(groups ...map[string]http.HandlerFunc) *http.ServeMux {
	mux := http.NewServeMux()
	for _, routes := range groups {
		for pattern, handler := range routes {
			mux.HandleFunc(pattern, handler)
		}
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fail(w, problem{http.StatusNotImplemented, fmt.Sprintf("%s %s is not supported by Postern", r.Method, r.URL.Path)})
	})
	return mux
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
