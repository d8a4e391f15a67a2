package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"github.com/gobwas/ws"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const denyDrop = allowAll + `deny contains "no dropping" if input.json.action == "drop"`

// A listener is a WebSocket origin that notes each message, and answers it with reply or else an echo.
type listener struct {
	reply string

	mu    sync.Mutex
	heard []string
}

func (l *listener) serve(w http.ResponseWriter, r *http.Request) {
	socket := fixture.Must(websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover}))
	defer socket.CloseNow() //nolint:errcheck // The test has what it needs by then.
	socket.SetReadLimit(-1)
	for {
		kind, message, err := socket.Read(r.Context())
		if err != nil {
			return
		}
		l.mu.Lock()
		l.heard = append(l.heard, string(message))
		l.mu.Unlock()
		if l.reply != "" {
			message = []byte(l.reply)
		}
		_ = socket.Write(r.Context(), kind, message)
	}
}

func (l *listener) messages() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard
}

// socket opens a WebSocket as a client that would like compression.
func (w *world) socket(url string) *websocket.Conn {
	w.t.Helper()
	options := &websocket.DialOptions{HTTPClient: w.newClient(false), CompressionMode: websocket.CompressionContextTakeover}
	socket, _, err := websocket.Dial(w.t.Context(), url, options) //nolint:bodyclose // The library does.
	if err != nil {
		w.t.Fatal(err)
	}
	socket.SetReadLimit(-1)
	w.t.Cleanup(func() { _ = socket.CloseNow() })
	return socket
}

// say sends one message in these fragments, and returns the answer.
func (w *world) say(socket *websocket.Conn, fragments ...string) (string, error) {
	writer, err := socket.Writer(w.t.Context(), websocket.MessageText)
	if err != nil {
		return "", err
	}
	for _, fragment := range fragments {
		_, _ = io.WriteString(writer, fragment)
	}
	_ = writer.Close()
	_, answer, err := socket.Read(w.t.Context())
	return string(answer), err
}

func TestEachMessageIsJudgedAndRecordedBeforeItLeaves(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	socket := w.start(denyDrop).socket("wss://a.example/")
	kept := `{"action": "keep", "pad": "` + strings.Repeat("x", 100_000) + `"}`
	want.Equal(t, fixture.Must(w.say(socket, kept[:9], kept[9:])) == kept, true)
	_, err := w.say(socket, `{"action": "dr`, `op"}`)
	want.Equal(t, websocket.CloseStatus(err), websocket.StatusPolicyViolation)

	decisions := w.records(audit.KindHTTP, 3)
	want.Error(t, err, "no dropping", decisions[2].ID)
	want.Equal(t, len(origin.messages()), 1)
	var got []string
	for _, r := range decisions {
		got = append(got, fmt.Sprint(r.Decision, " ", r.Socket == decisions[0].ID))
	}
	want.Equal(t, got, []string{"allow false", "allow true", "deny true"})
	want.Has(t, string(decisions[1].Input), `"action":"keep"`)
	results := w.records(audit.KindResult, 2)
	want.Equal(t, fmt.Sprint(results[0].ID, results[0].BytesOut), fmt.Sprint(decisions[1].ID, len(kept)))
	want.Has(t, results[1].Error, "no dropping")
}

func TestAMessageThatCannotBeJudgedNeverLeaves(t *testing.T) {
	text := func(payload string) ws.Frame { return ws.MaskFrame(ws.NewTextFrame([]byte(payload))) }
	start := ws.MaskFrame(ws.NewFrame(ws.OpText, false, []byte(`{"action":`)))
	end := func(payload string) ws.Frame {
		return ws.MaskFrame(ws.NewFrame(ws.OpContinuation, true, []byte(payload)))
	}
	compressed := text("{}")
	compressed.Header.Rsv = ws.Rsv(true, false, false)
	for name, c := range map[string]struct {
		frames []ws.Frame
		answer string
	}{
		"allowed, around a ping": {[]ws.Frame{start, ws.MaskFrame(ws.NewPingFrame(nil)), end(`"keep"}`)}, `{"action":"keep"}`},
		"denied, around a ping":  {[]ws.Frame{start, ws.MaskFrame(ws.NewPingFrame(nil)), end(`"drop"}`)}, "no dropping"},
		"binary":                 {[]ws.Frame{ws.MaskFrame(ws.NewBinaryFrame([]byte(`{"action":"drop"}`)))}, "no dropping"},
		"not JSON":               {[]ws.Frame{text("drop")}, "JSON"},
		"duplicate key":          {[]ws.Frame{text(`{"action":"keep","Action":"drop"}`)}, "duplicate key"},
		"too large":              {[]ws.Frame{start, end(`"` + strings.Repeat("x", 1000) + `"}`)}, "limits.body_size"},
		"compressed":             {[]ws.Frame{compressed}, "not valid"},
		"unmasked":               {[]ws.Frame{ws.NewTextFrame([]byte("{}"))}, "not valid"},
		"no start":               {[]ws.Frame{end("{}")}, "not valid"},
		"two starts":             {[]ws.Frame{start, text("{}")}, "not valid"},
	} {
		t.Run(name, func(t *testing.T) {
			w, origin := newWorld(t), &listener{}
			w.http("a.example", origin.serve)
			w.config.Limits.BodyBytes = 1000
			conn := w.start(denyDrop).connect("a.example:80")
			sent := []byte("GET / HTTP/1.1\r\nHost: a.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
				"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
			for _, frame := range c.frames {
				sent = append(sent, ws.MustCompileFrame(frame)...)
			}
			fixture.Must(conn.Write(sent))
			answers := bufio.NewReader(conn)
			want.Equal(t, fixture.Must(http.ReadResponse(answers, nil)).StatusCode, 101) //nolint:bodyclose // It has none.
			want.Has(t, firstAnswer(answers), c.answer)
			want.Equal(t, len(origin.messages()) > 0, strings.HasPrefix(name, "allowed"))
		})
	}
}

func TestARuleThatOnlyAMessageCanReachStillJudgesIt(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	socket := w.start(allowAll + `deny contains "no" if { input.content_length > 0; input.json.action == "drop" }`).socket("wss://a.example/")
	fixture.Must(w.say(socket, `{}`))
	_, err := w.say(socket, `{"action": "drop"}`)
	want.Error(t, err, "refused")
}

func TestANewPolicyReachesOpenWebSockets(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.start(allowAll + `deny contains "no" if { input.path == "/judged"; input.json.action == "erase" }`)
	judged, carried := w.socket("wss://a.example/judged"), w.socket("wss://a.example/carried")
	want.Equal(t, fixture.Must(w.say(carried, "any text")), "any text")
	fixture.Must(w.say(judged, `{"action": "drop"}`))
	want.NoError(t, w.SetPolicy(load(t, policy.Sources{}, denyDrop)))

	_, err := w.say(carried, `{"action": "drop"}`)
	want.Error(t, err)
	fixture.Must(w.say(judged, `{"action": "erase"}`))
	_, err = w.say(judged, `{"action": "drop"}`)
	want.Error(t, err, "no dropping")
	want.Equal(t, len(origin.messages()), 3)
}

const completed = `{"type": "response.completed", "response": {"model": "m1", "usage": {"input_tokens": 70, "output_tokens": 30}}}`

func TestModelCallsOverAWebSocketAreCountedUnderAnyPolicy(t *testing.T) {
	w, origin := newWorld(t), &listener{reply: completed}
	w.https("a.example", origin.serve)
	socket := w.allow("a.example").socket("wss://a.example/v1/responses")
	for range 3 {
		fixture.Must(w.say(socket, `{"type": "response.create"}`))
	}
	want.Equal(t, w.State().Usage.Tokens, 300)
	want.NoError(t, socket.Close(websocket.StatusNormalClosure, ""))
	r := w.records(audit.KindResult, 1)[0]
	want.Equal(t, fmt.Sprint(r.Model, " ", r.TokensIn, r.TokensOut, r.TokensEstimated, r.Error), "m1 210 90 false")
}

func TestATokenBudgetStopsTheNextCallOnAWebSocket(t *testing.T) {
	w, origin := newWorld(t), &listener{reply: completed}
	w.https("a.example", origin.serve)
	socket := w.start("package postern.http\nallow if input.usage.tokens < 200").socket("wss://a.example/v1/responses")
	for range 2 {
		fixture.Must(w.say(socket, `{"type": "response.create"}`))
	}
	want.Has(t, fixture.Must(w.say(socket, `{"type": "response.create"}`)), `"type":"error"`, "Postern refused a message to", wayOut)
	_, _, err := socket.Read(t.Context())
	want.Error(t, err, "refused")
	want.Equal(t, len(origin.messages()), 2)
}

func TestACanaryInAMessageIsSeenBeforeItLeaves(t *testing.T) {
	for _, rules := range []string{allowAll, denyDrop} {
		w, origin := newWorld(t), &listener{}
		w.https("a.example", origin.serve)
		w.config.Canaries = map[string]string{"KEY": canary}
		w.config.OnAlert = func(audit.Record) { w.Cut() }
		socket := w.start(rules).socket("wss://a.example/")
		pad := `{"pad": "` + strings.Repeat("x", 20_000)
		fixture.Must(w.say(socket, pad, `"}`))
		_, err := w.say(socket, pad+canary[:7], canary[7:]+`"}`)
		want.Error(t, err)
		want.Equal(t, w.alerts(), []string{"canary"})
		// This origin may take the fragments before a close for a message.
		want.Lacks(t, strings.Join(origin.messages(), ""), canary)
	}
}

// firstAnswer returns the payload of the first frame that is no pong.
func firstAnswer(frames io.Reader) string {
	for {
		header := fixture.Must(ws.ReadHeader(frames))
		payload := fixture.Must(io.ReadAll(io.LimitReader(frames, header.Length)))
		if header.OpCode != ws.OpPong {
			return string(payload)
		}
	}
}

func TestABodyRuleBehindACounterSeesTheMessagesOfItsOrigin(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.https("other.example", origin.serve)
	w.start(allowAll + `deny contains "no" if { input.host == "a.example"; input.usage.requests >= 3; input.json.action == "drop" }`)
	judged, carried := w.socket("wss://a.example/"), w.socket("wss://other.example/")
	fixture.Must(w.say(judged, `{"action": "drop"}`))
	_, err := w.say(judged, `{"action": "drop"}`)
	want.Equal(t, websocket.CloseStatus(err), websocket.StatusPolicyViolation)
	fixture.Must(w.say(carried, `{"action": "drop"}`))
	want.Equal(t, len(w.records(audit.KindHTTP, 4)), 4)
}

func TestASmallMessageCannotRepeatAHugeUpgradeInTheLog(t *testing.T) {
	w, origin := newWorld(t), &listener{}
	w.https("a.example", origin.serve)
	w.start(denyDrop)
	fixture.Must(w.say(w.socket("wss://a.example/"+strings.Repeat("a", 1000)), "{}"))
	_, err := w.say(w.socket("wss://a.example/"+strings.Repeat("a", 15_000)), "{}")
	want.Error(t, err, "far larger")
}
