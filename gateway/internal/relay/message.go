package relay

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gobwas/ws"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/errorform"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
)

// judgeMessage reads the message that first begins, and sends it only with a permit of its own.
func (s *socket) judgeMessage(first ws.Header, buffer []byte) error {
	config := &s.relay.config
	lease := config.Budget.NewLease()
	defer lease.Close()
	ctx := memory.With(s.flow.Context(), lease)
	payload, unread := s.readMessage(ctx, first)
	if _, isLimit := errors.AsType[parse.LimitError](unread); unread != nil && !isLimit && !errors.Is(unread, memory.ErrNoRoom) {
		return unread
	}
	permit, verdict := config.JudgeMessage(ctx, s.permit.Verdict(), payload, unread)
	defer verdict.Flow().Close()
	config.Detector.Search(verdict, payload)
	if permit == nil {
		return s.refuseMessage(verdict)
	}
	return s.sendMessage(ctx, permit, first.OpCode, payload, buffer)
}

// refuseMessage ends the socket. Clients of OpenAI's APIs show an error event, and those of Gemini Live the reason for the close.
func (s *socket) refuseMessage(v *decide.Verdict) error {
	var event []byte
	if s.calls != nil && !strings.Contains(strings.ToLower(s.request.Target().Path), "bidigeneratecontent") {
		event = errorform.OpenAIEvent(refusalOf(v, s.relay.explain(v, "Postern refused ", v.Reasons)))
	}
	why := fmt.Errorf("Postern refused message %s: %s", v.ID, strings.Join(v.Reasons, "; ")) //nolint:staticcheck // It is a name.
	return s.closeAfter(event, ws.StatusPolicyViolation, why)
}

// readMessage joins a message's fragments. Control frames between them pass at once.
func (s *socket) readMessage(ctx context.Context, header ws.Header) (payload []byte, err error) {
	for {
		if header.OpCode.IsControl() {
			err = s.passControl(header)
		} else {
			payload, err = s.appendFragment(ctx, payload, header)
		}
		if err != nil || header.Fin && header.OpCode.IsData() {
			return payload, err
		}
		header, err = s.nextFrame()
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *socket) appendFragment(ctx context.Context, payload []byte, header ws.Header) ([]byte, error) {
	have, limit, lease := int64(len(payload)), s.relay.config.MessageBytes, memory.From(ctx)
	if header.Length > limit-have {
		return payload, parse.LimitError{Key: "body_size", Value: limit}
	}
	size := have + header.Length
	if room := int64(cap(payload)); size > room {
		grown := min(max(size, 2*room), limit)
		if err := lease.Take(ctx, memory.Body, grown); err != nil {
			return payload, err
		}
		payload = append(make([]byte, 0, grown), payload...)
		lease.Give(memory.Body, room)
	}
	if _, err := io.ReadFull(s.fromGuest, payload[have:size]); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	ws.Cipher(payload[have:size], header.Mask, 0)
	return payload[:size], nil
}

// sendMessage sends what was judged, and records the result.
func (s *socket) sendMessage(ctx context.Context, permit *record.Permit, kind ws.OpCode, payload, buffer []byte) (err error) {
	result := &audit.Record{}
	defer func() { permit.Finish(result, err) }()
	if err := permit.Verdict().Flow().PassOut(int64(len(payload))); err != nil {
		return err
	}
	sum := sha256.Sum256(payload)
	result.RequestSHA256 = hex.EncodeToString(sum[:])
	return s.writeMessage(ctx, kind, payload, buffer)
}

// swapMessage reads the message that first begins, which is not judged but may hold a placeholder.
func (s *socket) swapMessage(first ws.Header, buffer []byte) error {
	config := &s.relay.config
	lease := config.Budget.NewLease()
	defer lease.Close()
	ctx := memory.With(s.flow.Context(), lease)
	payload, err := s.readMessage(ctx, first)
	if _, isLimit := errors.AsType[parse.LimitError](err); isLimit || errors.Is(err, memory.ErrNoRoom) {
		return s.close(ws.StatusMessageTooBig, err)
	}
	if err != nil {
		return err
	}
	config.Detector.Search(s.permit.Verdict(), payload)
	if err := s.flow.PassOut(int64(ws.HeaderSize(first) + len(payload))); err != nil {
		return err
	}
	return s.writeMessage(ctx, first.OpCode, payload, buffer)
}

// writeMessage adds the credentials, and sends one frame under a mask that the guest did not choose.
func (s *socket) writeMessage(ctx context.Context, kind ws.OpCode, payload, buffer []byte) error {
	if s.calls != nil {
		s.calls.Sent(int64(len(payload)))
	}
	payload, err := s.request.Credentials().AttachToMessage(ctx, payload)
	if err != nil {
		return s.close(ws.StatusInternalServerError, err)
	}
	s.search(payload, nil)
	header := ws.Header{Fin: true, OpCode: kind, Masked: true, Length: int64(len(payload))}
	rand.Read(header.Mask[:])
	_ = ws.WriteHeader(s.toOrigin, header) // The flush fails too.
	for done := 0; done < len(payload); {
		n := copy(buffer, payload[done:])
		ws.Cipher(buffer[:n], header.Mask, done)
		_, _ = s.toOrigin.Write(buffer[:n])
		done += n
	}
	return s.toOrigin.Flush()
}
