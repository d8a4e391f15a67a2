package relay

import (
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"sync"

	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/upstream"
)

const (
	// A larger body is moved in bulk, if the sandbox has room for that.
	bulkAbove = 256 << 10
	// bulkCost covers reading ahead, gathering writes, and the digest's buffers.
	bulkCost = (2 + digestBuffers) * netconn.BulkSize

	copyBufferSize = 16 << 10
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

// A clientWriter is the way to the client, to which net/http may bring interim responses at any time.
type clientWriter struct {
	Client

	mu sync.Mutex
	// isAnswered is set once there is a final response or a failure.
	isAnswered bool
}

// interim passes on a response with a status below 200.
func (x *exchange) interim(status int, header textproto.MIMEHeader) error {
	c := &x.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isAnswered {
		x.request.Credentials().ScrubHeader(http.Header(header))
		maps.Copy(c.Writer.Header(), http.Header(header))
		c.Writer.WriteHeader(status)
		clear(c.Writer.Header())
	}
	return nil
}

func (c *clientWriter) endInterim() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isAnswered = true
}

// flush leaves its error for the next write.
func (c *clientWriter) flush() {
	_ = http.NewResponseController(c.Writer).Flush()
	_ = c.Conn.Flush()
}

// respond sends a guarded response to the client. arrived is its body as an HTTP/1 origin gave it, or nil.
func (x *exchange) respond(response *http.Response, arrived *upstream.Body) error {
	c, isHTTP1 := &x.client, x.request.HTTP().ProtoMajor == 1
	x.writeHeader(response, isHTTP1)
	// Bytes are held back only while more are at hand.
	flushesItself := response.Body == http.NoBody || arrived != nil && arrived.BeforeWait(c.flush)
	if !flushesItself && (response.ContentLength < 0 || response.ContentLength > copyBufferSize) {
		c.flush()
	}
	lease := memory.From(x.flow.Context())
	if response.ContentLength > bulkAbove && arrived != nil && flushesItself && isHTTP1 && lease.TryTake(memory.Optional, bulkCost) {
		arrived.ReadAhead()
		x.received.digest.startBulk()
		c.Conn.Gather()
		defer c.Conn.StopGathering() //nolint:errcheck // It was flushed below, or the response is aborted.
	}
	if err := c.copy(x.received, !flushesItself); err != nil {
		return err
	}
	// The client need not wait for the result's record. And net/http would give a short body a length, and so no trailers.
	if isHTTP1 && response.ContentLength >= 0 || len(response.Trailer) > 0 {
		x.countTokens()
		c.flush()
	}
	for name, values := range response.Trailer {
		delete(c.Writer.Header(), name)
		c.Writer.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

func (x *exchange) writeHeader(response *http.Response, isHTTP1 bool) {
	header := x.client.Writer.Header()
	maps.Copy(header, response.Header)
	if len(response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
		if isHTTP1 && x.request.HTTP().Method != http.MethodHead {
			delete(header, "Content-Length") // HTTP/1 has trailers only after chunks.
		}
	}
	if _, isSet := header["Content-Type"]; !isSet && !isHTTP1 {
		header["Content-Type"] = nil // Or net/http would guess one.
	}
	if response.StatusCode >= http.StatusMultipleChoices && isHTTP1 && !x.sent.hasEnded() {
		header.Set("Connection", "close") // The origin does not want the rest of the body.
	}
	x.client.Writer.WriteHeader(response.StatusCode)
}

func (c *clientWriter) copy(body io.Reader, flushesEachWrite bool) error {
	buffer := copyBuffers.Get().(*[copyBufferSize]byte)
	defer copyBuffers.Put(buffer)
	for {
		n, readErr := body.Read(buffer[:])
		if n > 0 {
			if _, err := c.Writer.Write(buffer[:n]); err != nil {
				return err
			}
		}
		switch {
		case readErr == io.EOF:
			return nil
		case readErr != nil:
			return readErr
		case flushesEachWrite && n > 0:
			c.flush()
		}
	}
}
