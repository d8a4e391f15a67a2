package export_test

import (
	"encoding/csv"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/auditlog/export"
	"postern/test/fixture"
	"postern/test/socketlog"
	"postern/test/want"
)

func socketRecords(t *testing.T) (records []audit.Record) {
	for r, err := range audit.Read(socketlog.Write(t)) {
		want.NoError(t, err)
		if r.ID != "" {
			records = append(records, r)
		}
	}
	return records
}

func table(t *testing.T, records ...audit.Record) [][]string {
	var out strings.Builder
	rows := export.NewCSV(&out)
	for _, r := range records {
		want.NoError(t, rows.Write(&r))
	}
	want.NoError(t, rows.Flush())
	return fixture.Must(csv.NewReader(strings.NewReader(out.String())).ReadAll())
}

func TestNewColumnsFollowTheReleasedOnes(t *testing.T) {
	const released = "time,sandbox,seq,kind,id,decision,by,host,port,method,path,status,bytes_out,bytes_in,credentials,policy,description"
	rows := table(t, socketRecords(t)...)
	want.Equal(t, strings.Join(rows[0][:17], ","), released)
	var added []string
	for _, row := range rows {
		added = append(added, strings.Join(row[17:26], ","))
	}
	want.Equal(t, added, []string{
		"socket,model,tokens_in,tokens_out,tokens_fresh,tokens_cache_read,tokens_cache_write,tokens_estimated,missing",
		",,,,,,,,",
		"upgrade,,,,,,,,",
		",,,,,,,,",
		"upgrade,,,,,,,,",
		",m,360,70,110,200,50,true,response_content_sha256",
	})
}

func TestNoCellIsAFormula(t *testing.T) {
	for name, cell := range map[string]string{"=1+1": "'=1+1", "a; @b": "a;' @b", "a;-1": "a;'-1", "＋1": "'＋1", "gpt-5": "gpt-5"} {
		want.Equal(t, table(t, audit.Record{Kind: audit.KindResult, Model: name})[1][18], cell)
	}
}

func TestEachRecordHasItsOCSFType(t *testing.T) {
	const httpGet, networkOpen, networkClose, networkRefuse, networkTraffic, dnsQuery, finding = 400203, 400101, 400102, 400105, 400106, 400301, 200401
	records := append(socketRecords(t),
		audit.Record{Kind: audit.KindTCP, Decision: audit.Allow},
		audit.Record{Kind: audit.KindResult, Address: "192.0.2.1:22"},
		audit.Record{Kind: audit.KindPacket, Destination: "192.0.2.1"},
		audit.Record{Kind: audit.KindDNS, Decision: audit.Allow},
		audit.Record{Kind: audit.KindAlert})
	var types, denied []int
	for i, r := range records {
		var event struct {
			Type   int `json:"type_uid"`
			Action int `json:"action_id"`
		}
		want.NoError(t, json.Unmarshal(fixture.Must(export.OCSF(&r, nil)), &event))
		types = append(types, event.Type)
		if event.Action == 2 {
			denied = append(denied, i)
		}
	}
	want.Equal(t, types, []int{httpGet, httpGet, networkTraffic, httpGet, networkTraffic, networkOpen, networkClose, networkRefuse, dnsQuery, finding})
	want.Equal(t, denied, []int{3, 7})
}

// A hold and its answer are no traffic. Only the decision that follows them is allowed or denied.
func TestAHeldRequestIsExportedAsWhatBecameOfIt(t *testing.T) {
	input := json.RawMessage(`{"host": "a.example", "port": 443, "method": "DELETE"}`)
	for _, c := range []struct {
		record        audit.Record
		row           string
		class, action int
	}{
		{audit.Record{Kind: audit.KindGrant, Action: audit.GrantHold}, ",,hold,,,,,", 0, 0},
		{audit.Record{Kind: audit.KindGrant, Action: audit.GrantDeny, Who: "=kim"}, ",,deny,,'=kim,,,", 0, 0},
		{audit.Record{Kind: audit.KindGrant, Action: audit.GrantExpire}, ",,expire,,,,,", 0, 0},
		{audit.Record{
			Kind: audit.KindHTTP, Input: input, Decision: audit.Deny, Verdict: audit.Allow, By: audit.ByApprover, Approval: "r1", Asks: []string{"a", "b"},
			Shadow: &audit.Shadow{Verdict: audit.Allow, Asks: []string{"c"}},
		}, "deny,approver,,r1,,a; b,,ask", 4002, 2},
		{audit.Record{
			Kind: audit.KindHTTP, Input: input, Decision: audit.Allow, By: audit.ByPolicy, Approval: "r1", Who: "kim", Marks: []string{"m"},
			Shadow: &audit.Shadow{Verdict: audit.Deny},
		}, "allow,policy,,r1,kim,,m,deny", 4002, 1},
	} {
		row := table(t, c.record)[1]
		want.Equal(t, strings.Join(slices.Concat(row[5:7], row[26:]), ","), c.row)
		var event struct {
			Class  int `json:"class_uid"`
			Action int `json:"action_id"`
		}
		want.NoError(t, json.Unmarshal(fixture.Must(export.OCSF(&c.record, nil)), &event))
		want.Equal(t, []int{event.Class, event.Action}, []int{c.class, c.action})
	}
}
