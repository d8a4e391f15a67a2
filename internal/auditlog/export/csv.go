// Package export writes audit records for other programs.
package export

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/text"
)

var columns = []string{
	"time", "sandbox", "seq", "kind", "id", "decision", "by", "host", "port", "method", "path",
	"status", "bytes_out", "bytes_in", "credentials", "policy", "description",
	"socket", "model", "tokens_in", "tokens_out", "tokens_fresh", "tokens_cache_read", "tokens_cache_write", "tokens_estimated", "missing",
	"action", "approval", "who", "asks", "marks", "shadow_verdict",
}

// CSV writes one row for each record.
type CSV struct{ rows *csv.Writer }

// NewCSV writes the header.
func NewCSV(out io.Writer) CSV {
	rows := csv.NewWriter(out)
	_ = rows.Write(columns) // Flush reports a failure.
	return CSV{rows}
}

// Write adds a record.
func (c CSV) Write(r *audit.Record) error {
	target := r.Target()
	_, description := auditlog.Describe(r)
	row := []string{
		r.Time.Format(time.RFC3339Nano), r.Sandbox, strconv.FormatUint(r.Seq, 10), string(r.Kind), r.ID, string(r.Decision), string(r.By),
		target.Host, number(int64(target.Port)), target.Method, target.RawPath,
		number(int64(r.Status)), number(r.BytesOut), number(r.BytesIn), strings.Join(r.Credentials, " "), r.Policy, description,
		r.Socket, r.Model, number(r.TokensIn), number(r.TokensOut), number(r.TokensFresh), number(r.TokensCacheRead), number(r.TokensCacheWrite),
		flag(r.TokensEstimated), strings.Join(r.Missing, " "),
		string(r.Action), r.Approval, r.Who, strings.Join(r.Asks, "; "), strings.Join(r.Marks, "; "), shadowVerdict(r.Shadow),
	}
	for i, value := range row {
		row[i] = cell(value)
	}
	return c.rows.Write(row)
}

// Flush must follow the last Write.
func (c CSV) Flush() error {
	c.rows.Flush()
	return c.rows.Error()
}

func shadowVerdict(shadow *audit.Shadow) string {
	switch {
	case shadow == nil:
		return ""
	case shadow.Error != "":
		return "error"
	case shadow.Verdict == audit.Allow && len(shadow.Asks) > 0:
		return "ask"
	}
	return string(shadow.Verdict)
}

func number(n int64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10)
}

func flag(isSet bool) string {
	if isSet {
		return "true"
	}
	return ""
}

// cell keeps a spreadsheet from running a value, also one that splits rows at semicolons.
func cell(value string) string {
	parts := strings.Split(text.Line(value), ";")
	for i, part := range parts {
		if start := strings.TrimLeft(part, ` "`); strings.IndexAny(start, "=+-@＝＋－＠") == 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
