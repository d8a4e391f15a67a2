package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"postern/gateway/internal/netconn"
)

// switchProtocols carries a WebSocket, with both directions under the flow. An error means that the client has no answer yet.
func (y *relay) switchProtocols(response *http.Response) error {
	origin, ok := response.Body.(io.ReadWriteCloser)
	if asked := y.readings[0].Upgrade; !ok || asked == "" || !strings.EqualFold(response.Header.Get("Upgrade"), asked) {
		return errors.New("the origin switched protocols unasked")
	}
	client, buffered, err := losslessHijacker{y.outlet.w}.Hijack()
	if err != nil {
		return err
	}
	abort := func() {
		client.Close()
		origin.Close()
	}
	defer abort()
	defer context.AfterFunc(y.ctx, abort)()
	head := http.Response{StatusCode: response.StatusCode, ProtoMajor: 1, ProtoMinor: 1, Header: response.Header}
	if y.failure = errors.Join(head.Write(buffered), buffered.Flush()); y.failure != nil {
		return nil
	}
	y.received = y.meter(inward, origin)
	carry := func(to io.WriteCloser, from io.Reader) {
		if _, err := io.Copy(struct{ io.Writer }{to}, from); err != nil || netconn.CloseWrite(to) != nil {
			abort()
		}
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		carry(origin, y.meter(outward, client))
	}()
	carry(client, y.received)
	<-sent
	return nil
}
