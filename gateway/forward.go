package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"postern/audit"
	"postern/gateway/internal/upstream"
	"postern/gateway/internal/wire"
)

const (
	// A response of known length reaches the client this late at most. Any other
	// is flushed at once.
	flushInterval = 5 * time.Millisecond
	// Between those flushes, the writes of a larger body are gathered.
	gatherAbove = 64 << 10
	// An HTTP/1 client that has closed its sending side may still be reading. Its
	// request is dropped once no byte has come back for this long.
	halfClosedPatience = 5 * time.Second
)

var errClientLeft = errors.New("the client left")

// A relay carries an allowed exchange.
type relay struct {
	*exchange
	proxy   httputil.ReverseProxy
	result  audit.Record
	failure error
	// sent and received are nil if there is no such body.
	sent, received *meter
	attempts       int
	route          *upstream.Route
	// gathers is set while writes to the client are gathered.
	gathers bool
}

// forward sends the request on, unless no route was found, and records the result.
func (x *exchange) forward(w http.ResponseWriter, route *upstream.Route, failure error) {
	y := &relay{exchange: x, route: route}
	completed := false
	// ReverseProxy panics to abort a response that it cannot finish.
	defer func() { y.conclude(completed) }()
	if failure == nil {
		failure = context.Cause(x.ctx) // An alert about this very request may have cut the network.
	}
	if failure != nil {
		y.fail(w, nil, failure)
		completed = true
		return
	}
	defer context.AfterFunc(x.request.Context(), y.clientClosed)()
	// The server's key tells ReverseProxy that it may abort.
	r := x.request.WithContext(context.WithValue(x.ctx, http.ServerContextKey, x.gateway.server))
	if upgrade := x.readings[0].Upgrade; upgrade != "" {
		r.Header.Set("Connection", "Upgrade")
		r.Header.Set("Upgrade", upgrade)
	}
	if r.ContentLength != 0 {
		y.sent = x.meter(outward, x.body)
		y.sent.witness = x.witness(outward, r.Header)
		r.Body = io.NopCloser(y.sent)
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is so anyway.
	}
	y.proxy = httputil.ReverseProxy{
		Rewrite: y.rewrite, Transport: y, ModifyResponse: y.inspect, ErrorHandler: y.fail,
		BufferPool: &copyBuffers, ErrorLog: silent,
	}
	y.proxy.ServeHTTP(&responder{ResponseWriter: w, relay: y}, r)
	y.dropUnreadBody(w)
	completed = true
}

func (y *relay) rewrite(r *httputil.ProxyRequest) {
	first := y.readings[0]
	authority := strings.TrimPrefix(first.Origin, first.Scheme+"://")
	r.Out.URL = &url.URL{
		Scheme: first.Scheme, Host: authority, Path: first.Path, RawPath: first.RawPath,
		RawQuery: r.In.URL.RawQuery, ForceQuery: r.In.URL.ForceQuery,
	}
	// Trailers are headers that policy has not seen.
	r.Out.Host, r.Out.Trailer = authority, nil
}

// RoundTrip adds credentials last, so that nothing can take them out again.
func (y *relay) RoundTrip(out *http.Request) (*http.Response, error) {
	if y.pass != nil {
		y.pass.Trim(out.Header)
	}
	if err := y.plan.Attach(out.Context(), out); err != nil {
		return nil, err
	}
	return y.gateway.pools.For(y.plan.Certificate()).Send(upstream.Trip{Request: out, Route: y.route, Attempt: y.attempt})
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
			wire.Reset(conn)
		}
	}
	y.result.Address = address
}

func (y *relay) inspect(response *http.Response) error {
	y.result.Status = response.StatusCode
	// It would send the client to a name, port or protocol that is refused.
	response.Header.Del("Alt-Svc")
	if y.pass != nil {
		if err := y.pass.Inspect(response, func(message string) { y.gateway.alert(alertLock, &y.ruling, message) }); err != nil {
			return err
		}
	}
	if err := y.plan.Scrub(response); err != nil {
		return err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return y.meterUpgrade(response)
	}
	if len(response.Trailer) > 0 && y.request.ProtoMajor == 1 && y.request.Method != http.MethodHead {
		// HTTP/1 has trailers only after chunks.
		response.Header.Del("Content-Length")
	}
	if response.ContentLength > 0 {
		y.proxy.FlushInterval = flushInterval
	}
	if y.gathers = response.ContentLength > gatherAbove && y.request.ProtoMajor == 1; y.gathers {
		y.conn.gatherer.Gather(true)
	}
	y.received = y.meter(inward, response.Body)
	y.received.witness, y.received.left = y.witness(inward, response.Header), response.ContentLength
	response.Body = struct {
		io.Reader
		io.Closer
	}{y.received, response.Body}
	return nil
}

// fail answers for an origin that gave no usable response.
func (y *relay) fail(w http.ResponseWriter, _ *http.Request, err error) {
	y.failure = cause(err)
	if y.ctx.Err() != nil {
		y.failure = context.Cause(y.ctx)
	} else if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		y.failure = fmt.Errorf("the origin's certificate is not trusted (a private CA needs --upstream-ca): %w", unverified.Err)
	}
	if writer, ok := w.(*responder); ok && writer.hijacked {
		return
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
	y.sendOwn(w, status, "Postern could not complete "+y.subject(), []string{reason})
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

func (y *relay) conclude(completed bool) {
	if y.gathers {
		y.conn.gatherer.Gather(false)
		completed = y.conn.gatherer.Flush(y.conn.Conn) == nil && completed
	}
	if !completed {
		if y.failure = cause(y.received.ended()); y.failure == nil || errors.Is(y.failure, io.EOF) {
			y.failure = errClientLeft
		}
		if !y.request.ProtoAtLeast(1, 1) {
			// To an HTTP/1.0 client, a close is the end of the body.
			wire.Reset(y.conn)
		}
	}
	y.result.RequestSHA256, y.result.ResponseSHA256 = y.sent.sum(), y.received.sum()
	y.result.RequestContentSHA256, y.result.RequestBody = y.gateway.testify(y.sent)
	y.result.ResponseContentSHA256, y.result.ResponseBody = y.gateway.testify(y.received)
	if y.received != nil && y.received.witness != nil {
		use := y.received.witness.use
		y.result.Model, y.result.TokensIn, y.result.TokensOut, y.result.Tools = use.Model, use.TokensIn, use.TokensOut, use.Tools
	}
	y.finish(&y.result, y.failure)
}
