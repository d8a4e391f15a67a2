package model_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/audit"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/model"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	messagesPath  = "/v1/messages"
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	geminiPath    = "/v1beta/models/m:streamGenerateContent"

	// requestSize is estimated as 1,000 tokens.
	requestSize = 4000
)

var (
	usual  = model.Use{Model: "m", TokensIn: 360, CacheRead: 200, CacheWrite: 50, TokensOut: 70, Tools: []string{"ls"}}
	gemini = model.Use{Model: "m", TokensIn: 360, CacheRead: 200, TokensOut: 70, Tools: []string{"ls"}}
	// unnamed is for the formats that name no model.
	unnamed = model.Use{TokensIn: 360, CacheRead: 200, CacheWrite: 50, TokensOut: 70}
)

// samples are files in testdata. Their text and their tools' arguments imitate usage objects.
var samples = map[string]struct {
	path string
	use  model.Use
}{
	"anthropic.json":           {messagesPath, usual},
	"anthropic.sse":            {messagesPath, usual},
	"anthropic-iterations.sse": {messagesPath, usual},
	"chat.json":                {chatPath, usual},
	"chat.sse":                 {chatPath, usual},
	"responses.json":           {responsesPath, usual},
	"responses.sse":            {responsesPath, usual},
	"compact.json":             {responsesPath + "/compact", unnamed},
	"embeddings.json":          {"/v1/embeddings", model.Use{Model: "m", TokensIn: 360}},
	"gemini.json":              {geminiPath, gemini},
	"gemini.sse":               {geminiPath, gemini},
	"gemini-array.json":        {geminiPath, gemini},
	"interactions.json":        {"/v1beta/interactions", gemini},
	"converse.json":            {"/model/m/converse", unnamed},
}

func sample(name string) string { return string(fixture.Must(os.ReadFile("testdata/" + name))) }

func before(text, mark string) string {
	start, _, found := strings.Cut(text, mark)
	if !found {
		panic("the sample lacks " + mark)
	}
	return start
}

// count checks that the rises add up to the use.
func count(t testing.TB, path string, status int, complete bool, chunks ...string) model.Use {
	t.Helper()
	var counted int64
	counter := model.NewCounter(context.Background(), nil, path, func(rise int64) { counted += rise })
	for _, chunk := range chunks {
		n, err := counter.Write([]byte(chunk))
		want.NoError(t, err)
		want.Equal(t, n, len(chunk))
	}
	use := counter.Finish(status, requestSize, complete)
	want.Equal(t, counted, use.TokensIn+use.TokensOut)
	return use
}

func cut(text string, size int) (chunks []string) {
	for chunk := range slices.Chunk([]byte(text), size) {
		chunks = append(chunks, string(chunk))
	}
	return chunks
}

func TestEveryFormatIsCountedExactly(t *testing.T) {
	for name, s := range samples {
		t.Run(name, func(t *testing.T) {
			for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
				answer := strings.ReplaceAll(sample(name), "\n", lineEnd)
				want.Equal(t, count(t, s.path, http.StatusOK, true, answer), s.use)
				want.Equal(t, count(t, s.path, http.StatusOK, true, cut("\ufeff"+answer, 1)...), s.use)
			}
		})
	}
}

func TestAnyCutIntoChunksGivesTheSameUse(t *testing.T) {
	names := rapid.SampledFrom(slices.Sorted(maps.Keys(samples)))
	damage := want.Pieces(`\`, `"`, "\r", "\n", "{", "}", "[", "]", ",", "data:", "1", strings.Repeat("x", 300))
	want.Always(t, 2000, func(rt *rapid.T) {
		name := names.Draw(rt, "sample")
		answer := sample(name)
		at := rapid.IntRange(0, len(answer)).Draw(rt, "place of the damage")
		answer = answer[:at] + damage.Draw(rt, "damage") + answer[at:]
		var chunks []string
		for rest := answer; rest != ""; {
			size := min(rapid.IntRange(0, 200).Draw(rt, "size"), len(rest)-1) + 1
			chunks = append(chunks, rest[:size], "")
			rest = rest[size:]
		}
		path := samples[name].path
		want.Equal(t, count(t, path, http.StatusOK, true, chunks...), count(t, path, http.StatusOK, true, answer))
	})
}

func TestNoPlaceToCutAnAnswerMakesItFree(t *testing.T) {
	for name, s := range samples {
		answer := sample(name)
		for end := range len(answer) {
			use := count(t, s.path, http.StatusOK, false, answer[:end])
			isExact := use.TokensIn == s.use.TokensIn && use.TokensOut == s.use.TokensOut
			if use.TokensIn == 0 || !isExact && !use.Estimated {
				t.Fatalf("%s, cut after %d bytes, counts as %+v", name, end, use)
			}
		}
	}
}

func TestTokensAreCountedBeforeTheirBytesTravelOn(t *testing.T) {
	var counted int64
	counter := model.NewCounter(t.Context(), nil, messagesPath, func(rise int64) { counted += rise })
	var seen []int64
	for event := range strings.SplitSeq(sample("anthropic.sse"), "\n\n") {
		fixture.Must(counter.Write([]byte(event)))
		seen = append(seen, counted)
		fixture.Must(counter.Write([]byte("\n\n")))
	}
	want.Equal(t, seen, []int64{361, 361, 361, 361, 361, 361, 361, 361, 430, 430, 430})
}

func TestWhatIsNotReportedIsEstimated(t *testing.T) {
	text := strings.Repeat("word", 100)
	chunk := func(text string) string {
		return `data: {"model":"m","choices":[{"delta":{"content":"` + text + `"}}]}` + "\n\n"
	}
	start := before(sample("anthropic.sse"), "event: content_block_start")
	geminiText := `"candidates":[{"content":{"parts":[{"text":"` + text + `"}]}}]`
	const queued = `{"model":"m","background":true,"status":"queued","error":null,"output":[],"usage":null}`
	for name, c := range map[string]struct {
		path     string
		status   int
		complete bool
		answer   string
		in, out  int64
	}{
		"a chat stream without include_usage": {chatPath, 200, true, chunk(text) + chunk(text) + "data: [DONE]\n\n", 1000, 200},
		"the same, at a path of its own":      {"/api/completions", 200, true, chunk(text), 1000, 100},
		"many short deltas":                   {chatPath, 200, true, strings.Repeat(chunk("a"), 50), 1000, 50},
		"a usage object of zeros":             {chatPath, 200, true, chunk(text) + `data: {"usage":{"prompt_tokens":0,"completion_tokens":0}}`, 1000, 100},
		"text after a running count":          {chatPath, 200, false, `data: {"usage":{"prompt_tokens":9,"completion_tokens":2}}` + "\n\n" + chunk(text), 9, 102},
		"a stream cut before its last usage":  {messagesPath, 200, false, start + `data: {"delta":{"text":"` + text, 360, 101},
		"thinking that is not shown":          {messagesPath, 200, false, start + `data: {"delta":{"signature":"` + text, 360, 101},
		"an error after some text":            {messagesPath, 200, true, start + `data: {"delta":{"text":"` + text + "\"}}\n\n" + `data: {"error":{}}`, 360, 101},
		"a whole answer cut before its usage": {messagesPath, 200, false, `{"model":"m","content":[{"text":"` + text, 1000, 100},
		"a client that left before an answer": {messagesPath, 0, false, "", 1000, 0},
		"a call in the background":            {responsesPath, 200, true, queued, 1000, 4096},
		"the same, streamed and cut":          {responsesPath, 200, false, `data: {"response":` + queued + "}\n\n", 1000, 4096},
		"a batch":                             {messagesPath + "/batches", 200, true, `{"type":"message_batch"}`, 1000, 0},
		"a field mask without the usage":      {geminiPath, 200, true, "{" + geminiText + "}", 1000, 100},
		"a field mask without the input":      {geminiPath, 200, true, "{" + geminiText + `,"usageMetadata":{"candidatesTokenCount":90}}`, 1000, 90},
		"a field mask without the output":     {geminiPath, 200, true, "{" + geminiText + `,"usageMetadata":{"promptTokenCount":9}}`, 9, 100},
		"a binary stream":                     {"/model/m/converse-stream", 200, true, strings.Repeat("\x00", 3200), 1000, 100},
	} {
		t.Run(name, func(t *testing.T) {
			use := count(t, c.path, c.status, c.complete, c.answer)
			want.Equal(t, fmt.Sprint(use.TokensIn, use.TokensOut, use.Estimated), fmt.Sprint(c.in, c.out, true))
		})
	}
}

func TestAStreamThatIsCutAfterItsUsageIsExact(t *testing.T) {
	want.Equal(t, count(t, messagesPath, 200, false, before(sample("anthropic.sse"), "event: message_stop")), usual)
	want.Equal(t, count(t, chatPath, 200, false, before(sample("chat.sse"), "data: [DONE]")), usual)
	want.Equal(t, count(t, geminiPath, 200, false, sample("gemini.sse")), gemini)
}

func TestErrorsAndOtherAPIsCostNothing(t *testing.T) {
	const failure = `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`
	for name, c := range map[string]struct {
		path     string
		status   int
		complete bool
		answer   string
	}{
		"an error":                        {messagesPath, 529, true, failure},
		"an error that is cut":            {chatPath, 429, false, failure[:20]},
		"an error as the only event":      {chatPath, 200, true, "event: error\ndata: " + failure + "\n\n"},
		"a proxy's error page":            {chatPath, 502, true, "<html>Bad Gateway</html>"},
		"a redirect":                      {chatPath, 307, true, ""},
		"a chat service":                  {"/api/v10/channels/1/messages", 200, true, `{"id":"1","type":0,"content":"hello"}`},
		"one at Anthropic's path":         {messagesPath, 200, true, `{"id":"1","roomId":"2","text":"hello"}`},
		"one that does not answer":        {"/channels/1/messages", 0, false, ""},
		"an MCP server":                   {"/messages", 202, true, "Accepted"},
		"an API with other use for names": {"/forms/1/responses", 200, true, `{"model":"T","usage":{"miles":7}}`},
	} {
		t.Run(name, func(t *testing.T) {
			want.Equal(t, count(t, c.path, c.status, c.complete, c.answer), model.Use{})
		})
	}
}

func TestOddCounts(t *testing.T) {
	for usage, expected := range map[string][2]int64{
		`"prompt_tokens":7.0,"completion_tokens":3e1`:                                                                      {7, 30},
		`"prompt_tokens":7,"completion_tokens":-3`:                                                                         {7, 0},
		`"prompt_tokens":7,"completion_tokens":1e999`:                                                                      {7, 1 << 32},
		`"prompt_tokens":7,"completion_tokens":3,"total_tokens":30`:                                                        {7, 23},
		`"total_tokens":30`:                                                                                                {30, 0},
		`"prompt_tokens":7,"input_tokens":2,"cache_read_input_tokens":5`:                                                   {7, 0},
		`"input_tokens":7,"iterations":[{"input_tokens":7,"type":"message"}]`:                                              {7, 0},
		`"input_tokens":7,"iterations":[{"input_tokens":5,"type":"compaction"}]`:                                           {12, 0},
		`"input_tokens":7,"iterations":[{"input_tokens":5,"type":"message"},{"input_tokens":7,"type":"fallback_message"}]`: {12, 0},
	} {
		use := count(t, chatPath, 200, true, `{"usage":{`+usage+`}}`)
		if [2]int64{use.TokensIn, use.TokensOut} != expected || use.Estimated {
			t.Errorf("%s counts as %+v", usage, use)
		}
	}
}

func TestAnEventMayHaveSeveralLines(t *testing.T) {
	const answer = ": comment\r\ndata: {\"broken\r\n\r\ndata:{\"usage\":\r\nid: 1\r\ndata: {\"prompt_tokens\":7}}\r\n\r\n"
	want.Equal(t, count(t, chatPath, 200, true, cut(answer, 1)...), model.Use{TokensIn: 7})
}

func toolCalls(n int, name string) string {
	return `{"usage":{"input_tokens":1},"content":[` + strings.Repeat(`{"name":"`+name+`","type":"tool_use"},`, n) + `{}]}`
}

func TestNamesAreDecodedAndBounded(t *testing.T) {
	want.Equal(t, count(t, messagesPath, 200, true, toolCalls(1, `a\/\u00e9`)).Tools, []string{"a/é"})
	want.Equal(t, count(t, responsesPath, 200, true, `{"model":"m","output":[{"type":"web_search_call"}]}`).Tools, []string{"web_search"})
	tools := count(t, messagesPath, 200, true, toolCalls(300, "x"+strings.Repeat("é", 500))).Tools
	want.Equal(t, tools, slices.Repeat([]string{"x" + strings.Repeat("é", 99)}, 256))
}

func TestManyToolNamesAreLeased(t *testing.T) {
	write := func(lease *memory.Lease, tools int) error {
		_, err := model.NewCounter(t.Context(), lease, messagesPath, nil).Write([]byte(toolCalls(tools, "ls")))
		return err
	}
	small := memory.NewBudget(16<<10, nil).NewLease()
	want.NoError(t, write(small, 64))
	want.Equal(t, errors.Is(write(small, 65), memory.ErrNoRoom), true)

	lease := memory.NewBudget(1<<20, nil).NewLease()
	answer := []byte(toolCalls(256, strings.Repeat("x", 1000)))
	used := allocated(func() { fixture.Must(model.NewCounter(t.Context(), lease, messagesPath, nil).Write(answer)) })
	if leased := lease.Held(memory.Stream); used > leased+32<<10 {
		t.Errorf("%d bytes were allocated, and %d leased", used, leased)
	}
}

func allocated(work func()) int64 {
	var start, end runtime.MemStats
	runtime.ReadMemStats(&start)
	work()
	runtime.ReadMemStats(&end)
	return int64(end.TotalAlloc - start.TotalAlloc)
}

func TestMemoryDoesNotGrowWithTheAnswer(t *testing.T) {
	const size = 1 << 20
	long := func(piece string) string { return strings.Repeat(piece, size/len(piece)) }
	for name, start := range map[string]string{
		"a string":    `{"content":[{"text":"` + long(`a\"`) + `"}],`,
		"a key":       `{"` + long("k") + `":1,`,
		"a name":      `{"model":"` + long("m") + `",`,
		"a number":    `{"data":` + long("1") + `,`,
		"nesting":     `{"choices":` + long("[") + long("]") + `,`,
		"a line":      ":" + long("x") + "\ndata: {",
		"many events": long(before(sample("responses.sse"), "event: response.output")) + "data: {",
	} {
		answer := []byte(start + `"usage":{"input_tokens":7,"output_tokens":3}}`)
		var use model.Use
		used := allocated(func() {
			counter := model.NewCounter(t.Context(), nil, messagesPath, nil)
			for chunk := range slices.Chunk(answer, 4000) {
				fixture.Must(counter.Write(chunk))
			}
			use = counter.Finish(200, 0, true)
		})
		if used > 16<<10 || use.TokensIn != 7 || use.TokensOut != 3 {
			t.Errorf("%s took %d bytes, and counts as %+v", name, used, use)
		}
	}
}

func TestARecordGetsTheTotalsAndTheSplit(t *testing.T) {
	use := usual
	use.Estimated = true
	var record audit.Record
	use.Fill(&record)
	want.Equal(t, record, audit.Record{
		Model: "m", Tools: []string{"ls"}, TokensIn: 360, TokensOut: 70,
		TokensFresh: 110, TokensCacheRead: 200, TokensCacheWrite: 50, TokensEstimated: true,
	})
}

func FuzzCounter(f *testing.F) {
	for name := range samples {
		f.Add(sample(name), uint8(6), true)
	}
	f.Fuzz(func(t *testing.T, answer string, size uint8, complete bool) {
		use := count(t, chatPath, 200, complete, answer)
		want.Equal(t, count(t, chatPath, 200, complete, cut(answer, int(size)+1)...), use)
		if min(use.CacheRead, use.CacheWrite, use.TokensOut, use.TokensIn-use.CacheRead-use.CacheWrite) < 0 {
			t.Errorf("a count is negative: %+v", use)
		}
	})
}

func BenchmarkCounter(b *testing.B) {
	const delta = "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a few more words"}}` + "\n\n"
	for name, text := range map[string]string{
		"short stream": fixture.ConversationAnswer,
		"long stream":  strings.Repeat(delta, 2000) + fixture.ConversationAnswer,
		"long text":    `{"content":[{"text":"` + strings.Repeat(`if a == \"b\" { return the value }\n`, 10_000) + `"}]}`,
		"embeddings":   `{"data":[{"embedding":[` + strings.Repeat("-0.0123456789,", 50_000) + `0]}]}`,
	} {
		answer := []byte(text)
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(answer)))
			b.ReportAllocs()
			for b.Loop() {
				counter := model.NewCounter(b.Context(), nil, messagesPath, nil)
				fixture.Must(counter.Write(answer))
				counter.Finish(200, requestSize, true)
			}
		})
	}
}
