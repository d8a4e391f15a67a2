package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"postern/audit"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/upstream"
)

const (
	// An HTTP/1 client that has closed its sending side may still be reading. Its
	// request is dropped once no byte has come back for this long.
	halfClosedPatience = 5 * time.Second
)

var errClientLeft = errors.New("the client left")

// A relay carries an allowed exchange.
type relay struct {
	*exchange
	outlet  outlet
	result  audit.Record
	failure error
	// sent and received are nil if there is no such body.
	sent, received *meter
	attempts       int
}

// forward sends the request on, unless no route was found, and records the result.
func (x *exchange) forward(w http.ResponseWriter, route *upstream.Route, failure error) {
	y := &relay{exchange: x, outlet: outlet{w: w, conn: x.conn}}
	defer y.conclude()
	// An alert about this very request may have cut the network.
	if failure = cmp.Or(failure, context.Cause(x.ctx)); failure != nil {
		y.fail(failure)
		return
	}
	defer context.AfterFunc(x.request.Context(), y.clientClosed)()
	if err := y.roundTrip(route); err != nil {
		y.fail(err)
	}
	y.dropUnreadBody(w)
}

// roundTrip returns an error only while the client can still be told.
func (y *relay) roundTrip(route *upstream.Route) error {
	out := y.outgoing()
	if y.pass != nil {
		y.pass.Trim(out.Header)
	}
	// Credentials come last, so that nothing can take them out again.
	if err := y.plan.Attach(y.ctx, out); err != nil {
		return err
	}
	response, err := y.gateway.pools.For(y.plan.Certificate()).Send(upstream.Trip{Request: out, Route: route, Attempt: y.attempt, Interim: y.interim})
	if y.outlet.endInterim(); err != nil {
		return err
	}
	arrived := response.Body
	defer func() { response.Body.Close() }()
	if err := y.inspect(response); err != nil {
		return err
	} else if response.StatusCode == http.StatusSwitchingProtocols {
		return y.switchProtocols(response)
	}
	y.received = y.meter(inward, response.Body)
	y.received.witness, y.received.left = y.witness(inward, response.Header), response.ContentLength
	if y.respond(response, arrived) != nil {
		y.abort()
	}
	return nil
}

// outgoing is the request as it was judged. It takes over the header, which holds nothing of this hop.
// It has no trailers, which are headers that policy has not seen.
func (y *relay) outgoing() *http.Request {
	r, first := y.request, y.readings[0]
	authority := first.Origin[len(first.Scheme)+len("://"):]
	out := (&http.Request{
		Method: first.Method, Host: authority, Header: r.Header, ContentLength: r.ContentLength, TransferEncoding: r.TransferEncoding, ProtoMajor: 1, ProtoMinor: 1,
		URL: &url.URL{Scheme: first.Scheme, Host: authority, Path: first.Path, RawPath: first.RawPath, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery},
	}).WithContext(y.ctx)
	if first.Upgrade != "" {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", first.Upgrade)
	}
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // Or net/http would add its own.
	}
	if r.ContentLength != 0 {
		y.sent = y.meter(outward, y.body)
		y.sent.witness, out.Body = y.witness(outward, r.Header), io.NopCloser(y.sent)
		_ = http.NewResponseController(y.outlet.w).EnableFullDuplex() // HTTP/2 is so anyway.
	}
	return out
}

// attempt gives a repeated request a record of its own, since the origin may see both.
func (y *relay) attempt(conn net.Conn, address string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.attempts++; y.attempts > 1 {
		y.writeResult(&audit.Record{Address: y.result.Address}, errors.New("the origin closed the connection without an answer"))
		again := y.ruling
		again.reasons, again.alerts = append(slices.Clip(again.reasons), "a second attempt at "+y.id), nil
		y.gateway.record(&again)
		if y.id = again.id; !again.allow {
			y.cancel(errors.New(again.reasons[0]))
			netconn.Reset(conn)
		}
	}
	y.result.Address = address
}

func (y *relay) inspect(response *http.Response) error {
	if y.result.Status = response.StatusCode; response.StatusCode != http.StatusSwitchingProtocols {
		dropHopByHop(response.Header)
	}
	// It would send the client to a name, port or protocol that is refused.
	delete(response.Header, "Alt-Svc")
	if y.pass != nil {
		if err := y.pass.Inspect(response, func(message string) { y.gateway.alert(alertLock, &y.ruling, message) }); err != nil {
			return err
		}
	}
	return y.plan.Scrub(response)
}

// fail answers for an origin that gave no usable response.
func (y *relay) fail(err error) {
	y.failure = cause(err)
	if y.ctx.Err() != nil {
		y.failure = context.Cause(y.ctx)
	} else if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		y.failure = fmt.Errorf("the origin's certificate is not trusted (a private CA needs --upstream-ca): %w", unverified.Err)
	}
	reason := y.gateway.safeText(y.failure.Error())
	if y.ctx.Err() == nil {
		y.gateway.notice(fmt.Sprintf("failed %s: %s [%s]", y.subject(), reason, y.id))
	}
	status := http.StatusBadGateway
	if errors.Is(y.failure, errCutOff) {
		status = http.StatusForbidden
	}
	if y.result.Status == 0 {
		y.result.Status = status
	}
	if y.request.ProtoMajor == 1 && y.sent.ended() == nil {
		y.outlet.w.Header().Set("Connection", "close")
	}
	y.sendOwn(y.outlet.w, status, "Postern could not complete "+y.subject(), []string{reason})
}

func (y *relay) clientClosed() {
	if y.request.ProtoMajor > 1 {
		y.cancel(errClientLeft)
		return
	}
	for seen := int64(-1); seen != y.bytesIn.Load(); {
		seen = y.bytesIn.Load()
		select {
		case <-y.ctx.Done():
			return
		case <-time.After(halfClosedPatience):
		}
	}
	y.cancel(errClientLeft)
}

// dropUnreadBody deals with an HTTP/1 body that the origin did not wait for. In
// full duplex, net/http must not be left to do that after the handler.
func (y *relay) dropUnreadBody(w http.ResponseWriter) {
	if y.request.ProtoMajor > 1 || y.readings[0].Upgrade != "" || y.sent.ended() != nil {
		return
	}
	control := http.NewResponseController(w)
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(time.Second))
	y.request.Body.Close()
}

// abort ends a response that cannot be finished, so that the client cannot take it for whole.
func (y *relay) abort() {
	if y.failure = cause(y.received.ended()); y.failure == nil || errors.Is(y.failure, io.EOF) {
		y.failure = errClientLeft
	}
	if !y.request.ProtoAtLeast(1, 1) {
		// To an HTTP/1.0 client, a close is the end of the body.
		netconn.Reset(y.conn)
	}
	panic(http.ErrAbortHandler)
}

func (y *relay) conclude() {
	y.result.RequestSHA256, y.result.ResponseSHA256 = y.sent.sum(), y.received.sum()
	y.result.RequestContentSHA256, y.result.RequestBody = y.gateway.testify(y.sent)
	y.result.ResponseContentSHA256, y.result.ResponseBody = y.gateway.testify(y.received)
	if y.received != nil && y.received.witness != nil {
		use := y.received.witness.use
		y.result.Model, y.result.TokensIn, y.result.TokensOut, y.result.Tools = use.Model, use.TokensIn, use.TokensOut, use.Tools
	}
	y.finish(&y.result, y.failure)
}
