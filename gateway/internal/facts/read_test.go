package facts

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"postern/policy"
)

const testLimit = 1 << 20

func post(path string) *policy.Input {
	segments := strings.Split(path, "/")[1:]
	return &policy.Input{Method: http.MethodPost, Segments: segments, ContentLength: -1, Git: Git(http.MethodPost, segments, nil)}
}

func headers(pairs ...string) http.Header {
	header := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		header.Add(pairs[i], pairs[i+1])
	}
	return header
}

var asJSON = headers("Content-Type", "application/json")

// read also checks what holds for every body: it is replayed unchanged, and no
// error quotes it.
func read(t *testing.T, in *policy.Input, header http.Header, body string, need policy.BodyFacts) ([]*policy.Input, error) {
	t.Helper()
	held := NewBody(strings.NewReader(body), in.ContentLength, testLimit, nil)
	readings, err := held.Facts(t.Context(), []*policy.Input{in}, header, need)
	if again, _ := io.ReadAll(held.Replay()); string(again) != body {
		t.Fatalf("replayed %d bytes that differ from the %d sent", len(again), len(body))
	}
	if err != nil && strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the error quotes the body: %v", err)
	}
	if (err == nil) == (len(readings) == 0) {
		t.Fatalf("%d readings with error %v", len(readings), err)
	}
	return readings, err
}

func wantError(t *testing.T, input string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%.80q: error %v, want one about %q", input, err, cause)
	}
}

func compress(encoding, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "br":
		w = brotli.NewWriterLevel(&out, 1)
	default:
		w, _ = zstd.NewWriter(&out)
	}
	_, _ = io.WriteString(w, text)
	w.Close()
	return out.String()
}

func TestUnclearJSONIsRefused(t *testing.T) {
	for body, cause := range map[string]string{
		`{"hunter2":1,"hunter2":2}`:         "duplicate key",
		`{"a":[{"model":1,"MODEL":2}]}`:     "duplicate key",
		`{"a":1,"\u0061":2}`:                "duplicate key",
		`{"tas\u212a":1,"ta\u017fk":2}`:     "duplicate key",
		`{"a":1,"a\u0000b":2}`:              "duplicate key",
		"{\"a\":\"hunter2\xff\"}":           "UTF-8",
		`{"a":"\ud800"}`:                    "syntax error",
		`{"a":1}{"hunter2":2}`:              "trailing data",
		`{"a":hunter2}`:                     "syntax error",
		`{"a":1 /* hunter2 */}`:             "syntax error",
		"\ufeff{}":                          "syntax error",
		`{"a":"hunter2`:                     "ends too early",
		" ":                                 "ends too early",
		`[1e999999999]`:                     "number",
		strings.Repeat("[", maxJSONDepth+1): "nests deeper",
	} {
		_, err := read(t, post("/v1"), asJSON, body, policy.BodyJSON)
		wantError(t, body, err, cause)
	}
	deep := strings.Repeat(`{"a":`, maxJSONDepth) + "1" + strings.Repeat("}", maxJSONDepth)
	for _, body := range []string{`[{"a":1},{"a":2,"b":{"a":"a"}}]` + "\r\n", `"x"`, `1.5e300`, deep} {
		if got, err := read(t, post("/v1"), asJSON, body, policy.BodyJSON); err != nil || string(got[0].JSON) != body {
			t.Errorf("%.40q: %v", body, err)
		}
	}
}

func TestCompressionHidesNothing(t *testing.T) {
	const body = `{"model":"large"}`
	for _, encoding := range []string{"gzip", "deflate", "br", "zstd"} {
		header := headers("Content-Encoding", strings.ToUpper(encoding), "Content-Type", "image/png")
		if got, err := read(t, post("/v1"), header, compress(encoding, body), policy.BodyJSON); err != nil || string(got[0].JSON) != body {
			t.Errorf("%s: %v", encoding, err)
		}
		bomb := compress(encoding, body+strings.Repeat(" ", testLimit))
		if _, err := read(t, post("/v1"), header, bomb, policy.BodyJSON); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: a body that expands past the limit gave %v", encoding, err)
		}
		_, err := read(t, post("/v1"), header, body, policy.BodyJSON)
		wantError(t, encoding, err, "without it")
	}
	for _, encoding := range []string{"compress", "gzip, gzip"} {
		_, err := read(t, post("/v1"), headers("Content-Encoding", encoding), compress("gzip", body), policy.BodyJSON)
		wantError(t, encoding, err, "Content-Encoding cannot be read")
	}
}

func TestFalseContentTypeHidesNothing(t *testing.T) {
	const plain, alsoForm = `{"a":"b"}`, `{"a":"&query=mutation{x}&"}`
	for _, test := range []struct{ contentType, body, cause string }{
		{"text/plain", plain, ""},
		{"application/x-www-form-urlencoded", plain, ""},
		{"application/json; charset=UTF-8", alsoForm, ""},
		{"application/x-www-form-urlencoded", alsoForm, "form"},
		{"", alsoForm, "form"},
		{"multipart/form-data; boundary=a", plain, "multipart"},
		{`application/json; charset="utf-7"`, plain, "charset"},
	} {
		got, err := read(t, post("/v1"), headers("Content-Type", test.contentType), test.body, policy.BodyJSON)
		if test.cause != "" {
			wantError(t, test.contentType, err, test.cause)
		} else if err != nil || string(got[0].JSON) != test.body {
			t.Errorf("%q: %v", test.contentType, err)
		}
	}
}

func TestBodyOverTheLimitIsRefused(t *testing.T) {
	fits := `"` + strings.Repeat("a", testLimit-2) + `"`
	if _, err := read(t, post("/v1"), asJSON, fits, policy.BodyJSON); err != nil {
		t.Error(err)
	}
	for _, length := range []int64{-1, testLimit + 1} {
		in := post("/v1")
		in.ContentLength = length
		if _, err := read(t, in, asJSON, fits+" ", policy.BodyJSON); !errors.Is(err, ErrTooLarge) {
			t.Errorf("length %d: %v", length, err)
		}
	}
}

func TestEmptyOrUnneededBodyGivesNoFacts(t *testing.T) {
	for body, need := range map[string]policy.BodyFacts{"": fromJSON, "not JSON": policy.BodyGitRefs} {
		if got, err := read(t, post("/graphql"), asJSON, body, need); err != nil || got[0].JSON != nil || got[0].GraphQL != nil {
			t.Errorf("%q: %v", body, err)
		}
	}
}

func TestEveryMemberOfABatchIsJudged(t *testing.T) {
	const call = `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"rm"}}`
	in := post("/api")
	got, err := read(t, in, asJSON, `[{"query":"mutation{a}"}, 1,`+call+`,{"x":1}]`, fromJSON)
	if err != nil || len(got) != 3 {
		t.Fatalf("%d readings, %v", len(got), err)
	}
	if got[0].GraphQL.Fields[0].Name != "a" || got[1].MCP.Tool != "rm" || got[2].GraphQL != nil || got[2].MCP != nil || got[1].JSON == nil {
		t.Errorf("readings: %+v %+v %+v", got[0], got[1], got[2])
	}
	if in.JSON != nil || in.GraphQL != nil {
		t.Error("the caller's input changed")
	}
	if _, err := read(t, in, asJSON, "["+strings.Repeat(call+",", maxBatch)+call+"]", policy.BodyMCP); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a batch past the limit gave %v", err)
	}
	if got, err := read(t, in, asJSON, "["+strings.Repeat(`{"id":1},`, 5*maxBatch)+"1]", fromJSON); len(got) != 1 {
		t.Errorf("a long plain list gave %d readings, %v", len(got), err)
	}
}

func TestMCPMessages(t *testing.T) {
	for body, want := range map[string]string{
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"ls","arguments":{"p":"/"}}}`: `{"method":"tools/call","tool":"ls","arguments":{"p":"/"}}`,
		`{"METHOD":"tools\/call","Params":{"Name":"ls"}}`:                                      `{"method":"tools/call","tool":"ls","arguments":{}}`,
		`{"jsonrpc":"2.0","method":"resources/read","params":{"uri":"a:b"}}`:                   `{"method":"resources/read","tool":"","arguments":{"uri":"a:b"}}`,
		`{"jsonrpc":"2.0","id":1,"result":{}}`:                                                 `{"method":"","tool":"","arguments":{}}`,
		`{"method":"card","amount":5}`:                                                         `null`,
	} {
		got, err := read(t, post("/mcp"), asJSON, body, policy.BodyMCP)
		if err != nil {
			t.Fatalf("%s: %v", body, err)
		}
		if fact, _ := json.Marshal(got[0].MCP); string(fact) != want {
			t.Errorf("%s gave %s", body, fact)
		}
	}
	for body, cause := range map[string]string{
		`{"method":["tools/call"],"params":{}}`:                            "not a string",
		`{"method":"tools/call","params":["hunter2"]}`:                     "params.name",
		`{"method":"tools/call","params":{"name":"a","arguments":"{}"}}`:   "not an object",
		`{"method":"ping"}` + "\n" + `{"method":"tools/call","params":{}}`: "trailing data",
	} {
		_, err := read(t, post("/mcp"), asJSON, body, policy.BodyMCP)
		wantError(t, body, err, cause)
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(`[{"query":"query($a:Int=1){...F} fragment F on Q{b:c(d:[$a,{e:\"f\"}])}","variables":{"a":2}}]`)
	f.Add(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a","arguments":{"b":1}}}`)
	f.Add(`mutation { a(b: """c""", d: -1.5e3) }`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, need := range []policy.BodyFacts{policy.BodyGraphQL, fromJSON} {
			readings, _ := read(t, post("/api"), asJSON, body, need)
			if _, err := json.Marshal(readings); err != nil {
				t.Fatalf("the facts are no JSON: %v", err)
			}
		}
	})
}
