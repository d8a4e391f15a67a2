package hostile

import (
	"context"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"postern/test/fixture"
)

// An answer is what a request asks its origin to do.
type answer struct {
	Kind answerKind
	// Body is the text of a body, for sendBody and sendMessages.
	Body string
}

type answerKind string

const (
	// complete reads the body, and answers as a model API does.
	complete answerKind = ""
	// stall reads nothing, and never answers.
	stall answerKind = "stall"
	// readAndWait reads the body, and never answers.
	readAndWait answerKind = "wait"
	download    answerKind = "download"
	sendBody    answerKind = "body"
	// manyHeaders and longHeader send nearly 1 MiB of header, and then stay silent.
	manyHeaders answerKind = "headers"
	longHeader  answerKind = "header"
	// sendMessages sends its body on a WebSocket.
	sendMessages answerKind = "messages"
)

const answerHeader, bodyHeader = "Answer", "Answer-Body"

// Origins are the servers behind all the hosts, on loopback.
type Origins struct {
	// Arrivals counts the requests and tunnels that reached them, but for those to the ordinary host.
	Arrivals atomic.Int64

	traffic  traffic
	services string
	life     context.Context
	// bodies maps the text of a body to a function that returns its bytes.
	bodies sync.Map
}

// StartOrigins serves until the test ends.
func StartOrigins(t fixture.T, ca *fixture.CA) *Origins {
	life, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	o := &Origins{life: life}
	http1 := ca.TLS(http1Host, OrdinaryHost)
	http1.NextProtos = []string{"http/1.1"}
	http1Address := o.listen(t, http1)
	o.services = fmt.Sprintf(`"%s:443=%s", "%s:443=%s", "%s:443=%s", "%s:80=%s", "%s:%s=%s"`,
		OrdinaryHost, http1Address, http1Host, http1Address, http2Host, o.listen(t, ca.TLS(http2Host)),
		plainHost, o.listen(t, nil), tunnelHost, tunnelPort, fixture.NewTCP(t, o.serveTunnel))
	return o
}

func (o *Origins) listen(t fixture.T, config *tls.Config) net.Addr {
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	listener = countedListener{Listener: listener, traffic: &o.traffic}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	server := &http.Server{Handler: o, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	t.Cleanup(func() { server.Close() })
	return listener.Addr()
}

// BytesMoved is how many they have sent and received.
func (o *Origins) BytesMoved() int64 { return o.traffic.sent.Load() + o.traffic.received.Load() }

var filler = []byte(strings.Repeat("x", 64*kib))

func sendDownload(w io.Writer) {
	for range 32 * mib / len(filler) {
		if _, err := w.Write(filler); err != nil {
			return
		}
	}
}

func (o *Origins) serveTunnel(conn *net.TCPConn) {
	o.Arrivals.Add(1)
	shrinkBuffers(conn)
	sendDownload(countedConn{Conn: conn, traffic: &o.traffic})
}

func (o *Origins) bytesOf(text string) []byte {
	once, _ := o.bodies.LoadOrStore(text, sync.OnceValue(parseBody(text).bytes))
	return once.(func() []byte)()
}

func (o *Origins) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Host != OrdinaryHost {
		o.Arrivals.Add(1)
	}
	asked := answer{Kind: answerKind(r.Header.Get(answerHeader)), Body: r.Header.Get(bodyHeader)}
	if key := r.Header.Get("Sec-WebSocket-Key"); key != "" {
		o.serveWebSocket(w, key, asked)
		return
	}
	r.Header = http.Header{} // A thousand waiting requests would hold much of the test's own memory.
	if asked.Kind != stall {
		_, _ = io.Copy(io.Discard, r.Body)
	}
	finished := o.respond(w, asked)
	if finished {
		return
	}
	select {
	case <-r.Context().Done():
	case <-o.life.Done():
	}
}

func (o *Origins) respond(w http.ResponseWriter, asked answer) (finished bool) {
	switch asked.Kind {
	case stall, readAndWait:
		return false
	case complete:
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, fixture.ConversationAnswer)
		return true
	case download:
		sendDownload(w)
		return true
	case manyHeaders:
		for i := range 20_000 {
			w.Header()["H"+strconv.FormatInt(int64(i), 36)] = []string{""}
		}
	case longHeader:
		w.Header().Set("Long", strings.Repeat("x", 900*kib))
	case sendBody:
		sent := parseBody(asked.Body)
		if sent.codings != "" {
			w.Header().Set("Content-Encoding", sent.codings)
		}
		_, _ = w.Write(o.bytesOf(asked.Body))
		finished = !sent.unfinished
	}
	_ = http.NewResponseController(w).Flush()
	clear(w.Header())
	return finished
}

func (o *Origins) serveWebSocket(w http.ResponseWriter, key string, asked answer) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(o.life, func() { conn.Close() })()
	accept := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n",
		base64.StdEncoding.EncodeToString(accept[:]))
	switch asked.Kind {
	case stall:
		<-o.life.Done()
	case sendMessages:
		content := o.bytesOf(asked.Body)
		_, _ = conn.Write(frameHeader(textFrame, !parseBody(asked.Body).unfinished, len(content), false))
		_, _ = conn.Write(content)
	}
	_, _ = io.Copy(io.Discard, conn)
}
