package relay

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"postern/gateway/internal/detect"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/model"
	"postern/gateway/internal/plain"
)

const (
	// closeWait is how long a guest has to take the frame that says why its socket ends.
	closeWait = time.Second
	// maxCloseReason leaves room for the mark of a shortened text in a control frame.
	maxCloseReason = 115
)

// A socket is a WebSocket whose frames are read. Each direction has one goroutine.
type socket struct {
	*exchange
	// calls is nil unless the socket may carry calls to a model, and canaries unless there are any.
	calls    *model.SocketCounter
	canaries *detect.Finder

	fromGuest *bufio.Reader
	toOrigin  *bufio.Writer
	// state says whether the guest is within a fragmented message.
	state ws.State

	guest net.Conn
	// guestMu is held while a frame is written to the guest.
	guestMu sync.Mutex
	// isMidMessage, which guestMu guards, says that the guest has got only part of a message.
	isMidMessage bool
}

func newSocket(x *exchange, guest net.Conn, origin io.Writer) *socket {
	s := &socket{exchange: x, guest: guest, state: ws.StateServerSide}
	s.fromGuest = bufio.NewReader(guest)
	s.toOrigin = bufio.NewWriter(origin)
	s.canaries = x.relay.config.Detector.NewFinder(x.permit)
	ctx := x.flow.Context()
	for _, in := range x.request.Readings() {
		if s.calls == nil && model.IsSocket(in.Path) {
			s.calls = model.NewSocketCounter(ctx, memory.From(ctx), in.Path, x.flow.CountTokens)
		}
	}
	return s
}

func (s *socket) finish() {
	if s.calls != nil {
		s.calls.Finish().Fill(&s.result)
	}
}

// carryInward passes the origin's frames on as they are, and counts the tokens that they report.
func (s *socket) carryInward() error {
	in, out := bufio.NewReader(s.received), bufio.NewWriter(s.guest)
	buffer := make([]byte, copyBufferSize)
	for {
		header, err := ws.ReadHeader(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if header.Masked || header.Rsv != 0 {
			return errors.New("the origin sent a WebSocket frame that is masked or uses an extension")
		}
		if err := s.passInward(header, in, out, buffer); err != nil {
			return err
		}
	}
}

func (s *socket) passInward(header ws.Header, in io.Reader, out *bufio.Writer, buffer []byte) error {
	s.guestMu.Lock()
	defer s.guestMu.Unlock()
	if header.OpCode.IsData() {
		s.isMidMessage = !header.Fin
	}
	isCounted := s.calls != nil && header.OpCode.IsData()
	_ = ws.WriteHeader(out, header) // The flush fails too.
	for left := header.Length; ; {
		n, err := readSome(in, buffer, left)
		left -= int64(n)
		if err == nil && isCounted {
			_, err = s.calls.Write(buffer[:n])
		}
		if err != nil {
			return err
		}
		if left == 0 && header.Fin && isCounted {
			s.calls.EndMessage()
		}
		_, _ = out.Write(buffer[:n])
		if err := out.Flush(); err != nil || left == 0 {
			return err
		}
	}
}

// readSome reads part of a payload of which left bytes are to come.
func readSome(in io.Reader, buffer []byte, left int64) (int, error) {
	if left == 0 {
		return 0, nil
	}
	n, err := io.ReadAtLeast(in, buffer[:min(int64(len(buffer)), left)], 1)
	if errors.Is(err, io.EOF) {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// nextFrame reads the header of the guest's next frame.
func (s *socket) nextFrame() (ws.Header, error) {
	header, err := ws.ReadHeader(s.fromGuest)
	if err != nil {
		return header, err
	}
	if err := ws.CheckHeader(header, s.state); err != nil {
		return header, s.close(ws.StatusProtocolError, fmt.Errorf("the WebSocket frame is not valid: %w", err))
	}
	switch {
	case header.OpCode.IsControl():
	case header.Fin:
		s.state = s.state.Clear(ws.StateFragmented)
	default:
		s.state = s.state.Set(ws.StateFragmented)
	}
	return header, nil
}

func (s *socket) carryOutward() error {
	buffer := make([]byte, copyBufferSize)
	var messageSize int64
	for {
		header, err := s.nextFrame()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.OpCode.IsControl():
			err = s.passControl(header)
		case s.request.JudgesMessages():
			err = s.judgeMessage(header, buffer)
		case s.request.Credentials().SwapsMessages():
			err = s.swapMessage(header, buffer)
		default:
			messageSize += min(header.Length, s.relay.config.MessageBytes)
			// The answer may come before the write has returned.
			if header.Fin && s.calls != nil {
				s.calls.Sent(messageSize)
				messageSize = 0
			}
			err = s.passOutward(header, buffer, s.canaries)
		}
		if err != nil {
			return err
		}
	}
}

// passControl has a search of its own, so that a ping cannot split a canary in the message around it.
func (s *socket) passControl(header ws.Header) error {
	var payload [ws.MaxControlFramePayloadSize]byte
	return s.passOutward(header, payload[:], s.relay.config.Detector.NewFinder(s.permit))
}

// passOutward passes a frame on as it arrives.
func (s *socket) passOutward(header ws.Header, buffer []byte, canaries *detect.Finder) error {
	if err := s.flow.PassOut(int64(ws.HeaderSize(header))); err != nil {
		return err
	}
	_ = ws.WriteHeader(s.toOrigin, header) // The flush fails too.
	for done := int64(0); ; {
		n, err := readSome(s.fromGuest, buffer, header.Length-done)
		if err != nil {
			return err
		}
		if canaries != nil || s.unswapped != nil {
			ws.Cipher(buffer[:n], header.Mask, int(done%4))
			s.search(buffer[:n], canaries)
			ws.Cipher(buffer[:n], header.Mask, int(done%4))
		}
		if err := s.flow.PassOut(int64(n)); err != nil {
			return err
		}
		done += int64(n)
		_, _ = s.toOrigin.Write(buffer[:n])
		if err := s.toOrigin.Flush(); err != nil || done == header.Length {
			return err
		}
	}
}

func (s *socket) search(content []byte, canaries *detect.Finder) {
	if canaries != nil {
		_, _ = canaries.Write(content)
	}
	if s.unswapped != nil {
		_, _ = s.unswapped.Write(content)
	}
}

// close tells the guest why its socket ends, and returns why.
func (s *socket) close(status ws.StatusCode, why error) error { return s.closeAfter(nil, status, why) }

// closeAfter first sends the text message last, if there is one and no other is under way.
func (s *socket) closeAfter(last []byte, status ws.StatusCode, why error) error {
	// This also ends a write to a guest that does not read.
	_ = s.guest.SetWriteDeadline(time.Now().Add(closeWait))
	giveUp := time.AfterFunc(closeWait, func() { s.flow.Cancel(why) })
	defer giveUp.Stop()
	s.guestMu.Lock()
	defer s.guestMu.Unlock()
	if last != nil && !s.isMidMessage {
		_, _ = s.guest.Write(ws.MustCompileFrame(ws.NewTextFrame(last))) // The guest may be gone.
	}
	reason := plain.Shorten(plain.Printable(why.Error()), maxCloseReason)
	_, _ = s.guest.Write(ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(status, reason)))) // The guest may be gone.
	return why
}
