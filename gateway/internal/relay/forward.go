package relay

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
	"sync"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/model"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
	"postern/gateway/internal/upstream"
)

// An exchange is one allowed request and its response.
type exchange struct {
	relay   *Relay
	permit  *record.Permit
	request *parse.Request
	flow    *decide.Flow
	client  clientWriter

	result  audit.Record
	failure error
	// sent and received are nil if there is no such body.
	sent, received *meter
	// tokens is nil unless the request may be a call to a model.
	tokens *model.Counter
	// unswapped is nil unless the messages of a WebSocket are searched for a placeholder.
	unswapped io.Writer

	// mu guards what follows, which net/http may set in a goroutine of its own.
	mu       sync.Mutex
	attempts int
	address  string
}

// Forward adds the credentials to a permitted request, sends it, passes its
// response through guards to the client, and records the result.
func (r *Relay) Forward(permit *record.Permit, client Client, guards ...Guard) {
	v := permit.Verdict()
	x := &exchange{relay: r, permit: permit, request: v.Request, flow: v.Flow()}
	x.client.Client = client
	defer x.finish()
	route, err := v.Route()
	// An alert about this very request may have cut the network.
	err = cmp.Or(err, context.Cause(x.flow.Context()))
	if err == nil {
		err = x.roundTrip(route, guards)
	}
	if err != nil {
		x.fail(err)
	}
}

// roundTrip returns an error only while the client can still be told.
func (x *exchange) roundTrip(route *upstream.Route, guards []Guard) error {
	ctx, plan := x.flow.Context(), x.request.Credentials()
	x.startCounting()
	out, isBodyAtHand := x.outgoing()
	if pass := x.request.Registry(); pass != nil {
		pass.Trim(out.Header)
	}
	// Credentials come last, so that nothing can take them out again.
	if err := plan.Attach(ctx, out); err != nil {
		return err
	}
	out.Header = withStandardSpellings(out.Header)
	plan.NoteUnswapped(out, x.relay.config.Recorder)
	trip := upstream.Trip{Request: out, Route: route, IsBodyAtHand: isBodyAtHand, Attempt: x.attempt, Interim: x.interim}
	response, err := x.relay.pools.For(plan.Certificate()).Send(trip)
	x.client.endInterim()
	if err != nil {
		return err
	}
	defer func() { response.Body.Close() }()
	arrived, _ := response.Body.(*upstream.Body)
	x.result.Status = response.StatusCode
	for _, guard := range guards {
		if err := guard(x.relay, x.permit.Verdict(), response); err != nil {
			return err
		}
	}
	if pass := x.request.Registry(); pass != nil && pass.Refusal() != "" {
		x.result.Error = x.relay.config.Recorder.SafeText(fmt.Sprintf("the registry answered %d, but %s", x.result.Status, pass.Refusal()))
		x.result.Status = response.StatusCode
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return x.switchProtocols(response)
	}
	x.received = x.relay.newMeter(x.flow, x.flow.PassIn, response.Body, response.ContentLength)
	x.received.inspector = x.inspectResponse(response.Header)
	if x.respond(response, arrived) != nil {
		x.abort()
	}
	return nil
}

// startCounting counts tokens if any reading of the request is a call to a model.
func (x *exchange) startCounting() {
	ctx := x.flow.Context()
	for _, in := range x.request.Readings() {
		if model.IsCall(in.Method, in.Path) {
			x.tokens = model.NewCounter(ctx, memory.From(ctx), in.Path, x.flow.CountTokens)
			return
		}
	}
}

// outgoing is the request as it was judged. It takes over the header, which holds nothing of this hop.
// It has no trailers, which are headers that policy has not seen.
func (x *exchange) outgoing() (out *http.Request, isBodyAtHand bool) {
	r, first := x.request.HTTP(), x.request.Target()
	authority := first.Origin[len(first.Scheme)+len("://"):]
	out = (&http.Request{
		Method: first.Method, Host: authority, Header: r.Header, ContentLength: r.ContentLength, TransferEncoding: r.TransferEncoding, ProtoMajor: 1, ProtoMinor: 1,
		URL: &url.URL{Scheme: first.Scheme, Host: authority, Path: first.Path, RawPath: first.RawPath, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery},
	}).WithContext(x.flow.Context())
	if first.Upgrade != "" {
		out.Header.Set("Connection", "Upgrade")
		out.Header.Set("Upgrade", first.Upgrade)
		x.unswapped = x.request.Credentials().WatchMessages(x.relay.config.Recorder)
		if x.readsMessages() {
			// Compressed messages could not be read, and clients do without them.
			out.Header.Del(extensionsHeader)
		}
	}
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // Or net/http would add its own.
	}
	if r.ContentLength == 0 {
		return out, false
	}
	body, isBodyAtHand := x.request.Body()
	x.sent = x.relay.newMeter(x.flow, x.flow.PassOut, body, r.ContentLength)
	x.sent.inspector = x.inspectRequest(r.Header)
	x.sent.atEnd = x.request.ReleaseBody
	out.Body = io.NopCloser(x.sent)
	return out, isBodyAtHand
}

// attempt gives a repeated request a record of its own, since the origin may see both.
func (x *exchange) attempt(conn net.Conn, address string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.attempts++
	if x.attempts > 1 {
		if err := x.permit.Repeat(x.address); err != nil {
			x.flow.Cancel(err)
			netconn.Reset(conn)
		}
	}
	x.address = address
}

// fail answers for an origin that gave no usable response.
func (x *exchange) fail(err error) {
	ctx, v, recorder := x.flow.Context(), x.permit.Verdict(), x.relay.config.Recorder
	x.failure = cmp.Or(context.Cause(ctx), x.sent.failure(), upstream.Cause(err))
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](x.failure); ok {
		x.failure = fmt.Errorf("the origin's certificate is not trusted (a private CA needs --upstream-ca): %w", unverified.Err)
	}
	reason := recorder.SafeText(x.failure.Error())
	if ctx.Err() == nil {
		recorder.Notice(fmt.Sprintf("failed %s: %s [%s]", v.Subject(), reason, v.ID))
	}
	status := http.StatusBadGateway
	if errors.Is(x.failure, decide.ErrCutOff) {
		status = http.StatusForbidden
	}
	x.countTokens()
	x.result.Status = cmp.Or(x.result.Status, status)
	sendOwn(x.client.Writer, v, plainAnswer(status, x.relay.explain(v, "Postern could not complete ", []string{reason})))
}

// abort ends a response that cannot be finished, so that the client cannot take it for whole.
func (x *exchange) abort() {
	x.failure = cmp.Or(upstream.Cause(x.received.failure()), decide.ErrClientLeft)
	if !x.request.HTTP().ProtoAtLeast(1, 1) {
		// To an HTTP/1.0 client, a close is the end of the body.
		netconn.Reset(x.client.Conn)
	}
	panic(http.ErrAbortHandler)
}

// countTokens ends the count. A call that reached no origin costs nothing.
func (x *exchange) countTokens() {
	x.mu.Lock()
	wasSent := x.attempts > 0
	x.mu.Unlock()
	if x.tokens != nil && wasSent {
		x.tokens.Finish(x.result.Status, x.sent.contentSize(), x.received.isContentWhole()).Fill(&x.result)
	}
	x.tokens = nil
}

func (x *exchange) finish() {
	result, recorder := &x.result, x.relay.config.Recorder
	sent, received := x.sent.finish(recorder), x.received.finish(recorder)
	x.countTokens()
	result.RequestSHA256 = sent.digest
	result.RequestContentSHA256 = sent.contentDigest
	result.RequestBody = sent.captured
	result.ResponseSHA256 = received.digest
	result.ResponseContentSHA256 = received.contentDigest
	result.ResponseBody = received.captured
	result.Missing = append(sent.missing("request"), received.missing("response")...)
	x.mu.Lock()
	result.Address = x.address
	x.mu.Unlock()
	x.permit.Finish(result, x.failure)
}
