package http1

import (
	"bufio"
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"postern/gateway/internal/netconn"
)

// A writer holds one full TLS record.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

// A response is an [http.ResponseWriter] that adds no header but those of framing.
type response struct {
	conn   *conn
	header http.Header
	// body is nil if the request has none.
	body          *body
	isHead, isOld bool
	hijacked      bool

	// mu guards what follows, since the goroutine that reads the body sends "100 Continue".
	mu sync.Mutex
	// out is nil while nothing waits to be sent.
	out          *bufio.Writer
	err          error
	owesContinue bool
	started      bool
	closes       bool
	// left counts down a declared length, and is negative otherwise.
	left    int64
	chunked bool
	mute    bool
}

func newResponse(c *conn, r *http.Request) *response {
	w := &response{
		conn:   c,
		header: http.Header{},
		isHead: r.Method == http.MethodHead,
		isOld:  !r.ProtoAtLeast(1, 1),
		// http.Server closes on less than this: the first Connection line of an HTTP/1.0 request must ask for more.
		closes: r.Close || !r.ProtoAtLeast(1, 1) && !strings.EqualFold(r.Header.Get("Connection"), "keep-alive"),
	}
	if r.Body != http.NoBody {
		w.body = &body{response: w, source: r.Body}
		w.owesContinue = !w.isOld && expectsContinue(r)
	}
	return w
}

func (w *response) Header() http.Header { return w.header }

func (w *response) writer() *bufio.Writer {
	if w.out == nil {
		w.out = writers.Get().(*bufio.Writer)
		w.out.Reset(w.conn.Conn)
	}
	return w.out
}

func (w *response) sendContinue() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owesContinue {
		w.writeInterim(http.StatusContinue, nil)
	}
}

func (w *response) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if status < http.StatusOK {
		w.writeInterim(status, w.header)
		return
	}
	w.start(status)
}

func (w *response) writeInterim(status int, header http.Header) {
	if w.started || w.isOld {
		return
	}
	w.owesContinue = w.owesContinue && status != http.StatusContinue
	header.Del("Content-Length")
	header.Del("Transfer-Encoding")
	w.writeHead(status, header)
	_ = w.flush() // The next write fails too.
}

// start settles how the body is framed, and writes the final header.
func (w *response) start(status int) {
	if w.started {
		return
	}
	w.started = true
	// A client that was never asked for its body may or may not send it.
	w.closes = w.closes || w.owesContinue || w.header.Get("Connection") == "close"
	w.owesContinue = false
	hasNoBody := status == http.StatusNoContent || status == http.StatusNotModified
	w.mute = hasNoBody || w.isHead
	w.left = declaredLength(w.header)
	delete(w.header, "Transfer-Encoding")
	if hasNoBody || w.left < 0 {
		delete(w.header, "Content-Length")
	}
	switch {
	case w.mute:
		w.left = 0
	case w.left < 0 && w.isOld:
		w.closes = true
	case w.left < 0:
		w.chunked = true
		w.header["Transfer-Encoding"] = []string{"chunked"}
	}
	if w.closes {
		w.header["Connection"] = []string{"close"}
	} else if w.isOld {
		w.header["Connection"] = []string{"keep-alive"}
	}
	w.writeHead(status, w.header)
}

func declaredLength(header http.Header) int64 {
	values := header["Content-Length"]
	if len(values) != 1 {
		return -1
	}
	length, err := strconv.ParseUint(values[0], 10, 63)
	if err != nil {
		return -1
	}
	return int64(length)
}

// writeHead leaves its errors in the writer.
func (w *response) writeHead(status int, header http.Header) {
	out := w.writer()
	line := append(out.AvailableBuffer(), "HTTP/1.1 "...)
	if w.isOld {
		line = append(out.AvailableBuffer(), "HTTP/1.0 "...)
	}
	line = strconv.AppendInt(line, int64(status), 10)
	line = append(line, ' ')
	line = append(line, cmp.Or(http.StatusText(status), "Status")...)
	_, _ = out.Write(append(line, "\r\n"...))
	_ = header.Write(out)
	_, _ = out.WriteString("\r\n")
}

func (w *response) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start(http.StatusOK)
	switch {
	case w.err != nil:
		return 0, w.err
	case w.mute:
		return len(p), nil
	case w.chunked:
		return httputil.NewChunkedWriter(w.writer()).Write(p)
	case w.left >= 0 && int64(len(p)) > w.left:
		return 0, http.ErrContentLength
	case w.left >= 0:
		w.left -= int64(len(p))
	}
	return w.writer().Write(p)
}

// FlushError serves [http.ResponseController].
func (w *response) FlushError() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start(http.StatusOK)
	return w.flush()
}

func (w *response) flush() error {
	if w.out != nil {
		w.err = cmp.Or(w.err, w.out.Flush())
		w.out.Reset(nil)
		writers.Put(w.out)
		w.out = nil
	}
	return w.err
}

// SetReadDeadline serves [http.ResponseController]. The connection ends after this response.
func (w *response) SetReadDeadline(deadline time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closes = true
	return w.conn.SetReadDeadline(deadline)
}

// Hijack returns the connection with the bytes that were read ahead put back, and no buffers.
func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.body != nil && !w.body.ended.Load() {
		return nil, nil, errors.New("the request's body has not ended")
	}
	w.hijacked = true
	w.conn.enter(busy)
	ahead, _ := w.conn.in.Peek(w.conn.in.Buffered()) // They are at hand, so it cannot fail.
	return netconn.New(w.conn.Conn, slices.Clone(ahead)), nil, nil
}

// finish reports whether the connection can carry another response.
func (w *response) finish(isWhole bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owesContinue = w.owesContinue && isWhole
	if isWhole {
		w.start(http.StatusOK)
	}
	if isWhole && w.chunked {
		w.writeTrailer()
	}
	return w.flush() == nil && isWhole && w.left <= 0 && !w.closes
}

func (w *response) writeTrailer() {
	trailer := http.Header{}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			trailer[name] = values
		}
	}
	out := w.writer()
	_ = httputil.NewChunkedWriter(out).Close()
	_ = trailer.Write(out)
	_, _ = out.WriteString("\r\n")
}
