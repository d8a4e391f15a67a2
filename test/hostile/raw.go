package hostile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"postern/test/fixture"
)

// raw is a load that writes fixed bytes, and reads nothing.
type raw struct {
	what        string
	connections int
	to          endpoint
	// content is written as often as times says.
	content func() []byte
	times   int
}

func (r raw) String() string {
	return fmt.Sprintf("%d connections to %s with %s, %d times", r.connections, r.to.address, r.what, r.times)
}

func (r raw) prepare() func(*guest) {
	content := r.content()
	return func(g *guest) {
		g.onConnections(r.connections, r.to, func(conn net.Conn) { writeRepeatedly(conn, content, r.times) })
	}
}

func writeRepeatedly(w io.Writer, content []byte, times int) {
	for range times {
		if _, err := w.Write(content); err != nil {
			return
		}
	}
}

// unfinishedHello is all but the last byte of a ClientHello of this size, in records of the other.
func unfinishedHello(size, record int) (records []byte) {
	const clientHello, handshake = 1, 22
	message := binary.BigEndian.AppendUint32(nil, clientHello<<24|uint32(size))
	message = append(message, make([]byte, size-1)...)
	for len(message) > 0 {
		n := min(len(message), record)
		records = binary.BigEndian.AppendUint16(append(records, handshake, 3, 1), uint16(n))
		records = append(records, message[:n]...)
		message = message[n:]
	}
	return records
}

// unfinishedHead is a request's header with no end.
func unfinishedHead(headers, size int) []byte {
	head := requests{host: http1Host, target: "/", headers: headers, headerSize: size}.http1Bytes()
	return head[:len(head)-2]
}

// A frameWriter makes the frames of an HTTP/2 client that no library would send.
type frameWriter struct {
	*http2.Framer
	frames, block bytes.Buffer
	encoder       *hpack.Encoder
}

func newFrameWriter() *frameWriter {
	w := &frameWriter{}
	w.frames.WriteString(http2.ClientPreface)
	w.Framer = http2.NewFramer(&w.frames, nil)
	w.encoder = hpack.NewEncoder(&w.block)
	// A buffer takes everything, so no write in this file can fail.
	_ = w.WriteSettings()
	_ = w.WriteSettingsAck()
	return w
}

// open starts a request that waits. Its header repeats one value, which HPACK sends once and then refers to.
func (w *frameWriter) open(stream uint32, repeats int, endsHeader bool) {
	w.block.Reset()
	fields := []hpack.HeaderField{
		{Name: ":method", Value: http.MethodGet}, {Name: ":scheme", Value: "https"}, {Name: ":authority", Value: http2Host},
		{Name: ":path", Value: "/"}, {Name: strings.ToLower(answerHeader), Value: string(readAndWait)},
	}
	for range repeats {
		fields = append(fields, hpack.HeaderField{Name: "h", Value: string(filler[:3500])})
	}
	for _, field := range fields {
		_ = w.encoder.WriteField(field)
	}
	_ = w.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: w.block.Bytes(), EndStream: true, EndHeaders: endsHeader})
}

var frameFloods = map[string]func(*frameWriter){
	"streams that are reset at once": func(w *frameWriter) {
		for stream := uint32(1); stream < 2000; stream += 2 {
			w.open(stream, 16, true)
			_ = w.WriteRSTStream(stream, http2.ErrCodeCancel)
		}
	},
	"headers that HPACK multiplies": func(w *frameWriter) {
		for stream := uint32(1); stream < 500; stream += 2 {
			w.open(stream, 16, true)
		}
	},
	"a header that never ends": func(w *frameWriter) {
		w.open(1, 16, false)
		for range 10_000 {
			_ = w.WriteContinuation(1, false, nil)
		}
	},
	"pings whose answers are not read": func(w *frameWriter) {
		for range 30_000 {
			_ = w.WritePing(false, [8]byte{})
		}
	},
	"frames of 1 MiB": func(w *frameWriter) {
		const unknownType = 0xfa
		_ = w.WriteRawFrame(unknownType, 0, 0, make([]byte, mib))
	},
}

func frameFlood(name string) []byte {
	w := newFrameWriter()
	frameFloods[name](w)
	return w.frames.Bytes()
}

// queries returns DNS queries for long names that all differ, each padded by so many bytes.
func queries(count, padding int) (all [][]byte) {
	for i := range count {
		query := new(dns.Msg).SetQuestion(fmt.Sprintf("%060d.%060[1]d.%060[1]d.example.", i), dns.TypeA)
		query.SetEdns0(dns.MaxMsgSize, false)
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, padding)}}
		all = append(all, fixture.Must(query.Pack()))
	}
	return all
}

func queriesOverTCP(count, padding int) (stream []byte) {
	for _, query := range queries(count, padding) {
		stream = binary.BigEndian.AppendUint16(stream, uint16(len(query)))
		stream = append(stream, query...)
	}
	return stream
}

// datagrams is a load of DNS queries over UDP, whose answers are not read.
type datagrams struct{ count, padding int }

func (d datagrams) String() string {
	return fmt.Sprintf("%d DNS queries over UDP, padded by %d bytes", d.count, d.padding)
}

func (d datagrams) prepare() func(*guest) {
	all := queries(d.count, d.padding)
	return func(g *guest) {
		g.onConnections(4, endpoint{network: "udp", address: resolverAddress}, func(conn net.Conn) {
			for _, query := range all {
				_, _ = conn.Write(query) // A datagram may be lost.
			}
		})
	}
}
