package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"postern/dns/hostname"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/relay"
	"postern/policy"
)

// An HTTP/1 client that has closed its sending side may still be reading. Its
// request is dropped once no byte has come back for this long.
const halfClosedPatience = 5 * time.Second

// serveHTTP1 answers the requests on conn, which is c or the TLS inside it.
func (g *Gateway) serveHTTP1(c *guestConn, conn net.Conn, handler http.HandlerFunc) {
	malformed := g.http1.Serve(g.life, conn, handler)
	if malformed == nil || g.life.Err() != nil {
		return
	}
	in := &policy.Input{Host: c.Host, Port: c.Port, Scheme: "http"}
	if _, isSecure := conn.(*tls.Conn); isSecure {
		in.Scheme = "https"
	}
	in.Origin = hostname.Origin(in.Scheme, c.Host, c.Port)
	g.recorder.Decision(decide.Refuse(new(g.parser.Bare(policy.HTTP, in)), malformed))
}

// handlerOf returns what serves c's requests. Their contexts carry their leases.
func (g *Gateway) handlerOf(c *guestConn) http.HandlerFunc {
	life := g.withRegistryLink()
	return func(w http.ResponseWriter, r *http.Request) {
		defer g.recoverPanic()
		flow := g.judge.NewFlow(life, memory.From(r.Context()))
		defer flow.Close()
		stop := context.AfterFunc(r.Context(), func() { clientClosed(flow, r.ProtoMajor) })
		defer stop()
		var crowded error
		if g.requests.tryTake() {
			defer g.requests.release()
		} else {
			crowded = parse.LimitError{Key: "requests", Value: int64(g.limits.Requests)}
		}
		endTurn := g.throttle()
		defer endTurn()
		g.serveRequest(flow, relay.Client{Writer: w, Conn: c.Conn}, r, c.Peer, crowded)
	}
}

func clientClosed(flow *decide.Flow, protoMajor int) {
	for seen := int64(-1); protoMajor == 1; {
		_, received := flow.Bytes()
		if received == seen {
			break
		}
		seen = received
		select {
		case <-flow.Context().Done():
			return
		case <-time.After(halfClosedPatience):
		}
	}
	flow.Cancel(decide.ErrClientLeft)
}

func (g *Gateway) serveHelp(client relay.Client, request *parse.Request) {
	if refusal := g.desk.Serve(client.Writer, request); refusal != nil {
		g.relay.Refuse(client.Writer, refusal)
	}
}
