package hostile

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A load is one kind of traffic, on many connections.
type load interface {
	fmt.Stringer
	// prepare makes the bytes, and returns a function that sends them until the guest's context ends.
	prepare() func(*guest)
}

// requests is a load of one HTTP request, many times over.
type requests struct {
	host        string
	connections int
	// streams is how many requests each connection carries over HTTP/2. Zero means one over HTTP/1.
	streams int
	target  string
	// headers is how many there are beside the usual ones, and headerSize the size of each one's value.
	headers, headerSize int
	body                body
	// chunk is the size of an HTTP/1 body's chunks. Zero sends its length in advance, unless it is unfinished.
	chunk  int
	answer answer
	unread bool
}

func (r requests) String() string {
	return fmt.Sprintf("%d connections with %d HTTP/2 streams to %s%.40s (%d bytes), %d headers of %d bytes, body %v in chunks of %d, answer %v, unread %t",
		r.connections, r.streams, r.host, r.target, len(r.target), r.headers, r.headerSize, r.body, r.chunk, r.answer, r.unread)
}

func (r requests) method() string {
	if r.body.shape == "" {
		return http.MethodGet
	}
	return http.MethodPost
}

func (r requests) header() http.Header {
	header := http.Header{"Accept-Encoding": {"gzip, deflate, br, zstd"}}
	r.answer.ask(header)
	if r.body.shape != "" {
		header.Set("Content-Type", r.body.contentType())
	}
	if r.body.codings != "" {
		header.Set("Content-Encoding", r.body.codings)
	}
	for i := range r.headers {
		header.Set("H"+strconv.FormatInt(int64(i), 36), strings.Repeat("v", r.headerSize))
	}
	return header
}

func (a answer) ask(header http.Header) {
	header.Set(answerHeader, string(a.Kind))
	header.Set(bodyHeader, a.Body)
}

func requestHead(method, target, host string, header http.Header) []byte {
	var head bytes.Buffer
	fmt.Fprintf(&head, "%s %s HTTP/1.1\r\nHost: %s\r\n", method, target, host)
	_ = header.Write(&head) // A buffer takes everything.
	head.WriteString("\r\n")
	return head.Bytes()
}

func (r requests) http1Bytes() []byte {
	header, content := r.header(), r.body.bytes()
	if r.chunk == 0 && !r.body.unfinished {
		if content != nil {
			header.Set("Content-Length", strconv.Itoa(len(content)))
		}
		return append(requestHead(r.method(), r.target, r.host, header), content...)
	}
	header.Set("Transfer-Encoding", "chunked")
	message := requestHead(r.method(), r.target, r.host, header)
	for len(content) > 0 {
		size := len(content)
		if r.chunk > 0 {
			size = min(size, r.chunk)
		}
		message = fmt.Appendf(message, "%x\r\n%s\r\n", size, content[:size])
		content = content[size:]
	}
	if r.body.unfinished {
		return message
	}
	return append(message, "0\r\n\r\n"...)
}

func (r requests) prepare() func(*guest) {
	if r.streams > 0 {
		return r.prepareHTTP2()
	}
	message := r.http1Bytes()
	return func(g *guest) {
		g.onConnections(r.connections, web(r.host, "http/1.1"), func(conn net.Conn) {
			g.work.Go(func() { _, _ = conn.Write(message) })               // A refusal may come before the end.
			response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // The connection is closed.
			g.receive(response, err, r.unread)
		})
	}
}

func (r requests) prepareHTTP2() func(*guest) {
	header, content := r.header(), r.body.bytes()
	target := &url.URL{Scheme: "https", Host: r.host, Opaque: r.target}
	return func(g *guest) {
		g.onConnections(r.connections, web(r.host, "h2"), func(conn net.Conn) {
			transport := &http.Transport{
				ForceAttemptHTTP2: true,
				HTTP2:             &http.HTTP2Config{MaxReceiveBufferPerStream: 16 * kib},
				DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			}
			client, err := transport.NewClientConn(g.life, "https", r.host+":443")
			if err != nil {
				g.noteError(err)
				return
			}
			for range r.streams {
				request := (&http.Request{Method: r.method(), URL: target, Header: header}).WithContext(g.life)
				if r.body.unfinished {
					request.Body = io.NopCloser(io.MultiReader(bytes.NewReader(content), silence{g.life}))
				} else if content != nil {
					request.Body = io.NopCloser(bytes.NewReader(content))
					request.ContentLength = int64(len(content))
				}
				g.work.Go(func() {
					response, err := client.RoundTrip(request) //nolint:bodyclose // The connection is closed.
					g.receive(response, err, r.unread)
				})
			}
		})
	}
}

// silence is a reader that has nothing to say until its context ends.
type silence struct{ life context.Context }

func (s silence) Read([]byte) (int, error) {
	<-s.life.Done()
	return 0, s.life.Err()
}
