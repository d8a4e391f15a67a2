package facts

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"postern/gateway/internal/memory"
	"postern/policy"
	"postern/test/want"
)

func objectWithKeys(n int) string {
	text := []byte("{")
	for i := range n {
		text = fmt.Appendf(text, `"k%d":0,`, i)
	}
	return string(text[:len(text)-1]) + "}"
}

// largeCall is a coding agent's conversation of about 540 KB, with 40 tools.
func largeCall() string {
	code, _ := json.Marshal(strings.Repeat("\tif err := os.WriteFile(\"naïve.txt\", data, 0o600); err != nil {\n\t\treturn fmt.Errorf(\"cannot save the file: %w\", err)\n\t}\n", 18))
	var tools, turns []string
	for i := range 40 {
		tools = append(tools, fmt.Sprintf(`{"name":"mcp__github__tool_%d","description":%q,"input_schema":{"type":"object","properties":{"url":{"type":"string"}}}}`, i, strings.Repeat("Does a thing. ", 40)))
	}
	for i := range 200 {
		turns = append(turns,
			fmt.Sprintf(`{"role":"assistant","content":[{"type":"text","text":"I will read it."},{"type":"tool_use","id":"t%d","name":"Read","input":{"file_path":"/a/b.go"}}]}`, i),
			fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"t%d","content":%s}]}`, i, code))
	}
	return `{"model":"claude-opus-5","max_tokens":1,"tools":[` + strings.Join(tools, ",") + `],"messages":[` + strings.Join(turns, ",") + `]}`
}

var formTypes = map[string]string{"/pairs": urlEncoded, "/parts": asParts.Get("Content-Type")}

func allocatedBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// Each input is as costly as its kind allows. All that is allocated, garbage
// included, is at most about twice what is leased: with less room it is refused.
func TestCostlyBodiesAreLeasedOrRefused(t *testing.T) {
	const limit = 32 << 20
	fill := func(start, piece, end string, size int) string {
		return start + strings.Repeat(piece, (size-len(start)-len(end))/len(piece)) + end
	}
	for _, test := range []struct {
		name, path, encoding string
		body                 func() string
		refusal              string
	}{
		{"empty members", "/mcp", "gzip", func() string { return fill("[", "{},", "{}]", limit) }, "keys and values"},
		{"fewer empty members", "/mcp", "", func() string { return fill("[", "{},", "{}]", 3<<20) }, ""},
		{"keys", "/mcp", "", func() string { return objectWithKeys(maxOpenKeys + 1) }, "keys"},
		{"fewer keys", "/mcp", "", func() string { return objectWithKeys(maxOpenKeys / 2) }, ""},
		{"a long key", "/mcp", "", func() string { return fill(`{"`, "É", `":1}`, 4<<20) }, ""},
		{"a long method", "/mcp", "", func() string { return fill(`{"method":"/`, `\n`, `"}`, 4<<20) }, ""},
		{"a long query", "/api", "", func() string { return fill(`{"query":"`, "{", `"}`, 4<<20) }, "its queries"},
		{"lines", "/graphql", "", func() string { return fill(`{"query":"{a(b:\"\"\"x`, `\n`, `x\"\"\")}"}`, maxDocumentBytes/4) }, ""},
		{"tokens", "/graphql", "", func() string { return fill(`{"query":"{a{`, "b ", `}}"}`, 2*maxTokens) }, ""},
		{"values", "/graphql", "", func() string { return fill(`{"query":"{a(b:[`, "1 ", `])}"}`, 2*maxTokens) }, ""},
		{"variables", "/graphql", "", func() string { return `{"query":"{a}","variables":` + objectWithKeys(200_000) + `}` }, ""},
		{"expansion", "/graphql", "", func() string {
			return fill(`{"query":"{a(b:[`+strings.Repeat("$v ", 100)+`])}","variables":{"v":"`, "x", `"}}`, 100_000)
		}, ""},
		{"nested fields", "/nested", "", func() string { return `{"query":"` + doublingFragments(11) + `"}` }, ""},
		{"tools", "/v1/messages", "", func() string { return fill(`{"model":"m","tools":[`, `{"name":"a"},`, `{}]}`, 1<<20) }, ""},
		{"fields", "/v1/messages", "", func() string { return objectWithKeys(maxModelEntries + 1) }, "different tools"},
		{"fields", "/pairs", "", func() string { return fill("", "a&", "", 4<<20) }, "values"},
		{"control characters", "/pairs", "", func() string { return fill("a=", "\x01", "", 4<<20) }, ""},
		{"names", "/pairs", "", func() string {
			return strings.NewReplacer(`"`, "", ":", "É.[a]=", ",", "&").Replace(objectWithKeys(maxFormValues))
		}, ""},
		{"parts", "/parts", "", func() string { return parts(slices.Repeat([]string{`name="a"` + "\r\n\r\nx"}, maxFormValues)...) }, ""},
		{"refs", "/r/git-receive-pack", "", func() string {
			return fill("", strings.TrimSuffix(packets(update("refs/heads/a")), "0000"), "0000", 2<<20)
		}, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			text := test.body()
			header := http.Header{"Content-Type": {"application/json"}}
			if test.encoding != "" {
				text = compress(test.encoding, text)
				header.Set("Content-Encoding", test.encoding)
			}
			need := fromJSON
			if mediaType, isForm := formTypes[test.path]; isForm {
				need = policy.BodyForm
				header.Set("Content-Type", mediaType)
			}
			readWithin := func(room int64) (err error) {
				// The clock stands still here, so a busy machine changes nothing.
				synctest.Test(t, func(t *testing.T) {
					budget, lease := newLease(room)
					body := NewBody(strings.NewReader(text), int64(len(text)), limit, lease)
					body.ListsNested = test.path == "/nested"
					_, err = body.Facts(t.Context(), []*policy.Input{post(test.path)}, header, need)
					body.Release()
					want.Equal(t, budget.Held(), 0)
				})
				return err
			}
			var err error
			allocated := allocatedBy(func() { err = readWithin(128 << 20) })
			if test.refusal == "" {
				want.NoError(t, err)
			} else {
				want.Error(t, err, test.refusal)
			}
			if err := readWithin(allocated/2 + 1); !errors.Is(err, memory.ErrNoRoom) {
				t.Errorf("it allocates %d bytes, and a budget of half that gave %v", allocated, err)
			}
		})
	}
}

func TestGraphQLInAURLIsLeased(t *testing.T) {
	query := url.Values{"query": {"{a(b:[" + strings.Repeat("$v ", 300) + "])}"}, "variables": {`{"v":"` + strings.Repeat("x", 10_000) + `"}`}}
	in := &policy.Input{Method: http.MethodGet, Query: query}
	_, lease := newLease(128 << 20)
	want.NoError(t, FromURL(t.Context(), lease, in, query, false))
	if held, size := lease.Held(memory.Header), len(in.GraphQL.Fields[0].Arguments); held < int64(size) {
		t.Errorf("%d bytes of arguments are held on a lease of %d", size, held)
	}
	budget, lease := newLease(2 << 20)
	if err := FromURL(t.Context(), lease, in, query, false); !errors.Is(err, memory.ErrNoRoom) || budget.Held() != 0 {
		t.Errorf("with no room: %v, and %d bytes held", err, budget.Held())
	}
}

func BenchmarkModelCall(b *testing.B) {
	text := largeCall()
	readings := []*policy.Input{post("/v1/messages")}
	_, lease := newLease(128 << 20)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		body := NewBody(strings.NewReader(text), int64(len(text)), testLimit, lease)
		_, err := body.Facts(b.Context(), readings, asJSON, policy.BodyModel)
		want.NoError(b, err)
		body.Release()
	}
}
