package scrub

import (
	"bufio"
	"bytes"
	"cmp"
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

// framing is how a body is cut into messages. A binary message can end in any
// byte, so without this one that ends like the start of a secret would wait for
// the next.
type framing struct {
	enveloped   bool   // gRPC, gRPC-Web and Connect
	coding      string // of their compressed messages
	eventStream bool   // AWS
}

func framingOf(h http.Header) framing {
	kind, _, _ := strings.Cut(strings.ToLower(h.Get("Content-Type")), ";")
	kind, _, _ = strings.Cut(strings.TrimSpace(kind), "+")
	switch kind {
	case "application/grpc", "application/grpc-web", "application/connect":
		return framing{enveloped: true, coding: cmp.Or(h.Get("Grpc-Encoding"), h.Get("Connect-Content-Encoding"))}
	case "application/vnd.amazon.eventstream":
		return framing{eventStream: true}
	}
	return framing{}
}

// framed masks src, holding nothing back at the end of a message. Headers pass
// through the stream like all else, so a body that is not framed as it claims
// is scrubbed all the same.
func (s *stream) framed(src io.Reader, f framing) io.Reader {
	if !f.enveloped && !f.eventStream {
		return s.reader(src)
	}
	in := bufio.NewReader(src)
	var left int64
	return &pieceReader{next: func(room []byte) ([]byte, error) {
		if left == 0 {
			header, err := in.Peek(envelopeSize)
			switch {
			case err == io.EOF:
				return s.pushLast(header), err
			case err != nil:
				return nil, err
			case f.eventStream:
				left = max(envelopeSize, int64(binary.BigEndian.Uint32(header)))
			case header[0]&flagCompressed != 0 && f.coding != "":
				return s.compressedMessage(in, int64(binary.BigEndian.Uint32(header[1:])), f.coding)
			default:
				left = envelopeSize + int64(binary.BigEndian.Uint32(header[1:]))
			}
		}
		n, err := in.Read(room[:min(int64(len(room)), left)])
		if left -= int64(n); left == 0 || err == io.EOF {
			return s.pushLast(room[:n]), err
		}
		return s.push(room[:n]), err
	}}
}

// compressedMessage returns the next message as it came if it holds no secret,
// and else masked and uncompressed, which each message may be.
func (s *stream) compressedMessage(in io.Reader, size int64, coding string) ([]byte, error) {
	errTooLarge := fmt.Errorf("a compressed message is larger than %d MiB, %s", maxMessage>>20, cannotScrub)
	if size > maxMessage {
		return nil, errTooLarge
	}
	codecs, err := parseCodings([]string{coding})
	if err != nil {
		return nil, err
	}
	var message bytes.Buffer
	if _, err := io.CopyN(&message, in, envelopeSize+size); err != nil {
		return nil, unexpected(err)
	}
	plain, err := io.ReadAll(io.LimitReader(decode(bytes.NewReader(message.Bytes()[envelopeSize:]), codecs), maxMessage+1))
	if err != nil {
		return nil, err
	}
	if len(plain) > maxMessage {
		return nil, errTooLarge
	}
	if !s.scrubber.bytes(plain) {
		return s.pushLast(message.Bytes()), nil
	}
	s.masked = true
	header := binary.BigEndian.AppendUint32([]byte{message.Bytes()[0] &^ flagCompressed}, uint32(len(plain)))
	return append(header, plain...), nil
}
