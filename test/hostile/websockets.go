package hostile

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
)

const (
	continuationFrame = 0
	textFrame         = 1
)

// frameHeader masks with zeros, which leave the content as it is.
func frameHeader(opcode byte, final bool, size int, masked bool) []byte {
	header := []byte{opcode, 0}
	if final {
		header[0] |= 0x80
	}
	switch {
	case size < 126:
		header[1] = byte(size)
	case size < 1<<16:
		header[1] = 126
		header = binary.BigEndian.AppendUint16(header, uint16(size))
	default:
		header[1] = 127
		header = binary.BigEndian.AppendUint64(header, uint64(size))
	}
	if masked {
		header[1] |= 0x80
		header = append(header, 0, 0, 0, 0)
	}
	return header
}

// webSockets is a load of WebSockets that each send the same messages.
type webSockets struct {
	connections int
	target      string
	message     body
	// fragment is the size of a message's frames.
	fragment, messages int
	answer             answer
	unread             bool
}

func (s webSockets) String() string {
	return fmt.Sprintf("%d WebSockets to %s, %d messages %v in frames of %d, answer %v, unread %t",
		s.connections, s.target, s.messages, s.message, s.fragment, s.answer, s.unread)
}

func (s webSockets) frames() (frames []byte) {
	content := s.message.bytes()
	for opcode := byte(textFrame); len(content) > 0; opcode = continuationFrame {
		size := min(len(content), s.fragment)
		final := size == len(content) && !s.message.unfinished
		frames = append(frames, frameHeader(opcode, final, size, true)...)
		frames = append(frames, content[:size]...)
		content = content[size:]
	}
	return frames
}

func (s webSockets) prepare() func(*guest) {
	header := http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"MDEyMzQ1Njc4OWFiY2RlZg=="},
	}
	s.answer.ask(header)
	head, frames := requestHead(http.MethodGet, s.target, http1Host, header), s.frames()
	return func(g *guest) {
		g.onConnections(s.connections, web(http1Host, "http/1.1"), func(conn net.Conn) {
			_, _ = conn.Write(head) // The read fails too.
			incoming := bufio.NewReader(conn)
			response, err := http.ReadResponse(incoming, nil) //nolint:bodyclose // The connection is closed.
			g.receive(response, err, true)
			if err != nil || response.StatusCode != http.StatusSwitchingProtocols {
				return
			}
			if !s.unread {
				g.work.Go(func() { _, _ = io.Copy(io.Discard, incoming) })
			}
			writeRepeatedly(conn, frames, s.messages)
		})
	}
}
