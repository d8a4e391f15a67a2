package model_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"postern/gateway/internal/model"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	realtimePath = "/v1/realtime"
	livePath     = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"

	created = `{"type":"response.created","response":{"model":"m","output":[],"usage":null}}`
)

// textDelta is estimated as 100 tokens.
var textDelta = `{"type":"response.output_text.delta","delta":"` + strings.Repeat("word", 100) + `"}`

func completed(in, out int) string {
	return fmt.Sprintf(`{"type":"response.completed","response":{"usage":{"input_tokens":%d,"output_tokens":%d}}}`, in, out)
}

// A socket plays the server's side in chunks of three bytes.
type socket struct {
	*model.SocketCounter
	t       testing.TB
	counted atomic.Int64
	calls   []model.Use
}

func newSocket(t testing.TB, path string) *socket {
	s := &socket{t: t}
	s.SocketCounter = model.NewSocketCounter(context.Background(), nil, path, func(rise int64) { s.counted.Add(rise) })
	return s
}

func (s *socket) receive(messages ...string) {
	for _, message := range messages {
		for _, chunk := range cut(message, 3) {
			fixture.Must(s.Write([]byte(chunk)))
		}
		if use, ended := s.EndMessage(); ended {
			s.calls = append(s.calls, use)
		}
	}
}

// finish checks that the rises add up to the use.
func (s *socket) finish() model.Use {
	s.t.Helper()
	use := s.Finish()
	want.Equal(s.t, s.counted.Load(), use.TokensIn+use.TokensOut)
	return use
}

func (s *socket) expect(in, out int64, isEstimated bool) {
	s.t.Helper()
	use := s.finish()
	want.Equal(s.t, fmt.Sprint(use.TokensIn, use.TokensOut, use.Estimated), fmt.Sprint(in, out, isEstimated))
}

func responseEvents() (events []string) {
	for line := range strings.Lines(sample("responses.sse")) {
		if event, ok := strings.CutPrefix(line, "data: "); ok {
			events = append(events, event)
		}
	}
	return events
}

func TestTheCallsOfASocketAddUp(t *testing.T) {
	s := newSocket(t, responsesPath)
	for call := range int64(2) {
		s.Sent(requestSize)
		s.receive(responseEvents()...)
		want.Equal(t, s.counted.Load(), (call+1)*430)
	}
	want.Equal(t, s.calls, []model.Use{usual, usual})
	want.Equal(t, s.finish(), model.Use{Model: "m", TokensIn: 720, CacheRead: 400, CacheWrite: 100, TokensOut: 140, Tools: []string{"ls", "ls"}})
}

func TestASocketsUsageIsCountedBeforeItsMessageEnds(t *testing.T) {
	s := newSocket(t, responsesPath)
	fixture.Must(s.Write([]byte(completed(7, 3))))
	want.Equal(t, s.counted.Load(), 10)
	s.expect(7, 3, false)
}

func TestRealtimeSessionsAreCounted(t *testing.T) {
	s := newSocket(t, realtimePath)
	s.Sent(requestSize)
	s.Sent(requestSize)
	s.receive(`{"type":"session.created"}`, created, textDelta,
		`{"type":"conversation.item.input_audio_transcription.completed","usage":{"type":"tokens","input_tokens":5,"output_tokens":2,"total_tokens":7}}`,
		`{"type":"response.done","response":{"usage":{"input_tokens":30,"output_tokens":9,"input_token_details":{"cached_tokens":20}}}}`)
	s.Sent(requestSize)
	want.Equal(t, s.finish(), model.Use{Model: "m", TokensIn: 35, CacheRead: 20, TokensOut: 11})

	s = newSocket(t, livePath)
	for range 2 {
		s.Sent(requestSize)
		s.receive(`{"serverContent":{"modelTurn":{"parts":[{"text":"hello"}]}}}`, `{"toolCall":{"functionCalls":[{"name":"ls"}]}}`,
			`{"serverContent":{"turnComplete":true},"usageMetadata":{"promptTokenCount":30,"responseTokenCount":9,"totalTokenCount":39}}`)
	}
	want.Equal(t, s.finish(), model.Use{TokensIn: 60, TokensOut: 18, Tools: []string{"ls", "ls"}})
}

func TestCallsLeftOpenAreEstimated(t *testing.T) {
	for name, c := range map[string]struct {
		path     string
		messages []string
		in, out  int64
	}{
		"before any answer":       {responsesPath, nil, 1000, 0},
		"after some text":         {responsesPath, []string{created, textDelta}, 1000, 100},
		"at a path of its own":    {"/api/responses", []string{created, textDelta}, 1000, 100},
		"a failure after text":    {responsesPath, []string{created, textDelta, `{"type":"response.failed","response":{"usage":null}}`}, 1000, 100},
		"a second of sound":       {realtimePath, []string{created, `{"type":"response.output_audio.delta","delta":"` + strings.Repeat("A", 64_000) + `"}`}, 1000, 25},
		"a turn of Gemini's Live": {livePath, []string{`{"serverContent":{"modelTurn":{"parts":[{"inlineData":{"data":"AAAA"}}]}}}`}, 1000, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSocket(t, c.path)
			s.Sent(requestSize)
			s.receive(c.messages...)
			s.expect(c.in, c.out, true)
		})
	}
}

func TestALastMessageThatIsCutLeavesItsCallOpen(t *testing.T) {
	s := newSocket(t, responsesPath)
	s.Sent(requestSize)
	s.receive(created)
	fixture.Must(s.Write([]byte(before(completed(7, 3), `"usage"`))))
	s.expect(1000, 0, true)
}

func TestAnOpenCallIsChargedTheHistoryThatItGoesOnFrom(t *testing.T) {
	s := newSocket(t, responsesPath)
	s.Sent(requestSize)
	s.receive(created, completed(50_000, 3))
	s.Sent(100)
	s.receive(created, textDelta)
	s.expect(100_000, 103, true)
}

func TestASmallCallDoesNotHideALargeOne(t *testing.T) {
	for name, messages := range map[string][]string{
		"side by side":    {created, created, textDelta, completed(10, 1)},
		"one after other": {created, completed(10, 1), created, textDelta[:len(textDelta)-6] + `"}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSocket(t, responsesPath)
			s.Sent(40)
			s.Sent(requestSize)
			s.receive(messages...)
			s.expect(1010, 100, true)
		})
	}
}

func TestErrorsAndOtherSocketsCostNothing(t *testing.T) {
	for name, c := range map[string]struct {
		path     string
		messages []string
	}{
		"an error":           {responsesPath, []string{`{"type":"error","error":{"message":"no"}}`}},
		"a failure":          {responsesPath, []string{created, `{"type":"response.failed","response":{"error":{},"usage":null}}`}},
		"an idle session":    {realtimePath, []string{`{"type":"session.created"}`}},
		"an editor's socket": {"/docs/realtime", []string{`{"type":"change","delta":"hello"}`, "\x00\x01{["}},
		"a form's socket":    {"/forms/responses", []string{`{"ok":true}`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSocket(t, c.path)
			s.Sent(requestSize)
			s.receive(c.messages...)
			want.Equal(t, s.finish(), model.Use{})
		})
	}
}

func TestBothDirectionsMayRunAtOnce(t *testing.T) {
	s := newSocket(t, realtimePath)
	var guest sync.WaitGroup
	guest.Go(func() {
		for range 100 {
			s.Sent(requestSize)
		}
	})
	for range 100 {
		s.receive(created, completed(7, 3))
	}
	guest.Wait()
	s.expect(700, 300, false)
}

func FuzzSocketCounter(f *testing.F) {
	f.Add("\n" + strings.Join(responseEvents(), ""))
	f.Add("\n\n" + created + "\n" + textDelta + "\n" + completed(7, 3))
	f.Fuzz(func(t *testing.T, script string) {
		s := newSocket(t, responsesPath)
		for message := range strings.SplitSeq(script, "\n") {
			if message == "" {
				s.Sent(requestSize)
			} else {
				s.receive(message)
			}
		}
		var ended int64
		for _, call := range s.calls {
			ended += call.TokensIn + call.TokensOut
		}
		want.Equal(t, s.counted.Load(), ended)
		s.finish()
	})
}
