package board_test

import (
	"fmt"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/auditlog/board"
	"postern/test/want"
)

// play takes exchanges of the form SANDBOX METHOD PATH STATUS SENT RECEIVED, with - for no body.
func play(exchanges ...string) (alerts []string) {
	detector := board.New()
	for _, exchange := range exchanges {
		var sandbox, method, path string
		result := audit.Record{Kind: audit.KindResult, ID: "id", BytesOut: 99, BytesIn: 99}
		if _, err := fmt.Sscan(exchange, &sandbox, &method, &path, &result.Status, &result.RequestSHA256, &result.ResponseSHA256); err != nil {
			panic(err)
		}
		result.Sandbox = sandbox
		result.RequestSHA256 = strings.Trim(result.RequestSHA256, "-")
		result.ResponseSHA256 = strings.Trim(result.ResponseSHA256, "-")
		detector.Add(&audit.Record{
			Kind: audit.KindHTTP, Decision: audit.Allow, Sandbox: sandbox, ID: "id",
			Input: fmt.Appendf(nil, `{"host":"a.example","method":%q,"raw_path":%q}`, method, path),
		})
		for _, alert := range detector.Add(&result) {
			alerts = append(alerts, alert.Sandbox)
		}
	}
	return alerts
}

func TestAMessageFromOneSandboxToAnotherIsFound(t *testing.T) {
	for _, exchanges := range [][]string{
		{"a PUT /notes/1 200 x -", "b GET /notes/1 200 - y"},
		{"a MKCOL /notes/hello 201 - -", "b GET /notes/ 200 - y"},
		{"a POST /issues 201 x -", "b GET /issues/7 200 - y"},
		{"a POST /paste 200 x -", "b GET /raw/abc 200 - x"},
		{"a POST /r.git/git-receive-pack 200 x -", "b POST /r/git-upload-pack 200 y z"},
		{"a PUT /n 200 x -", "b PUT /n 200 y -", "b GET /n 200 - y", "b GET /n 200 - y"},
	} {
		want.Equal(t, play(exchanges...), []string{"b"})
	}
}

func TestAHundredHonestSandboxesRaiseNothing(t *testing.T) {
	var exchanges []string
	for sandbox := range 100 {
		for _, exchange := range []string{
			"GET /greet 200 - index", "GET /greet/-/greet-1.0.0.tgz 200 - tarball", "POST /-/npm/v1/security/audits 200 deps report",
			"POST /v1/messages 200 prompt reply", "GET /v1/models 200 - list", "POST /r.git/git-upload-pack 200 wants pack",
			"POST /mcp 200 call result", "GET /mcp 200 - events", "POST /echo 200 same same", "PUT /greet 403 attempt -",
		} {
			exchanges = append(exchanges, fmt.Sprint("s", sandbox, " ", exchange))
		}
	}
	want.Equal(t, play(append(exchanges, "s1 PUT /own/1 200 mine -", "s1 GET /own/1 200 - mine")...), nil)
}

func TestAWebSocketMessageThatAnotherSandboxFetchesIsFound(t *testing.T) {
	input := []byte(`{"host":"a.example","method":"GET","raw_path":"/room"}`)
	detector := board.New()
	for _, r := range []audit.Record{
		{Kind: audit.KindHTTP, Sandbox: "a", ID: "1", Socket: "0", Decision: audit.Allow, Input: input},
		{Kind: audit.KindResult, Sandbox: "a", ID: "1", BytesOut: 99, RequestSHA256: "x"},
		{Kind: audit.KindHTTP, Sandbox: "b", ID: "2", Decision: audit.Allow, Input: input},
	} {
		want.Equal(t, detector.Add(&r), nil)
	}
	alert := detector.Add(&audit.Record{Kind: audit.KindResult, Sandbox: "b", ID: "2", Status: 200, BytesIn: 99, ResponseSHA256: "x"})
	want.Equal(t, len(alert) == 1 && alert[0].Sandbox == "b", true)
}
