// Package result derives a task's signed result from its log, and verifies one.
package result

import (
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/trail"
)

const version = 1

// A Result is one task's. docs/audit-format.md describes its fields.
type Result struct {
	V        int               `json:"v"`
	Sandbox  string            `json:"sandbox"`
	Time     time.Time         `json:"time"`
	Caller   string            `json:"caller"`
	Template string            `json:"template"`
	VMM      string            `json:"vmm"`
	Mode     string            `json:"mode"`
	Labels   map[string]string `json:"labels"`
	Metadata map[string]string `json:"metadata"`

	Outcome    audit.Outcome     `json:"outcome"`
	Reason     string            `json:"reason"`
	GaveUp     bool              `json:"gave_up"`
	Reported   auditlog.Reported `json:"reported"`
	Requests   int64             `json:"requests"`
	Refusals   int64             `json:"refusals"`
	OutOfScope int64             `json:"out_of_scope"`
	Dropped    int64             `json:"dropped_packets"`
	Alerts     map[string]int64  `json:"alerts"`
	// OverLimit counts the refusals that no policy judged, so OutOfScope may lack some of them.
	OverLimit map[string]int64 `json:"over_limit,omitzero"`

	Protected map[string]*protectedPath `json:"protected"`
	Models    map[string]*modelUse      `json:"models"`
	// Cost is nil unless each model has a price.
	Cost *float64 `json:"cost"`

	Streams    []*streamHead `json:"streams"`
	LedgerHead string        `json:"ledger_head"`
	// Signer is set in a fleet, whose key vouches for the server's.
	Signer *trail.Signer `json:"signer,omitempty"`
}

type protectedPath struct {
	Files int64 `json:"files"`
	// Compared is the time of the last comparison, and nil if there is none or it failed.
	Compared *time.Time `json:"compared"`
	AtEnd    bool       `json:"at_end"`
	Error    string     `json:"error,omitempty"`
	// Changed has what any comparison found, so restoring a file later hides nothing.
	Changed   map[string]audit.Change `json:"changed"`
	Truncated bool                    `json:"truncated,omitempty"`
}

type modelUse struct {
	auditlog.Tokens
	Cost *float64 `json:"cost"`
}

// A streamHead is the last record of a stream that a result counts. Its hash stands for all before it.
type streamHead struct {
	Stream string `json:"stream"`
	Seq    uint64 `json:"seq"`
	SHA256 string `json:"sha256"`
	Sealed bool   `json:"sealed"`
	Lost   int64  `json:"lost"`
}
