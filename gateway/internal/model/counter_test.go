package model_test

import (
	"strings"
	"testing"
	"testing/iotest"

	"postern/gateway/internal/model"
	"postern/test/want"
)

var answers = map[string]string{
	"OpenAI chat": ` {"model": "m", "choices": [{"message": {"content": "hi", "tool_calls": [{"function": {"name": "ls"}}]}}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}`,
	"OpenAI chat stream": `data: {"model": "m", "choices": [{"delta": {"tool_calls": [{"function": {"name": "ls"}}]}}], "usage": null}

data: {"model": "m", "choices": [{"delta": {"tool_calls": [{"function": {"arguments": "{}"}}]}}]}

data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}

data: [DONE]
`,
	"OpenAI responses": `{"model": "m", "output": [{"type": "message"}, {"type": "function_call", "name": "ls"}], "usage": {"input_tokens": 7, "output_tokens": 3}}`,
	"OpenAI responses stream": `data: {"type": "response.output_item.added", "item": {"type": "function_call", "name": "ls"}}
data: {"type": "response.output_item.done", "item": {"type": "function_call", "name": "ls"}}
data: {"type": "response.completed", "response": {"model": "m", "output": [{"type": "function_call", "name": "ls"}], "usage": {"input_tokens": 7, "output_tokens": 3}}}
`,
	"Anthropic": `{"model": "m", "content": [{"type": "text"}, {"type": "tool_use", "name": "ls"}], "usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 3}}`,
	"Anthropic stream": "event: message_start\r\n" + `data: {"message": {"model": "m", "content": [], "usage": {"input_tokens": 7, "output_tokens": 1}}}
data: {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "ls"}}
data: {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 3}}
`,
}

func TestEveryFormatGivesTheSameUse(t *testing.T) {
	for name, answer := range answers {
		t.Run(name, func(t *testing.T) {
			var counted int64
			use := model.Read(iotest.OneByteReader(strings.NewReader(answer)), func(n int64) { counted += n })
			use.CacheRead = 0
			want.Equal(t, use, model.Use{Model: "m", TokensIn: 7, TokensOut: 3, Tools: []string{"ls"}})
			want.Equal(t, counted, 10)
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, answer := range answers {
		f.Add(answer)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		var counted int64
		use := model.Read(strings.NewReader(answer), func(n int64) { counted += n })
		want.Equal(t, counted, use.TokensIn+use.TokensOut)
	})
}
