// Package model reads the answers of model APIs, in OpenAI's and Anthropic's
// formats, whole or streamed.
package model

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
)

const (
	maxMessage = 32 << 20
	maxTools   = 256
	maxName    = 200
	maxTokens  = 1 << 32
)

var endpoints = []string{"/completions", "/responses", "/messages", "/embeddings"}

// IsCall reports whether a request may be one for inference.
func IsCall(method, path string) bool {
	path = strings.TrimRight(path, "/")
	return method == http.MethodPost && slices.ContainsFunc(endpoints, func(end string) bool { return strings.HasSuffix(path, end) })
}

// Use is what one call used. TokensIn includes those that the provider had cached.
type Use struct {
	Model               string
	TokensIn, TokensOut int64
	Tools               []string
}

// A message is a whole answer or one event, in any of the formats.
type message struct {
	Type  string `json:"type"`
	Model string `json:"model"`
	Usage struct {
		Prompt       int64 `json:"prompt_tokens"`
		Completion   int64 `json:"completion_tokens"`
		Input        int64 `json:"input_tokens"`
		Output       int64 `json:"output_tokens"`
		CacheWritten int64 `json:"cache_creation_input_tokens"`
		CacheRead    int64 `json:"cache_read_input_tokens"`
	} `json:"usage"`
	// Events wrap the answer so far in one of these.
	Message  *message `json:"message"`
	Response *message `json:"response"`

	Choices []struct {
		Message calls `json:"message"`
		Delta   calls `json:"delta"`
	} `json:"choices"`
	Content []block `json:"content"`
	Output  []block `json:"output"`
	Block   block   `json:"content_block"`
	Item    block   `json:"item"`
}

type calls struct {
	Tools []struct {
		Function block `json:"function"`
		Custom   block `json:"custom"`
	} `json:"tool_calls"`
}

type block struct {
	Type string `json:"type"`
	Name string `json:"name"`
}

// Read reads a response's body, and calls counted with each rise in the tokens used.
func Read(body io.Reader, counted func(tokens int64)) Use {
	var use Use
	add := func(text []byte) {
		var m message
		_ = json.Unmarshal(text, &m) // A field of another type leaves the others readable.
		before := use.TokensIn + use.TokensOut
		if use.add(&m); use.TokensIn+use.TokensOut > before {
			counted(use.TokensIn + use.TokensOut - before)
		}
	}
	buffered := bufio.NewReader(body)
	if startsWithObject(buffered) {
		whole, _ := io.ReadAll(io.LimitReader(buffered, maxMessage))
		add(whole)
		return use
	}
	lines := bufio.NewScanner(buffered)
	lines.Buffer(nil, maxMessage)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			add(data)
		}
	}
	return use
}

func startsWithObject(r *bufio.Reader) bool {
	for {
		first, err := r.ReadByte()
		if err != nil || first > ' ' {
			return r.UnreadByte() == nil && first == '{'
		}
	}
}

func (u *Use) add(m *message) {
	// Counts in a stream are running totals.
	for _, part := range []*message{m, m.Message, m.Response} {
		if part == nil {
			continue
		}
		if part.Model != "" {
			u.Model = clip(part.Model)
		}
		used := part.Usage
		u.TokensIn = min(max(u.TokensIn, used.Prompt, used.Input+used.CacheWritten+used.CacheRead), maxTokens)
		u.TokensOut = min(max(u.TokensOut, used.Completion, used.Output), maxTokens)
	}
	for _, choice := range m.Choices {
		for _, call := range slices.Concat(choice.Message.Tools, choice.Delta.Tools) {
			u.addTool(call.Function.Name + call.Custom.Name)
		}
	}
	blocks := slices.Concat(m.Content, m.Output, []block{m.Block})
	if m.Type == "response.output_item.added" {
		blocks = append(blocks, m.Item)
	}
	for _, b := range blocks {
		kind, isCall := strings.CutSuffix(b.Type, "_call")
		if isCall && b.Name == "" {
			u.addTool(kind) // A tool that the provider runs has only a type.
		} else if isCall || strings.HasSuffix(b.Type, "tool_use") {
			u.addTool(b.Name)
		}
	}
}

func (u *Use) addTool(name string) {
	if name != "" && len(u.Tools) < maxTools {
		u.Tools = append(u.Tools, clip(name))
	}
}

func clip(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxName)], "") }
