package auditlog

import (
	"crypto/rand"
	"errors"
	"maps"
	"strings"

	"postern/audit"
)

// reportMark is in the name of a report's stream, after the id of its sandbox.
const reportMark = "_report-"

// Reported is what a caller said of its sandbox. Postern vouches only that it said so.
type Reported struct {
	Outcome audit.Outcome     `json:"outcome,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Count is the number of reports. A later one replaces what it names.
	Count int `json:"count"`
}

func (sum *Reported) add(r *audit.Record) {
	sum.Count++
	if r.Outcome != "" {
		sum.Outcome = r.Outcome
	}
	if sum.Labels == nil {
		sum.Labels = map[string]string{}
	}
	maps.Copy(sum.Labels, r.Labels)
}

// WriteReport gives a report its own stream, since that of its sandbox may be sealed.
func WriteReport(options audit.Options, report *audit.Record) error {
	options.Sandbox = report.Parent + reportMark + strings.ToLower(rand.Text()[:12])
	stream, err := audit.Create(options)
	if err != nil {
		return err
	}
	return errors.Join(stream.Write(report), stream.Close())
}

func isReportStream(name string) bool { return strings.Contains(name, reportMark) }
