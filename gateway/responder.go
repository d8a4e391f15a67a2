package gateway

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"postern/gateway/internal/wire"
)

// A responder is what ReverseProxy writes the origin's response to.
type responder struct {
	http.ResponseWriter
	relay    *relay
	hijacked bool
}

func (w *responder) WriteHeader(status int) {
	header := w.Header()
	if status < http.StatusOK {
		w.relay.plan.ScrubHeader(header)
	} else {
		if _, set := header["Content-Type"]; !set {
			header["Content-Type"] = nil // Or net/http would guess one.
		}
		if status >= http.StatusMultipleChoices && w.relay.request.ProtoMajor == 1 && w.relay.sent.ended() == nil {
			// The origin does not want the rest of the body.
			header.Set("Connection", "close")
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *responder) FlushError() error {
	err := http.NewResponseController(w.ResponseWriter).Flush()
	if c := w.relay.conn; err == nil && w.relay.gathers {
		err = c.gatherer.Flush(c.Conn)
	}
	return err
}

func (w *responder) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *responder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := losslessHijacker{w.ResponseWriter}.Hijack()
	w.hijacked = err == nil
	return conn, buffered, err
}

// meterUpgrade puts both directions of a WebSocket under the flow.
func (y *relay) meterUpgrade(response *http.Response) error {
	origin, ok := response.Body.(io.ReadWriteCloser)
	if !ok || y.readings[0].Upgrade == "" {
		return errors.New("the origin switched protocols unasked")
	}
	y.received = y.meter(inward, origin)
	response.Body = &meteredSocket{Reader: y.received, origin: origin, flow: y.flow}
	return nil
}

type meteredSocket struct {
	io.Reader
	origin io.ReadWriteCloser
	flow   *flow
}

func (s *meteredSocket) Write(p []byte) (int, error) {
	if err := s.flow.pass(outward, int64(len(p))); err != nil {
		return 0, err
	}
	return s.origin.Write(p)
}

func (s *meteredSocket) CloseWrite() error { return wire.CloseWrite(s.origin) }
func (s *meteredSocket) Close() error      { return s.origin.Close() }

// buffers serves ReverseProxy.
type buffers struct{ pool sync.Pool }

const bufferSize = 32 << 10

var copyBuffers buffers

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
