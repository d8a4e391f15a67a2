package gateway

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"

	"postern/gateway/internal/upstream"
)

const (
	// A response of known length reaches the client this late at most. Any other
	// is flushed at once.
	flushInterval = 5 * time.Millisecond
	// A larger body is moved in bulk: its writes between those flushes are gathered.
	bulkAbove = 256 << 10
)

var (
	hopByHop    = []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
	copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}
)

func dropHopByHop(header http.Header) {
	for _, line := range header["Connection"] {
		for name := range strings.SplitSeq(line, ",") {
			header.Del(textproto.TrimString(name))
		}
	}
	for _, name := range hopByHop {
		delete(header, name)
	}
}

// An outlet is the way to the client. A timer flushes it, and net/http may bring it interim responses.
type outlet struct {
	conn *guestConn

	mu sync.Mutex // guards what follows
	w  http.ResponseWriter
	// answered is set once there is a final response or a failure, and closed once the handler may have returned.
	answered, closed bool
	gathers          bool
	timer            *time.Timer
	timerIsSet       bool
}

// interim passes on a response with a status below 200.
func (y *relay) interim(status int, header textproto.MIMEHeader) error {
	o := &y.outlet
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.answered {
		y.plan.ScrubHeader(http.Header(header))
		maps.Copy(o.w.Header(), http.Header(header))
		o.w.WriteHeader(status)
		clear(o.w.Header())
	}
	return nil
}

func (o *outlet) endInterim() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.answered = true
}

// respond sends an inspected response to the client. arrived is its body as the pool gave it.
func (y *relay) respond(response *http.Response, arrived io.Reader) error {
	o, isHTTP1 := &y.outlet, y.request.ProtoMajor == 1
	header := o.w.Header()
	if maps.Copy(header, response.Header); len(response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(response.Trailer)), ", "))
		if isHTTP1 && y.request.Method != http.MethodHead {
			delete(header, "Content-Length") // HTTP/1 has trailers only after chunks.
		}
	}
	if _, set := header["Content-Type"]; !set {
		header["Content-Type"] = nil // Or net/http would guess one.
	}
	if response.StatusCode >= http.StatusMultipleChoices && isHTTP1 && y.sent.ended() == nil {
		header.Set("Connection", "close") // The origin does not want the rest of the body.
	}
	o.w.WriteHeader(response.StatusCode)

	afterWrite := o.flushSoon
	switch _, isWhole := arrived.(upstream.Whole); {
	case response.ContentLength < 0:
		afterWrite = o.flush
	case isWhole || response.ContentLength == 0:
		afterWrite = func() error { return nil }
	case response.ContentLength > bulkAbove && y.gateway.bulkBodies.tryTake():
		defer y.gateway.bulkBodies.release()
		y.received.digest.startBulk()
		if o.gathers = isHTTP1; o.gathers {
			o.conn.gatherer.Gather(true)
		}
	}
	if err := errors.Join(o.copy(y.received, afterWrite), o.close()); err != nil {
		return err
	}
	// The client need not wait for the result's record. And net/http would give a short body a length, and so no trailers.
	if isHTTP1 && response.ContentLength > 0 || len(response.Trailer) > 0 {
		_ = http.NewResponseController(o.w).Flush() // The client may be gone.
	}
	for name, values := range response.Trailer {
		delete(header, name)
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

func (o *outlet) copy(body io.Reader, afterWrite func() error) error {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	if err := o.write(nil, afterWrite); err != nil {
		return err
	}
	for {
		n, err := body.Read(buffer[:])
		if n > 0 {
			if err := o.write(buffer[:n], afterWrite); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (o *outlet) write(p []byte, after func() error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(p) > 0 {
		if _, err := o.w.Write(p); err != nil {
			return err
		}
	}
	return after()
}

// flush needs mu.
func (o *outlet) flush() error {
	err := http.NewResponseController(o.w).Flush()
	if err == nil && o.gathers {
		err = o.conn.gatherer.Flush(o.conn.Conn)
	}
	return err
}

// flushSoon needs mu.
func (o *outlet) flushSoon() error {
	if o.timer == nil {
		o.timer = time.AfterFunc(flushInterval, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			if o.timerIsSet = false; !o.closed {
				_ = o.flush() // The next write fails too.
			}
		})
	} else if !o.timerIsSet {
		o.timer.Reset(flushInterval)
	}
	o.timerIsSet = true
	return nil
}

func (o *outlet) close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed = true; o.timer != nil {
		o.timer.Stop()
	}
	if !o.gathers {
		return nil
	}
	o.conn.gatherer.Gather(false)
	return o.conn.gatherer.Flush(o.conn.Conn)
}
