package scrub

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	envelopeSize   = 5 // flags, then the length
	flagCompressed = 1
	// maxMessage limits a compressed message, before and after decoding. It is
	// four times gRPC's own default.
	maxMessage = 16 << 20
)

var errLargeMessage = fmt.Errorf("a compressed message is larger than %d MiB, %s", maxMessage>>20, cannotScrub)

// framing is how a body is cut into messages. A binary message can end in any
// byte, so without this one that ends like the start of a secret would wait for
// the next.
type framing struct {
	enveloped   bool   // gRPC, gRPC-Web and Connect
	coding      string // of their compressed messages
	eventStream bool   // AWS
}

func framingOf(h http.Header) framing {
	kind, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	kind, _, _ = strings.Cut(strings.TrimSpace(kind), "+")
	switch strings.ToLower(kind) {
	case "application/grpc", "application/grpc-web", "application/connect":
		coding := strings.ToLower(cmp.Or(h.Get("Grpc-Encoding"), h.Get("Connect-Content-Encoding")))
		if coding == "identity" {
			coding = ""
		}
		return framing{enveloped: true, coding: coding}
	case "application/vnd.amazon.eventstream":
		return framing{eventStream: true}
	}
	return framing{}
}

// framed masks src, holding nothing back at the end of a message. Headers pass
// through the stream like all else, so a body that is not framed as it claims
// is scrubbed all the same.
func (s *stream) framed(ctx context.Context, src io.Reader, f framing, owner *resources) io.Reader {
	if f == (framing{}) {
		return s.reader(src)
	}
	m := &messages{ctx: ctx, stream: s, framing: f, in: bufio.NewReader(src), held: newResources(ctx)}
	owner.closers = append(owner.closers, m)
	return &pieceReader{next: m.next}
}

type messages struct {
	ctx     context.Context
	stream  *stream
	framing framing
	in      *bufio.Reader

	// current gives the bytes that are left of this message. It is in, unless
	// the message came compressed and is held.
	current io.Reader
	left    int64
	held    *resources

	// These count the bytes of all compressed messages.
	encoded, decoded int64
}

func (m *messages) next(room []byte) ([]byte, error) {
	if m.left == 0 {
		header, err := m.in.Peek(envelopeSize)
		if isEOF(err) {
			return m.stream.pushLast(header), err
		}
		if err != nil {
			return nil, err
		}
		if err := m.start(header); err != nil {
			return nil, err
		}
	}
	n, err := m.current.Read(m.stream.limit(room[:min(int64(len(room)), m.left)]))
	m.left -= int64(n)
	if m.left > 0 && !isEOF(err) {
		return m.stream.push(room[:n]), err
	}
	if m.left == 0 && isEOF(err) {
		err = nil // If the body ends here too, the next header meets that.
	}
	_ = m.Close() // It never fails.
	return m.stream.pushLast(room[:n]), err
}

// Close frees the current message.
func (m *messages) Close() error {
	m.current = nil
	m.held.release()
	return nil
}

func (m *messages) start(header []byte) error {
	m.current = m.in
	if m.framing.eventStream {
		m.left = max(envelopeSize, int64(binary.BigEndian.Uint32(header)))
		return nil
	}
	m.left = envelopeSize + int64(binary.BigEndian.Uint32(header[1:]))
	if header[0]&flagCompressed != 0 && m.framing.coding != "" {
		return m.holdCompressed()
	}
	return nil
}

// holdCompressed passes a message on as it came if it holds no secret, and else
// uncompressed, which each message may be. It decodes such a message twice, so
// that its content is never held.
func (m *messages) holdCompressed() error {
	if m.left > envelopeSize+maxMessage {
		return errLargeMessage
	}
	codings, err := parseCodings(m.framing.coding)
	if err != nil {
		return err
	}
	message, err := m.held.readFull(m.in, m.left)
	if err != nil {
		return err
	}
	payload := message[envelopeSize:]
	size, isClean, err := m.stream.scrubber.scan(m.ctx, payload, codings, framing{}, maxMessage)
	if err != nil {
		return err
	}
	m.encoded += m.left
	m.decoded += size
	switch {
	case size > maxMessage:
		return errLargeMessage
	case expandsTooMuch(m.encoded, m.decoded):
		return errExpands
	case isClean:
		m.current = bytes.NewReader(message)
		return nil
	}
	plain, err := m.held.decode(bytes.NewReader(payload), codings)
	if err != nil {
		return err
	}
	header := binary.BigEndian.AppendUint32([]byte{message[0] &^ flagCompressed}, uint32(size))
	m.current = io.MultiReader(bytes.NewReader(header), plain)
	m.left = envelopeSize + size
	m.stream.masked = true
	return nil
}
