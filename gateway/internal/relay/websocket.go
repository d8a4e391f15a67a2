package relay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/parse"
)

const extensionsHeader = "Sec-Websocket-Extensions"

// readsMessages is true of an upgrade whose frames are parsed, and not just carried.
func (x *exchange) readsMessages() bool {
	return x.unswapped != nil || x.request.Credentials().SwapsMessages() ||
		x.request.JudgesMessages() || len(x.relay.config.Detector.Canaries) > 0 || parse.CarriesModelCalls(x.request.Readings())
}

// switchProtocols carries a WebSocket, with both directions under the flow. An error means that the client has no answer yet.
func (x *exchange) switchProtocols(response *http.Response) error {
	origin, ok := response.Body.(io.ReadWriteCloser)
	if asked := x.request.Target().Upgrade; !ok || asked == "" || !strings.EqualFold(response.Header.Get("Upgrade"), asked) {
		return errors.New("the origin switched protocols unasked")
	}
	if x.readsMessages() && response.Header[extensionsHeader] != nil {
		return errors.New("the origin chose a WebSocket extension that was not offered")
	}
	client, _, err := http.NewResponseController(x.client.Writer).Hijack()
	if err != nil {
		return err
	}
	abort := func() {
		client.Close()
		origin.Close()
	}
	defer abort()
	stop := context.AfterFunc(x.flow.Context(), abort)
	defer stop()
	head := http.Response{StatusCode: response.StatusCode, ProtoMajor: 1, ProtoMinor: 1, Header: response.Header}
	buffered := bufio.NewWriter(client)
	x.failure = cmp.Or(head.Write(buffered), buffered.Flush())
	if x.failure != nil {
		return nil
	}
	x.received = x.relay.newMeter(x.flow, x.flow.PassIn, origin, -1)
	outward := func() error { return copyAll(origin, x.relay.newMeter(x.flow, x.flow.PassOut, client, -1)) }
	inward := func() error { return copyAll(client, x.received) }
	if x.readsMessages() {
		s := newSocket(x, client, origin)
		defer s.finish()
		outward, inward = s.carryOutward, s.carryInward
	}
	var first sync.Once
	carry := func(direction func() error, to io.Closer) {
		err := decide.ErrNetworkCut // This stands after a fault.
		defer func() {
			if err != nil || netconn.CloseWrite(to) != nil {
				first.Do(func() { x.failure = reportable(err) })
				abort()
			}
		}()
		defer x.relay.config.RecoverPanic()
		err = direction()
	}
	var group sync.WaitGroup
	group.Go(func() { carry(outward, origin) })
	carry(inward, client)
	group.Wait()
	return nil
}

// reportable leaves out the ways in which peers hang up on a WebSocket.
func reportable(err error) error {
	if _, isSocketError := errors.AsType[*net.OpError](err); isSocketError || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

func copyAll(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, from, make([]byte, copyBufferSize))
	return err
}
