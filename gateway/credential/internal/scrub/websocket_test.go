//nolint:bodyclose // These responses are made in memory.
package scrub

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/coder/websocket"

	"postern/gateway/internal/memory"
	"postern/test/want"
)

const (
	opContinue = 0
	opText     = 1
	opClose    = 8
	opPing     = 9
	opPong     = 10
)

func frame(first byte, payload string) []byte {
	return append(appendFrameHeader(nil, first, int64(len(payload))), payload...)
}

func upgrade(t testing.TB, origin io.Reader) *http.Response {
	resp := newResponse(t, memory.NewBudget(0, nil), nil, "Upgrade", "WebSocket")
	resp.StatusCode = http.StatusSwitchingProtocols
	resp.Body = struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(origin), io.Discard}
	return resp
}

func TestControlFramesAreMasked(t *testing.T) {
	frames := func(text string) []byte {
		return slices.Concat(frame(wsFinal|opPing, text), frame(wsFinal|opPong, "a"+text), frame(wsFinal|opPing, ""), frame(wsFinal|opClose, "\x03\xf0"+text))
	}
	got, err := scrubAll(upgrade(t, iotest.OneByteReader(bytes.NewReader(frames(key)))))
	want.NoError(t, err)
	want.Equal(t, got, frames(stars))
}

func TestAPingPassesWhileTheStartOfASecretIsHeld(t *testing.T) {
	var origin openBody
	resp := upgrade(t, &origin)
	want.NoError(t, scrubberOf(key).Response(resp))
	for _, step := range []struct{ sent, expected []byte }{
		{frame(opText, "a "+key[:9]), frame(opText, "a ")},
		{frame(wsFinal|opPing, "hello"), frame(wsFinal|opPing, "hello")},
		{frame(opContinue, key[9:]), frame(opContinue, stars)},
		{frame(wsFinal|opContinue, ""), frame(wsFinal|opContinue, "")},
		{frame(wsFinal|opText, key[:9]), frame(wsFinal|opText, key[:9])},
	} {
		origin.Write(step.sent)
		want.Equal(t, readNext(t, resp.Body, len(step.expected)), string(step.expected))
	}
}

func TestFramesThatCouldHideASecretEndTheConnection(t *testing.T) {
	for _, c := range []struct {
		sent  []byte
		cause string
	}{
		{frame(wsFinal|0x40|opText, "x"), "compressed or masked"},
		{[]byte{wsFinal | opText, wsMasked | 1, 1, 2, 3, 4, 5}, "compressed or masked"},
		{frame(wsFinal|opPing, strings.Repeat("x", 126)), "invalid length"},
		{[]byte{wsFinal | opText, 127, 255, 0, 0, 0, 0, 0, 0, 0}, "invalid length"},
		{slices.Concat(frame(opPing, key[:9]), frame(wsFinal|opPing, key[9:])), "fragmented"},
		{frame(opContinue, key[:9]), "out of order"},
		{slices.Concat(frame(opText, key[:9]), frame(wsFinal|opText, "x")), "out of order"},
		{frame(wsFinal|opClose, key)[:20], "unexpected EOF"},
	} {
		got, err := scrubAll(upgrade(t, bytes.NewReader(c.sent)))
		want.Error(t, err, c.cause)
		want.Equal(t, len(got), 0)
	}
	resp := upgrade(t, http.NoBody)
	resp.Header["Sec-Websocket-Extensions"] = []string{"", "permessage-deflate"}
	_, err := scrubAll(resp)
	want.Error(t, err, "permessage-deflate")
}

func TestALargeFrameNeedsNoLease(t *testing.T) {
	for _, first := range []byte{opText, wsFinal | opText} {
		checkHeld(t, "frame", upgrade(t, bytes.NewReader(frame(first, strings.Repeat(key, 30_000)))))
	}
}

type scrubbingTransport struct{}

func (scrubbingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	return resp, scrubberOf(key).Response(resp)
}

func TestARealClientReadsMaskedMessagesAndCloseReasons(t *testing.T) {
	long := strings.Repeat("filler ", 3000)
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		ctx := socket.CloseRead(t.Context())
		message, err := socket.Writer(ctx, websocket.MessageText)
		if err != nil {
			return
		}
		_, _ = io.WriteString(message, long+key[:9])
		_ = socket.Ping(ctx)
		_, _ = io.WriteString(message, key[9:])
		_ = message.Close()
		_ = socket.Close(websocket.StatusPolicyViolation, "bad key "+key)
	}))
	defer origin.Close()

	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: scrubbingTransport{}}}
	socket, _, err := websocket.Dial(t.Context(), origin.URL, options) //nolint:bodyclose // The library does.
	want.NoError(t, err)
	_, got, err := socket.Read(t.Context())
	want.NoError(t, err)
	want.Equal(t, string(got), long+stars)
	_, _, err = socket.Read(t.Context())
	closed, _ := errors.AsType[websocket.CloseError](err)
	want.Equal(t, closed, websocket.CloseError{Code: websocket.StatusPolicyViolation, Reason: "bad key " + stars})
}

// FuzzFrames checks that the output is well framed, and that no message holds the secret.
func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(frame(opText, key[:9]), frame(wsFinal|opPing, key), frame(wsFinal|opContinue, key[9:])))
	f.Add(frame(wsFinal|opText, strings.Repeat(key, 5)))
	f.Fuzz(func(t *testing.T, sent []byte) {
		got, scrubErr := scrubAll(upgrade(t, bytes.NewReader(sent)))
		client := newFrames(bytes.NewReader(got), nil)
		var message strings.Builder
		for {
			first, size, err := client.readHeader()
			var payload strings.Builder
			if err == nil {
				_, err = io.CopyN(&payload, client.in, size)
				err = unexpected(err)
			}
			if first&wsControl == 0 {
				message.WriteString(payload.String())
			}
			want.Lacks(t, payload.String(), key)
			want.Lacks(t, message.String(), key)
			if err != nil {
				want.Equal(t, isEOF(err) || scrubErr != nil, true)
				return
			}
			if first&(wsControl|wsFinal) == wsFinal {
				message.Reset()
			}
		}
	})
}
