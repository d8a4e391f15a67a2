package hostile

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"postern/test/fixture"
)

// A body describes content, so that a guest and an origin can each make it when it is needed.
type body struct {
	// shape is a key of shapes, or empty for no body. size is roughly that of the content before any coding.
	shape string
	size  int
	// codings is the value of Content-Encoding.
	codings string
	// unfinished leaves out the end of the coding and of the message.
	unfinished bool
}

const bodyFormat = "%q %d %q %t"

func (b body) String() string {
	return fmt.Sprintf(bodyFormat, b.shape, b.size, b.codings, b.unfinished)
}

func parseBody(text string) (b body) {
	fixture.Must(fmt.Sscanf(text, bodyFormat, &b.shape, &b.size, &b.codings, &b.unfinished))
	return b
}

func (b body) bytes() []byte {
	if b.shape == "" {
		return nil
	}
	content := shapes[b.shape](b.size)
	for coding := range strings.FieldsFuncSeq(b.codings, func(r rune) bool { return r == ',' }) {
		content = encode(coding, content, b.unfinished)
	}
	return content
}

func (b body) contentType() string {
	switch b.shape {
	case "form pairs", "form value":
		return "application/x-www-form-urlencoded"
	case "form parts":
		return "multipart/form-data; boundary=B"
	}
	return "application/json"
}

type encoder interface {
	io.WriteCloser
	Flush() error
}

// encode asks for the largest window that decoders commonly accept.
func encode(coding string, content []byte, unfinished bool) []byte {
	var coded bytes.Buffer
	var w encoder
	switch coding {
	case "gzip":
		w = gzip.NewWriter(&coded)
	case "deflate":
		w = zlib.NewWriter(&coded)
	case "br":
		w = brotli.NewWriterOptions(&coded, brotli.WriterOptions{Quality: 2, LGWin: 24})
	case "zstd":
		w = fixture.Must(zstd.NewWriter(&coded, zstd.WithWindowSize(8*mib), zstd.WithEncoderConcurrency(1)))
	}
	fixture.Must(w.Write(content))
	_ = w.Flush() // A buffer takes everything.
	if !unfinished {
		w.Close()
	}
	return coded.Bytes()
}

// repeated makes content that has item over and over between start and end.
func repeated(start, item, end string) func(size int) []byte {
	return func(size int) []byte {
		return []byte(start + strings.Repeat(item, size/len(item)) + end)
	}
}

// numbered is like repeated, but each item has a new number in the place of its #.
func numbered(start, item, end string) func(size int) []byte {
	before, after, _ := strings.Cut(item, "#")
	return func(size int) []byte {
		content := []byte(start)
		for i := int64(0); len(content) < size; i++ {
			content = append(content, before...)
			content = strconv.AppendInt(content, i, 36)
			content = append(content, after...)
		}
		return append(content, end...)
	}
}

const (
	toolCall  = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"read_file","arguments":`
	modelCall = `{"model":"m","max_tokens":1,`
)

var shapes = map[string]func(size int) []byte{
	"spaces": repeated("", " ", ""),

	"objects":       repeated("[", "{},", "{}]"),
	"items":         repeated(`{"items":[`, `{"kind":0},`, "{}]}"),
	"numbers":       repeated(`{"channel":[`, "0,", "0]}"),
	"keys":          numbered("{", `"#":0,`, `"":0}`),
	"one key":       repeated(`{"`, "k", `":0}`),
	"one string":    repeated(`{"channel":"`, "s", `"}`),
	"one number":    repeated(`{"channel":`, "9", `}`),
	"escapes":       repeated(`{"channel":"`, `\u0001<`, `"}`),
	"deep arrays":   repeated("", "[", ""),
	"nested arrays": repeated(`{"channel":[`, strings.Repeat("[", 150)+strings.Repeat("]", 150)+",", "0]}"),

	"mcp batch":     repeated("[", toolCall+"{}}},", toolCall+"{}}}]"),
	"mcp arguments": repeated(toolCall+`{"paths":[`, "{},", "{}]}}}"),
	"mcp name":      repeated(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`, "n", `"}}`),
	"mcp large members": func(size int) []byte {
		member := string(repeated(toolCall+`{"paths":[`, "[],", "[]]}}}")(size / 100))
		return []byte("[" + strings.Repeat(member+",", 99) + member + "]")
	},

	"graphql fields":    numbered(`{"query":"{`, "a#:f(x:1) ", `}"}`),
	"graphql comment":   repeated(`{"query":"{f} #`, "c", `"}`),
	"graphql nesting":   repeated(`{"query":"`, "{f", `"}`),
	"graphql batch":     repeated("[", `{"query":"{f}"},`, `{"query":"{f}"}]`),
	"graphql variables": graphQLVariables,
	"graphql fragments": graphQLFragments,

	"form pairs": numbered("", "#=&", "z"),
	"form value": repeated("channel=", "\x01", ""),
	"form parts": numbered("", "--B\r\nContent-Disposition: form-data; name=#\r\n\r\n\r\n", "--B--"),

	"near secrets":   repeated("", "ghp_-----BEGIN PRIVATE KEY-----%41", ""),
	"many secrets":   numbered(`{"channel":[`, `"ghp_`+strings.Repeat("0", 36)+`#",`, "0]}"),
	"encoded starts": repeated("", "Z2hwX0FB", ""),
	"archive":        func(size int) []byte { return encode("gzip", make([]byte, size), false) },
	"archive starts": repeated("", "\x1f\x8b\x08\x00", ""),

	"graphql nested": func(size int) []byte { return repeated(string(graphQLFragments(440)), " ", "")(size) },

	"git refs": gitPush,

	"conversation":   func(size int) []byte { return fixture.Conversation(max(size, 64_000)) },
	"model messages": repeated(modelCall+`"messages":[`, `{"role":"user","content":[]},`, `{"role":"user","content":"a"}]}`),
	"model tools":    numbered(modelCall+`"tools":[`, `{"name":"t#"},`, `{"name":"t"}]}`),
	"model kinds":    numbered(modelCall+`"messages":[{"role":"user","content":[`, `{"type":"k#"},`, `{"type":"k"}]}]}`),
	"model urls":     numbered(modelCall+`"messages":[{"role":"user","content":[`, `{"type":"image","source":{"type":"url","url":"https://a.example/#"}},`, `{}]}]}`),
	"model name":     repeated(`{"model":"`, "m", `"}`),

	"answer blocks": repeated(`{"content":[`, "{},", `{}],"usage":{"input_tokens":1,"output_tokens":1}}`),
	"answer line":   repeated(`data: {"type":"content_block_delta","delta":{"text":"`, "t", "\"}}\n\n"),
	"answer tools":  numbered("", `data: {"type":"content_block_start","content_block":{"type":"tool_use","name":"t#"}}`+"\n\n", ""),
}

// graphQLVariables gives one large variable to each of many fields.
func graphQLVariables(size int) []byte {
	fields := numbered(`{"query":"query($v:V){`, "a#:f(x:$v) ", `}","variables":{"v":[`)(min(size/2, 30*kib))
	return repeated(string(fields), "{},", "{}]}}")(size / 2)
}

// graphQLFragments doubles at each of its fragments, for a reader that expands them.
func graphQLFragments(size int) []byte {
	count := min(size/40, 3000)
	content := []byte(`{"query":"{...F0}`)
	for i := range count {
		content = fmt.Appendf(content, " fragment F%d on Q{...F%d ...F%[2]d}", i, i+1)
	}
	return fmt.Appendf(content, ` fragment F%d on Q{f}"}`, count)
}

func gitPush(size int) (content []byte) {
	for i := 0; len(content) < size; i++ {
		line := fmt.Sprintf("%040d %040d refs/heads/b%d\n", 0, 1, i)
		content = fmt.Appendf(content, "%04x%s", len(line)+4, line)
	}
	return append(content, "0000"...)
}
