package otlp

import (
	"encoding/json"
	"strconv"

	"postern/audit"
)

type value struct {
	String string `json:"stringValue"`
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
	l := logRecord{Time: strconv.FormatInt(r.Time.UnixNano(), 10), Severity: info, Body: value{string(line)}}
	if r.Kind == audit.KindAlert {
		l.Severity = severe
	} else if r.Decision == audit.Deny {
		l.Severity = warn
	}
	for _, pair := range [][2]string{
		{"log.record.uid", r.Sandbox + "-" + strconv.FormatUint(r.Seq, 10)}, {"postern.sandbox", r.Sandbox},
		{"postern.kind", string(r.Kind)}, {"postern.decision", string(r.Decision)}, {"server.address", r.Target().Host},
	} {
		if pair[1] != "" {
			l.Attributes = append(l.Attributes, attribute{pair[0], value{pair[1]}})
		}
	}
	return l
}

func encode(records []logRecord) []byte {
	list, _ := json.Marshal(records) // They are plain structs.
	return []byte(`{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"postern"}}]},` +
		`"scopeLogs":[{"scope":{"name":"postern"},"logRecords":` + string(list) + `}]}]}`)
}
