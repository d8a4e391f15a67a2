package audit

import (
	"encoding/json"
	"time"
)

// Version is the format that this package writes.
const Version = 1

// A Kind says what a record is about.
type Kind string

// The kinds of record. A reader skips kinds and fields that it does not know.
const (
	KindStart   Kind = "start"
	KindDNS     Kind = "dns"
	KindHTTP    Kind = "http"
	KindTCP     Kind = "tcp"
	KindResult  Kind = "result"
	KindPacket  Kind = "packet"
	KindAlert   Kind = "alert"
	KindPolicy  Kind = "policy"
	KindPhase   Kind = "phase"
	KindCommand Kind = "command"
	KindLimit   Kind = "limit"
	KindEnd     Kind = "end"
)

// An Answer is what policy said, or what was enforced.
type Answer string

// The answers.
const (
	Allow Answer = "allow"
	Deny  Answer = "deny"
)

// A Judge is who settled a decision.
type Judge string

// The judges.
const (
	ByPolicy    Judge = "policy"
	ByGuardrail Judge = "guardrail"
	ByGrant     Judge = "grant"
	ByGuard     Judge = "guard"
	ByLimit     Judge = "limit"
	ByError     Judge = "error"
	ByObserve   Judge = "observe"
)

// An Outcome says how a sandbox ended.
type Outcome string

// The outcomes.
const (
	Exited  Outcome = "exited"
	Failed  Outcome = "failed"
	Timeout Outcome = "timeout"
	GaveUp  Outcome = "gave_up"
	Alerted Outcome = "alert"
)

// A Record is one line of a stream. The stream fills in V, Seq, Time, Sandbox
// and Prev. Each kind uses only its own group of the other fields.
type Record struct {
	V       int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Sandbox string    `json:"sandbox"`
	Kind    Kind      `json:"kind"`
	Prev    string    `json:"prev"`

	// ID names a decision. Its result and its alerts repeat it.
	ID string `json:"id,omitempty"`
	// Policy and Guardrails are the digests in force, in start, policy and
	// decision records.
	Policy     string   `json:"policy,omitempty"`
	Guardrails []string `json:"guardrails,omitempty"`
	// Reasons explain a decision, an alert, a policy change or an end.
	Reasons []string `json:"reasons,omitempty"`
	// Error says what failed, in result, policy and end records.
	Error string `json:"error,omitempty"`

	// A start record.
	Postern string            `json:"postern,omitempty"`
	Image   string            `json:"image,omitempty"`
	VMM     string            `json:"vmm,omitempty"`
	Mode    string            `json:"mode,omitempty"`
	Caller  string            `json:"caller,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`

	// Decision is what was enforced.
	Decision Answer `json:"decision,omitempty"`
	// Verdict is what Policy answered, if it did: allow only if it allowed
	// Input and all Readings. The guardrails have no part in it.
	Verdict Answer `json:"verdict,omitempty"`
	By      Judge  `json:"by,omitempty"`
	// Quiet marks a refusal that policy calls expected noise.
	Quiet bool `json:"quiet,omitempty"`
	// Input is the masked policy input.
	Input json.RawMessage `json:"input,omitempty"`
	// Readings are further whole inputs for the same request: other ways in
	// which a server could read it, and the other members of a batch.
	Readings []json.RawMessage `json:"readings,omitempty"`
	// Credentials names those that were attached.
	Credentials []string `json:"credentials,omitempty"`

	// A result record. The sizes and digests are of the bodies.
	Status         int     `json:"status,omitempty"`
	Address        string  `json:"address,omitempty"`
	BytesOut       int64   `json:"bytes_out,omitempty"`
	BytesIn        int64   `json:"bytes_in,omitempty"`
	DurationMS     float64 `json:"duration_ms,omitempty"`
	RequestSHA256  string  `json:"request_sha256,omitempty"`
	ResponseSHA256 string  `json:"response_sha256,omitempty"`

	// A packet record stands for Count dropped packets. A limit record stands
	// for Count refusals by Limit that have no record of their own.
	Protocol    string `json:"protocol,omitempty"`
	Destination string `json:"destination,omitempty"`
	Limit       string `json:"limit,omitempty"`
	Count       int64  `json:"count,omitempty"`

	// An alert record. Alert names the detector, such as "policy".
	Alert string `json:"alert,omitempty"`
	Host  string `json:"host,omitempty"`

	// Phase and command records. Env holds names only.
	Phase   string   `json:"phase,omitempty"`
	Command []string `json:"command,omitempty"`
	Env     []string `json:"env,omitempty"`

	// An end record.
	Outcome Outcome `json:"outcome,omitempty"`
	Exit    *int    `json:"exit,omitempty"`
}
