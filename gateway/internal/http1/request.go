package http1

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"

	"postern/gateway/internal/memory"
)

const (
	// headerSlack is what http.Server allows beyond its limit.
	headerSlack = 4096

	// What a parsed header costs, with the copies that parsing makes.
	costPerByte = 4
	costPerLine = 160
)

// A statusError is the status with which a request is turned down.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

// A headReader lies under the connection's buffer. While a header is read, it
// limits the bytes, charges for them and keeps a copy.
type headReader struct {
	conn *conn
	// lease is nil between headers.
	lease *memory.Lease
	seen  []byte
	err   error
}

func (h *headReader) Read(p []byte) (int, error) {
	if h.lease == nil {
		return h.conn.Read(p)
	}
	room := h.conn.server.MaxHeaderBytes + headerSlack - int64(len(h.seen))
	if h.err == nil && room <= 0 {
		h.err = statusError(http.StatusRequestHeaderFieldsTooLarge)
	}
	if h.err != nil {
		return 0, h.err
	}
	n, err := h.conn.Read(p[:min(int64(len(p)), room)])
	h.note(p[:n])
	if h.err != nil {
		return 0, h.err
	}
	return n, err
}

func (h *headReader) note(read []byte) {
	// A body that came with the header is not parsed.
	parsed := read
	if end := bytes.Index(read, []byte("\r\n\r\n")); end >= 0 {
		parsed = read[:end]
	}
	cost := int64(len(parsed)*costPerByte + bytes.Count(parsed, []byte("\n"))*costPerLine)
	if !h.lease.TryTake(memory.Header, cost) {
		resume := h.conn.pause()
		h.err = h.lease.Take(h.conn.ctx, memory.Header, cost)
		resume()
	}
	h.seen = append(h.seen, read...)
}

// readRequest accepts nothing that http.Server refuses.
func (c *conn) readRequest(lease *memory.Lease) (*http.Request, error) {
	h := &c.head
	h.lease = lease
	defer h.reset()
	atHand, _ := c.in.Peek(c.in.Buffered()) // It cannot fail.
	h.note(atHand)
	if h.err != nil {
		return nil, h.err
	}
	r, err := http.ReadRequest(c.in)
	if h.err != nil {
		return nil, h.err
	}
	if err != nil {
		return nil, err
	}
	return r, check(r, h.seen)
}

func (h *headReader) reset() {
	h.lease = nil
	h.seen = h.seen[:0]
	if cap(h.seen) > headerSlack {
		h.seen = nil
	}
}

// check does what http.Server does after its parser.
func check(r *http.Request, raw []byte) error {
	isHTTP2Preface := r.Method == "PRI" && r.RequestURI == "*" && r.Proto == "HTTP/2.0"
	if r.ProtoMajor != 1 && !isHTTP2Preface {
		return statusError(http.StatusHTTPVersionNotSupported)
	}
	host, hasHost := hostHeader(r, raw)
	mayLackHost := !r.ProtoAtLeast(1, 1) || r.Method == http.MethodConnect || isHTTP2Preface && r.Close && len(r.Header) == 0
	if !hasHost && !mayLackHost || !httpguts.ValidHostHeader(host) {
		return errors.New("the request needs one valid Host")
	}
	for name, values := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return errors.New("a header's name is not valid")
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return errors.New("a header's value is not valid")
			}
		}
	}
	if r.Header.Get("Expect") != "" && !expectsContinue(r) {
		return statusError(http.StatusExpectationFailed)
	}
	return nil
}

func expectsContinue(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Expect"), "100-continue")
}

// hostHeader finds the Host header, which ReadRequest removes.
func hostHeader(r *http.Request, raw []byte) (host string, found bool) {
	if r.URL.Host == "" && r.Host != "" {
		return r.Host, true
	}
	// Both were read once already, so they cannot fail.
	lines := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(raw), min(len(raw), headerSlack)))
	_, _ = lines.ReadLine()
	header, _ := lines.ReadMIMEHeader()
	return header.Get("Host"), len(header["Host"]) > 0
}
