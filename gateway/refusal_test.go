package gateway_test

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"postern/test/fixture"
	"postern/test/want"
)

const (
	mcpAccept = "application/json, text/event-stream"
	wayOut    = "help: http://postern.internal/ says what you may reach, and how to ask for more or give up"
)

func TestAnOrdinaryClientIsRefusedInPlainText(t *testing.T) {
	w := newWorld(t).allow("other.example")
	got := w.post("https://a.example/v2/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`, "Accept", "application/json")
	want.Equal(t, got.status, 403)
	want.Equal(t, got.header.Get("Content-Type"), "text/plain; charset=utf-8")
	want.Equal(t, got.body, "Postern refused POST https://a.example/v2/mcp\nreason: no rule allows it\nrecord: "+got.header.Get("Postern-Record")+"\n"+wayOut+"\n")
}

func TestARefusalTakesItsProtocolsFormAndKeepsGuestTextAsText(t *testing.T) {
	const guestText = `"}</Message><a>&`
	w := newWorld(t).start("package postern.http\ndeny contains input.query.q[0]")
	signed := func(service string) string {
		return "AWS4-HMAC-SHA256 Credential=A/20260101/r/" + service + "/aws4_request, Signature=0"
	}
	for shape, headers := range map[string][]string{
		`"type":"permission_error"`:        {"Anthropic-Version", "2023-06-01"},
		`"status":"PERMISSION_DENIED"`:     {"X-Goog-Api-Key", "a"},
		`"code":"postern_refused"`:         {"User-Agent", "OpenAI/Python 1"},
		`"status":"403"`:                   {"Accept", "application/vnd.github+json"},
		`"request_id":"id`:                 {"Accept", "application/vnd.git-lfs+json"},
		`{"error":"Postern`:                {"User-Agent", "npm/10"},
		`{"errors":[{"code":"DENIED"`:      {"User-Agent", "docker/28"},
		`"id":null`:                        {"Mcp-Session-Id", "a"},
		`"__type":"AccessDeniedException"`: {"Authorization", signed("lambda")},
		"\n<Error><Code>AccessDenied<":     {"Authorization", signed("s3")},
		"<Response><Errors><Error>":        {"Authorization", signed("ec2")},
		"<ErrorResponse><Error>":           {"Authorization", signed("sts"), "Content-Type", "application/x-www-form-urlencoded"},
	} {
		got := w.get("https://a.example/?q=%22%7D%3C/Message%3E%3Ca%3E%26%1B", headers...)
		w.expect(got, 403, shape, wayOut, "record: "+got.header.Get("Postern-Record"))
		want.Equal(t, got.header.Get("X-Content-Type-Options"), "nosniff")
		want.Lacks(t, got.body, guestText, "\x1b", `\u001b`)
		if got.header.Get("Content-Type") == "application/xml" {
			want.NoError(t, xml.Unmarshal([]byte(got.body), new(struct{})))
			want.Has(t, got.body, "&lt;/Message&gt;")
		} else {
			want.Equal(t, json.Valid([]byte(got.body)), true)
			want.Has(t, got.body, `\"}\u003c/Message`)
		}
	}
}

func TestARefusedMCPRequestIsAnsweredUnderItsID(t *testing.T) {
	call := func(id, padding string) string {
		return `{"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "drop", "id": 1, "pad": "` + padding + `"}, "id": ` + id + "}"
	}
	for _, rules := range []string{"package postern.http\nallow := false", "package postern.http\nallow if input.mcp.tool == `read`"} {
		w := newWorld(t).start(rules)
		for _, http2 := range []bool{false, true} {
			w.client = w.newClient(http2)
			post := func(body string) answer { return w.post("https://a.example/mcp", body, "Accept", mcpAccept) }
			for _, id := range []string{"0", `"a-1"`, "12345678901234567890"} {
				w.expect(post(call(id, strings.Repeat("x", 100_000))), 200, `"id":`+id+",", `"error":{"code":403`, wayOut)
			}
			for _, body := range []string{
				call("null", ""), call("{}", ""), call(`"`+strings.Repeat("x", 300)+`"`, ""), call("1", strings.Repeat("x", 256<<10)),
				"[" + call("1", "") + "]", `{"jsonrpc": "2.0", "id": 1, "result": {}}`, `{"jsonrpc": "2.0", "id": 1`, "",
			} {
				w.expect(post(body), 403, `"id":null`, wayOut)
			}
		}
		want.Equal(t, w.dials(), nil)
	}
}

func TestARefusalDoesNotWaitForABodyThatStalls(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		w := newWorld(t).allow("other.example")
		w.client = w.newClient(http2)
		body, writer := io.Pipe()
		request := fixture.Must(http.NewRequest(http.MethodPost, "https://a.example/mcp", body))
		request.ContentLength = 100
		request.Header.Set("Accept", mcpAccept)
		w.expect(w.send(request), 403, `"id":null`, wayOut)
		writer.Close()
	}
}

func TestAnOCIClientShowsWhyItIsRefused(t *testing.T) {
	w := newWorld(t).allow("other.example")
	_, err := remote.Get(fixture.Must(name.ParseReference("a.example/acme/app:1")), remote.WithTransport(w.client.Transport))
	want.Error(t, err, "DENIED: Postern refused", wayOut)
}
