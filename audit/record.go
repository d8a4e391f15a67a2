package audit

import (
	"encoding/json"
	"time"
)

// Version is the format that this package writes.
const Version = 1

// MaxRecord is the most bytes that one record takes, line end included. Writers
// and readers share the limit.
const MaxRecord = 8 << 20

// A Kind says what a record is about.
type Kind string

// The kinds of record. A reader skips kinds and fields that it does not know.
const (
	KindStart     Kind = "start"
	KindDNS       Kind = "dns"
	KindHTTP      Kind = "http"
	KindTCP       Kind = "tcp"
	KindResult    Kind = "result"
	KindPacket    Kind = "packet"
	KindAlert     Kind = "alert"
	KindPolicy    Kind = "policy"
	KindPhase     Kind = "phase"
	KindCommand   Kind = "command"
	KindLimit     Kind = "limit"
	KindFile      Kind = "file"
	KindGrant     Kind = "grant"
	KindLifecycle Kind = "lifecycle"
	KindIngress   Kind = "ingress"
	KindEnd       Kind = "end"
	// KindProtected is about one protected Path of a server's sandbox.
	KindProtected Kind = "protected"
	// KindReport is a caller's Outcome and Labels for the sandbox Parent, in a stream of its own.
	KindReport Kind = "report"
)

// The signed kinds, which only the stream itself writes. Each vouches for all
// that comes before it.
const (
	KindCheckpoint Kind = "checkpoint"
	// KindRotate is the last record of a file that another file continues.
	KindRotate Kind = "rotate"
	// KindSeal is the last record of a stream.
	KindSeal Kind = "seal"
)

// IsDecision reports whether records of this kind hold a decision.
func (k Kind) IsDecision() bool { return k == KindHTTP || k == KindDNS || k == KindTCP }

// IsSigned reports whether records of this kind end in a signature.
func (k Kind) IsSigned() bool { return k == KindCheckpoint || k == KindRotate || k == KindSeal }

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
	// ByApprover refuses a request that was held, and then turned down or not answered.
	ByApprover Judge = "approver"
	// ByStandIn allows a request to another mirror, which Postern answers itself by pointing to a registry.
	ByStandIn Judge = "stand_in"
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
	// A server's sandbox can also be killed, or go on in another stream.
	Killed Outcome = "killed"
	Paused Outcome = "paused"
)

// A Change says what became of a workspace file.
type Change string

// The changes. Present means that the file was there at the start.
const (
	Present Change = "present"
	Added   Change = "added"
	Changed Change = "changed"
	Deleted Change = "deleted"
)

// A File is one entry of a file record.
type File struct {
	// Path is relative to the workspace, with forward slashes.
	Path   string `json:"path"`
	Change Change `json:"change"`
	// SHA256 and Size describe the content after the change. For a symbolic link
	// the content is its target. A deleted file has none.
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// An Action is a step in the life of a grant.
type Action string

// The actions.
const (
	GrantRequest Action = "request"
	GrantApprove Action = "approve"
	GrantDeny    Action = "deny"
	GrantExpire  Action = "expire"
	// GrantHold stands in the place of GrantRequest for one request that a rule asks about.
	GrantHold Action = "hold"
)

// A Body refers to a captured body. [Stream.StoreBody] makes one.
type Body struct {
	// SHA256 and Size describe the stored bytes.
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
	// Truncated means that the real body went on.
	Truncated bool `json:"truncated,omitempty"`
}

// A Shadow is what a second policy answered, which was not enforced.
type Shadow struct {
	// Policy is its digest. A start record has nothing else.
	Policy string `json:"policy"`
	// Verdict is empty if Error says why there is none.
	Verdict  Answer   `json:"verdict,omitempty"`
	Reasons  []string `json:"reasons,omitempty"`
	Asks     []string `json:"asks,omitempty"`
	Marks    []string `json:"marks,omitempty"`
	Withhold []string `json:"withhold,omitempty"`
	Alerts   []string `json:"alerts,omitempty"`
	Error    string   `json:"error,omitempty"`
}

// A Record is one line of a stream. The stream fills in V, Seq, Time, Sandbox
// and Prev. Each kind uses only its own group of the other fields.
type Record struct {
	V       int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Sandbox string    `json:"sandbox"`
	Kind    Kind      `json:"kind"`
	Prev    string    `json:"prev"`

	// ID names a decision. Its result and its alerts repeat it. It also names
	// a grant, in each of that grant's records.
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
	Postern string `json:"postern,omitempty"`
	Image   string `json:"image,omitempty"`
	// Template is NAME:BUILD, for a sandbox that started from one.
	Template string            `json:"template,omitempty"`
	VMM      string            `json:"vmm,omitempty"`
	Mode     string            `json:"mode,omitempty"`
	Caller   string            `json:"caller,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Metadata is an API caller's.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Parent and ParentSeq name the record at which the guest was stored, for a fork or a resume.
	Parent    string `json:"parent,omitempty"`
	ParentSeq uint64 `json:"parent_seq,omitempty"`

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
	// Masked means that a secret which the rules saw was taken out of those inputs.
	Masked bool `json:"masked,omitempty"`
	// Credentials names those that were attached.
	Credentials []string `json:"credentials,omitempty"`
	// Grant is the ID of the grant that allowed the request.
	Grant string `json:"grant,omitempty"`
	// Socket marks the decision on one message of a WebSocket. It is the ID of
	// the decision on that connection's upgrade.
	Socket string `json:"socket,omitempty"`
	// Marks are those that the request set on the sandbox.
	Marks []string `json:"marks,omitempty"`
	// Asks are the rules' reasons to hold the request. Approval is the ID of the
	// grant records of that, and Who answered.
	Asks     []string `json:"asks,omitempty"`
	Approval string   `json:"approval,omitempty"`
	// Shadow is set where a shadow policy answered otherwise than Policy, and in a start record.
	Shadow *Shadow `json:"shadow,omitempty"`

	// A result record. The sizes and digests are of the bodies. Digests are in
	// lower-case hex.
	Status         int     `json:"status,omitempty"`
	Address        string  `json:"address,omitempty"`
	BytesOut       int64   `json:"bytes_out,omitempty"`
	BytesIn        int64   `json:"bytes_in,omitempty"`
	DurationMS     float64 `json:"duration_ms,omitempty"`
	RequestSHA256  string  `json:"request_sha256,omitempty"`
	ResponseSHA256 string  `json:"response_sha256,omitempty"`
	// The content digests are of the decoded body, where it was compressed.
	RequestContentSHA256  string `json:"request_content_sha256,omitempty"`
	ResponseContentSHA256 string `json:"response_content_sha256,omitempty"`
	// RequestBody and ResponseBody are set where bodies are captured.
	RequestBody  *Body `json:"request_body,omitempty"`
	ResponseBody *Body `json:"response_body,omitempty"`
	// Model traffic. Tools has one name for each call that the model made.
	Model     string   `json:"model,omitempty"`
	TokensIn  int64    `json:"tokens_in,omitempty"`
	TokensOut int64    `json:"tokens_out,omitempty"`
	Tools     []string `json:"tools,omitempty"`
	// These three add up to TokensIn. Older logs have only that total.
	TokensFresh      int64 `json:"tokens_fresh,omitempty"`
	TokensCacheRead  int64 `json:"tokens_cache_read,omitempty"`
	TokensCacheWrite int64 `json:"tokens_cache_write,omitempty"`
	// TokensEstimated means that the provider did not report all of the counts,
	// and the rest was estimated from sizes.
	TokensEstimated bool `json:"tokens_estimated,omitempty"`
	// Missing names the fields that were left out because memory was short:
	// "request_content_sha256", "response_content_sha256", "request_body" or
	// "response_body".
	Missing []string `json:"missing,omitempty"`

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

	// A file record. A thousand files to a record stay within MaxRecord.
	Files []File `json:"files,omitempty"`

	// A grant record also has ID, Host and Reasons. Who is the operator who
	// answered.
	Action  Action    `json:"action,omitempty"`
	Port    uint16    `json:"port,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Who     string    `json:"who,omitempty"`

	// A lifecycle record, such as "paused" or "resumed". Path is the guest's side of a copy.
	// A file record has an Event unless it is about the workspace at the start or the end.
	// These two kinds and a command record have Who if an operator reached into a run.
	Event string `json:"event,omitempty"`
	Path  string `json:"path,omitempty"`

	// An end record.
	Outcome Outcome `json:"outcome,omitempty"`
	Exit    *int    `json:"exit,omitempty"`

	// A signed record. Lost counts the records that could not be written since
	// the signed record before it.
	Lost int64  `json:"lost,omitempty"`
	Sig  string `json:"sig,omitempty"`
}
