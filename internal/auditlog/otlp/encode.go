package otlp

import (
	"encoding/json"
	"strconv"

	"postern/audit"
)

type value struct {
	String string `json:"stringValue,omitempty"`
	Int    int64  `json:"intValue,omitempty,string"`
	Bool   bool   `json:"boolValue,omitempty"`
}

type attribute struct {
	Key   string `json:"key"`
	Value value  `json:"value"`
}

type logRecord struct {
	Time       string      `json:"timeUnixNano"`
	Severity   int         `json:"severityNumber"`
	Body       value       `json:"body"`
	Attributes []attribute `json:"attributes"`
}

// newLogRecord carries the stored line as the body, so that the collector's copy can be verified.
func newLogRecord(r *audit.Record, line []byte) logRecord {
	const info, warn, severe = 9, 13, 17
	l := logRecord{Time: strconv.FormatInt(r.Time.UnixNano(), 10), Severity: info, Body: value{String: string(line)}}
	if r.Kind == audit.KindAlert {
		l.Severity = severe
	} else if r.Decision == audit.Deny {
		l.Severity = warn
	}
	for _, a := range []attribute{
		{"log.record.uid", value{String: r.Sandbox + "-" + strconv.FormatUint(r.Seq, 10)}},
		{"postern.sandbox", value{String: r.Sandbox}},
		{"postern.kind", value{String: string(r.Kind)}},
		{"postern.decision", value{String: string(r.Decision)}},
		{"server.address", value{String: r.Target().Host}},
		{"postern.socket", value{String: r.Socket}},
		// These names are OpenTelemetry's. There too, the input includes what was cached.
		{"gen_ai.response.model", value{String: r.Model}},
		{"gen_ai.usage.input_tokens", value{Int: r.TokensIn}},
		{"gen_ai.usage.output_tokens", value{Int: r.TokensOut}},
		{"gen_ai.usage.cache_read.input_tokens", value{Int: r.TokensCacheRead}},
		{"gen_ai.usage.cache_creation.input_tokens", value{Int: r.TokensCacheWrite}},
		{"postern.tokens_estimated", value{Bool: r.TokensEstimated}},
	} {
		if a.Value != (value{}) {
			l.Attributes = append(l.Attributes, a)
		}
	}
	return l
}

func encode(records []logRecord) []byte {
	list, _ := json.Marshal(records) // They are plain structs.
	return []byte(`{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"postern"}}]},` +
		`"scopeLogs":[{"scope":{"name":"postern"},"logRecords":` + string(list) + `}]}]}`)
}
