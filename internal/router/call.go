package router

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strings"
	"time"

	"postern/internal/fleet"
)

const (
	// A call that waits tries again after shortPause, and then twice as long each time up to longPause.
	shortPause = 20 * time.Millisecond
	longPause  = 500 * time.Millisecond
)

// A call is one request of a caller's, on its way to a server.
type call struct {
	// Request is what a server is sent, but for its address and its body.
	*http.Request
	rt   *Router
	kind kind
	// key is the digest of the API key, and keyName what servers call it. Both are "" on a route that needs none.
	key, keyName string
	// A call with a key has its whole body in content. Any other has it in stream, unless it has none.
	content []byte
	stream  io.Reader
	// isSpent says that a server has read from stream, so the call can go to no other.
	isSpent bool
	// isDetour says that it counts against maxDetours.
	isDetour bool
}

// withKey refuses a key that no server has, before the call costs anything.
func (rt *Router) withKey(kind kind, find way) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{rt: rt, kind: kind, key: fleet.KeyDigest(fleet.APIKey(r))}
		var err error
		c.keyName, err = rt.servers.nameOfKey(c.key)
		if err != nil {
			c.fail(w, err)
			return
		}
		content, release, err := rt.readBody(w, r, c.keyName)
		if err != nil {
			c.fail(w, err)
			return
		}
		defer release()
		c.content = content
		c.relay(w, r, find)
	}
}

// withoutKey is for a call whose token or signature only its server can check.
func (rt *Router) withoutKey(kind kind, find way) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{rt: rt, kind: kind}
		if err := rt.keyless.take(); err != nil {
			c.fail(w, err)
			return
		}
		defer rt.keyless.release()
		c.relay(w, r, find)
	}
}

func (c *call) fail(w http.ResponseWriter, err error) {
	c.rt.metrics.count(c.kind, asProblem(err).Status)
	fail(w, err)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var noLog = log.New(io.Discard, "", 0)

// relay streams the answer, or joins the two ends of a WebSocket.
func (c *call) relay(w http.ResponseWriter, r *http.Request, find way) {
	proxy := httputil.ReverseProxy{
		Rewrite: c.rt.rewrite,
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			c.Request = out
			if c.key == "" && out.Body != nil {
				c.stream = fleet.KeepEOF(out.Body)
			}
			return c.patiently(find)
		}),
		ModifyResponse: func(response *http.Response) error {
			fleet.DropHeaders(response.Header)
			c.rt.metrics.count(c.kind, response.StatusCode)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { c.fail(w, err) },
		ErrorLog:     noLog,
	}
	if c.key == "" {
		proxy.FlushInterval = -1
	}
	proxy.ServeHTTP(noInterim{w}, r)
}

// rewrite keeps the Host header, by which a server knows a port's name.
func (rt *Router) rewrite(r *httputil.ProxyRequest) {
	header := r.Out.Header
	fleet.DropHeaders(header)
	header.Del("Expect")
	header.Set(fleet.CallerHeader, rt.callerOf(r.In))
	if r.In.TLS != nil {
		header.Set(fleet.CallerTLSHeader, "1")
	}
	// It sets only the scheme of the address for an upload that this same caller is given.
	if scheme := r.In.Header.Get("X-Forwarded-Proto"); scheme != "" {
		header.Set("X-Forwarded-Proto", scheme)
	}
	r.Out.Trailer = nil
}

// callerOf returns the nearest address that is no trusted proxy. The header tells no port, so that is 0.
func (rt *Router) callerOf(r *http.Request) string {
	caller := r.RemoteAddr
	peer, _ := netip.ParseAddrPort(caller) // No range holds the zero address.
	nearest := peer.Addr()
	for _, entry := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		isTrusted := slices.ContainsFunc(rt.config.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(nearest.Unmap()) })
		before, err := netip.ParseAddr(strings.TrimSpace(entry))
		if !isTrusted || err != nil {
			break
		}
		nearest = before.WithZone("")
		caller = net.JoinHostPort(nearest.String(), "0")
	}
	return caller
}

// patiently tries a call again for as long as its refusal may pass, up to --wait.
func (c *call) patiently(find way) (*http.Response, error) {
	defer c.endDetour()
	var deadline time.Time
	for pause := shortPause; ; pause = min(2*pause, longPause) {
		response, err := find(c)
		if refused, ok := errors.AsType[refusal](err); !ok || !refused.mayPass {
			return response, err
		}
		// The first try may itself have waited long, for a server that was storing the sandbox.
		if deadline.IsZero() {
			deadline = time.Now().Add(c.rt.config.Wait)
		}
		if time.Now().After(deadline) || c.Context().Err() != nil {
			return nil, err
		}
		if err := c.beginDetour(); err != nil {
			return nil, err
		}
		c.rt.metrics.waiting.Inc()
		sleep(c.Context(), pause)
		c.rt.metrics.waiting.Dec()
	}
}

// beginDetour comes before a call costs more than one request to one server.
func (c *call) beginDetour() error {
	if c.key != "" || c.isDetour {
		return nil
	}
	err := c.rt.detours.take()
	c.isDetour = err == nil
	return err
}

func (c *call) endDetour() {
	if c.isDetour {
		c.rt.detours.release()
	}
}

// noInterim keeps a server's "100 Continue" from the caller. It is meant for the router.
type noInterim struct{ http.ResponseWriter }

func (w noInterim) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w noInterim) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}
