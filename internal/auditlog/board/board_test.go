package board_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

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

// An exchange is one request and its result, at a second of the day.
func exchange(sandbox, method, path, sent, received string, second int64) []audit.Record {
	at, id := time.Unix(second, 0), fmt.Sprint(second)
	return []audit.Record{
		{Kind: audit.KindHTTP, Time: at, Sandbox: sandbox, ID: id, Decision: audit.Allow, Input: fmt.Appendf(nil, `{"host":"a.example","method":%q,"raw_path":%q}`, method, path)},
		{Kind: audit.KindResult, Time: at, Sandbox: sandbox, ID: id, Status: 200, BytesOut: 99, BytesIn: 99, RequestSHA256: sent, ResponseSHA256: received},
	}
}

func readersOf(detector *board.Detector, exchanges ...[]audit.Record) (readers []string) {
	for _, r := range slices.Concat(exchanges...) {
		for _, alert := range detector.Add(&r) {
			readers = append(readers, alert.Sandbox)
		}
	}
	slices.Sort(readers)
	return readers
}

func TestTheOrderInWhichServersRecordsArriveChangesNothing(t *testing.T) {
	type records = []audit.Record
	for name, c := range map[string]struct {
		one, other records
		readers    []string
	}{
		"a resource":         {exchange("a", "PUT", "/n", "x", "", 1), exchange("b", "GET", "/n", "", "x", 2), []string{"b"}},
		"the bytes":          {exchange("a", "POST", "/paste", "x", "", 1), exchange("b", "GET", "/raw/1", "", "x", 2), []string{"b"}},
		"a read that's over": {exchange("a", "PUT", "/n", "x", "", 2), exchange("b", "GET", "/n", "", "y", 1), nil},
		"bytes served first": {
			exchange("a", "POST", "/paste", "x", "", 2), slices.Concat(exchange("b", "GET", "/lib", "", "x", 1), exchange("b", "GET", "/lib", "", "x", 3)), nil,
		},
		"several readers": {
			exchange("a", "PUT", "/n", "x", "", 2),
			slices.Concat(exchange("b", "GET", "/n", "", "y", 1), exchange("c", "GET", "/n", "", "x", 3), exchange("d", "GET", "/n", "", "x", 4), exchange("c_2", "GET", "/n", "", "x", 5)),
			[]string{"c", "d"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			want.Equal(t, readersOf(board.NewUnordered(), c.one, c.other), c.readers)
			late := readersOf(board.NewUnordered(), c.other, c.one)
			want.Equal(t, strings.ReplaceAll(fmt.Sprint(late), "_2", ""), fmt.Sprint(c.readers))
		})
	}
}

func TestALateWriteIsComparedWithTheLast200000Reads(t *testing.T) {
	detector := board.NewUnordered()
	readersOf(detector, exchange("forgotten", "GET", "/n", "", "", 2), exchange("remembered", "GET", "/n", "", "", 2))
	filler := exchange("c", "GET", "/other", "", "", 3)
	for range 199_999 {
		detector.Add(&filler[0])
		detector.Add(&filler[1])
	}
	want.Equal(t, readersOf(detector, exchange("a", "PUT", "/n", "", "", 1)), []string{"remembered"})
}
