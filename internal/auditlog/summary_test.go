package auditlog_test

import (
	"fmt"
	"testing"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/test/fixture"
	"postern/test/socketlog"
	"postern/test/want"
)

func TestASummaryCountsASocketOnceAndAllItsBytes(t *testing.T) {
	s := fixture.Must(auditlog.SummarizeOne(socketlog.Write(t), "one"))
	want.Equal(t, fmt.Sprint(s.Requests, s.Messages, s.Refusals, s.Credentials), "1 1 1 map[KEY:1]")
	want.Equal(t, *s.Hosts["api.example"], auditlog.HostUse{Allowed: 1, Refused: 1, BytesOut: 108, BytesIn: 900})
	want.Equal(t, s.Clone().Tokens, auditlog.Tokens{
		TokensIn: 360, TokensOut: 70, TokensFresh: 110, TokensCacheRead: 200, TokensCacheWrite: 50, TokensEstimated: true,
	})
	want.Equal(t, s.Clone().Messages, 1)
}

func TestAMirrorThatPosternStoodInForWasNotReached(t *testing.T) {
	f := newFolder(t)
	stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: "one", KeyFile: f.key}))
	decision := audit.Record{Kind: audit.KindHTTP, Decision: audit.Allow, By: audit.ByStandIn, Input: []byte(`{"host":"other.example"}`)}
	want.NoError(t, stream.Write(&decision))
	want.NoError(t, stream.Write(&audit.Record{Kind: audit.KindResult, ID: decision.ID, Status: 307}))
	want.NoError(t, stream.Close())
	want.Equal(t, len(fixture.Must(auditlog.SummarizeOne(f.dir, "one")).Hosts), 0)
	sent := fixture.Must(auditlog.SentTo(t.Context(), auditlog.Query{Dir: f.dir}, fixture.Must(hostname.ParsePattern("other.example"))))
	want.Equal(t, sent.Requests, 0)
}

func TestWhatWasSentIncludesMessages(t *testing.T) {
	q := auditlog.Query{Dir: socketlog.Write(t)}
	sent := fixture.Must(auditlog.SentTo(t.Context(), q, fixture.Must(hostname.ParsePattern("api.example"))))
	want.Equal(t, fmt.Sprintln(sent.Answer, sent.Requests, sent.Messages, sent.Refused, sent.BytesOut, sent.Doubts), "yes 1 1 1 108 []\n")
	sent = fixture.Must(auditlog.SentTo(t.Context(), q, fixture.Must(hostname.ParsePattern("other.example"))))
	want.Equal(t, sent.Answer, "no")
}

func TestProvenanceFindsAMessageAndSaysWhatItCannotCompare(t *testing.T) {
	found, uncompared, err := auditlog.Provenance(t.Context(), auditlog.Query{Dir: socketlog.Write(t)}, socketlog.MessageSHA256)
	want.NoError(t, err)
	want.Equal(t, len(found), 1)
	want.Equal(t, found[0].How+" "+found[0].Request, "went_out WebSocket message to https://api.example/v1/responses")
	want.Equal(t, uncompared, 1)
}

func TestMessagesAndTokensAreDescribed(t *testing.T) {
	var lines []string
	q := auditlog.Query{Dir: socketlog.Write(t), Filter: auditlog.Filter{Decision: audit.Allow}}
	want.NoError(t, q.Each(t.Context(), func(r *audit.Record, _ []byte) error {
		word, text := auditlog.Describe(r)
		lines = append(lines, word+" "+text)
		return nil
	}))
	want.Equal(t, lines, []string{
		"allow GET https://api.example/v1/responses with KEY [upgrade]",
		"allow WebSocket message to https://api.example/v1/responses [allowed]",
		"result 100 B out, 0 B in, 0 ms [allowed]",
		"result 101, 8 B out, 900 B in, 0 ms, m, 360 tokens in and 70 out (input: 110 fresh, 200 cache read, 50 cache write; includes estimates)" +
			", no memory for response_content_sha256 [upgrade]",
	})
}

func TestAResultWithOnlyTotalsIsDescribedWithoutASplit(t *testing.T) {
	_, text := auditlog.Describe(&audit.Record{Kind: audit.KindResult, Status: 200, Model: "m", TokensIn: 7, TokensOut: 3})
	want.Equal(t, text, "200, 0 B out, 0 B in, 0 ms, m, 7 tokens in and 3 out")
}

func TestTheVerdictsOnMessagesAreDerivedAgain(t *testing.T) {
	v := fixture.Must(auditlog.Verify(t.Context(), socketlog.Write(t), audit.VerifyOptions{}))
	want.Equal(t, v.Alterations, nil)
	want.Equal(t, v.Verdicts, 3)
}
