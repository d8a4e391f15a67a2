package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/relay"
	"postern/gateway/registry"
	"postern/policy"
)

// withRegistryLink returns the context for the flows of one connection. It lets the registry gate look dates up.
func (g *Gateway) withRegistryLink() context.Context {
	if g.config.Registries == nil {
		return g.life
	}
	return registry.WithLink(g.life, registryLink{g})
}

// A registryLink sends the gate's own requests the way of the guest's, in request.go.
type registryLink struct{ gateway *Gateway }

var errLookupBrokeOff = errors.New("the registry's answer broke off")

func (l registryLink) Serve(w http.ResponseWriter, r *http.Request) (err error) {
	g := l.gateway
	err = errLookupBrokeOff // This stands after a panic.
	defer recoverAbort()
	defer g.recoverPanic()
	// With a lease of its own, it could wait for the room that the guest's request holds.
	lease := memory.From(r.Context()).NewPart()
	defer lease.Close()
	flow := g.judge.NewFlow(r.Context(), lease)
	defer flow.Close()
	// For an HTTP/2 client the relay only flushes the connection, so an empty one will do.
	r.Proto = "HTTP/2.0"
	r.ProtoMajor = 2
	g.serveRequest(flow, relay.Client{Writer: w, Conn: new(netconn.Conn)}, r, parse.Peer{}, nil)
	return context.Cause(r.Context())
}

// recoverAbort, when deferred, ends the panic with which the relay breaks a response off.
func recoverAbort() {
	if fault := recover(); fault != nil && fault != http.ErrAbortHandler { //nolint:errorlint // A panic's value is not wrapped.
		panic(fault)
	}
}

func (l registryLink) ReadsDates() (isRead, isNeeded bool) {
	shadow := l.gateway.config.Shadow
	isNeeded = slices.ContainsFunc(l.gateway.judge.Rules().All, (*policy.Policy).ReadsPublished)
	return isNeeded || shadow != nil && shadow.ReadsPublished(), isNeeded
}

func (l registryLink) Notice(line string) {
	recorder := l.gateway.recorder
	recorder.Notice(plain.Printable(recorder.SafeText(line)))
}
