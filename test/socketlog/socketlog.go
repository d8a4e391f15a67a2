// Package socketlog writes a small audit folder for the tests of its readers.
package socketlog

import (
	"path/filepath"
	"strings"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const rules = `package postern.http

allow if input.host == "api.example"

deny contains "not that model" if input.json.model == "large"
`

// MessageSHA256 is the digest of the message that was allowed.
var MessageSHA256 = strings.Repeat("ab", 32)

// Write returns a folder with the sealed stream "one". It has a WebSocket to a model
// API, whose ID is "upgrade", and two messages, whose IDs are "allowed" and "refused".
func Write(t testing.TB) string {
	dir := t.TempDir()
	p := fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{fixture.File(t, "p.rego", rules)}}))
	stream := fixture.Must(audit.Create(audit.Options{Dir: dir, Sandbox: "one", KeyFile: filepath.Join(t.TempDir(), "key")}))
	want.NoError(t, stream.StorePolicy(p.Digest(), p.Archive()))
	decision := func(id, socket, body string, answer audit.Answer) audit.Record {
		input := &policy.Input{
			Host: "api.example", Port: 443, Scheme: "https", Origin: "https://api.example", Method: "GET", Upgrade: "websocket",
			RawPath: "/v1/responses", Path: "/v1/responses", Segments: []string{"v1", "responses"},
			ContentLength: int64(len(body)), JSON: []byte(body),
		}
		return audit.Record{
			Kind: audit.KindHTTP, ID: id, Socket: socket, Policy: p.Digest(), Decision: answer, Verdict: answer, By: audit.ByPolicy,
			Input: policy.Recorded(policy.HTTP, input, p),
		}
	}
	upgrade := decision("upgrade", "", "", audit.Allow)
	upgrade.Credentials = []string{"KEY"}
	for _, r := range []audit.Record{
		upgrade,
		decision("allowed", "upgrade", `{"model":"m"}`, audit.Allow),
		{Kind: audit.KindResult, ID: "allowed", BytesOut: 100, RequestSHA256: MessageSHA256},
		decision("refused", "upgrade", `{"model":"large"}`, audit.Deny),
		{
			Kind: audit.KindResult, ID: "upgrade", Status: 101, Address: "192.0.2.1:443", BytesOut: 8, BytesIn: 900,
			Model: "m", TokensIn: 360, TokensOut: 70, TokensFresh: 110, TokensCacheRead: 200, TokensCacheWrite: 50, TokensEstimated: true,
			Missing: []string{"response_content_sha256"},
		},
	} {
		want.NoError(t, stream.Write(&r))
	}
	want.NoError(t, stream.Close())
	return dir
}
