package policy

import (
	"encoding/json"
	"time"
)

// A Kind of traffic has its own Rego package, postern.KIND.
type Kind string

// The kinds of traffic.
const (
	HTTP Kind = "http"
	TCP  Kind = "tcp"
	DNS  Kind = "dns"
)

// Input is what a policy sees. Secrets are masked before it is built. Each kind
// of traffic gets only the fields that its schema lists.
type Input struct {
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"`
	// Type is a DNS query's type, such as "A".
	Type string `json:"type,omitempty"`

	Origin  string              `json:"origin,omitempty"`
	Scheme  string              `json:"scheme,omitempty"`
	Method  string              `json:"method,omitempty"`
	Query   map[string][]string `json:"query,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// ContentLength is -1 if the length is not known in advance.
	ContentLength int64 `json:"content_length,omitempty"`
	// HeaderLength is the bytes of the method, the URL's path and query, and the headers.
	HeaderLength int64 `json:"header_length,omitempty"`
	// Upgrade is the protocol asked for, in lower case, or "".
	Upgrade     string   `json:"upgrade,omitempty"`
	RawPath     string   `json:"raw_path,omitempty"`
	Segments    []string `json:"segments,omitempty"`
	Path        string   `json:"path,omitempty"`
	Credentials []string `json:"credentials,omitempty"`

	Git      *Git            `json:"git,omitempty"`
	Registry *Registry       `json:"registry,omitempty"`
	JSON     json.RawMessage `json:"json,omitempty"`
	// Form is a JSON object. Each name has a list of strings, and of objects with a file's "filename" and "size".
	Form    json.RawMessage `json:"form,omitempty"`
	GraphQL *GraphQL        `json:"graphql,omitempty"`
	MCP     *MCP            `json:"mcp,omitempty"`
	Model   *Model          `json:"model,omitempty"`
	// GitHub is set for GitHub's hosts, if the rules read it.
	GitHub *GitHub `json:"github,omitempty"`
	// Findings is nil unless the request was searched for secrets. It is sorted by kind, and then by place.
	Findings []Finding `json:"findings,omitzero"`

	Sandbox Sandbox   `json:"sandbox"`
	Usage   Usage     `json:"usage"`
	Time    time.Time `json:"time"`

	// body is set by [Condense], and then stands for the facts of the body.
	body *condensedBody
}

// A Finding says that a request holds a secret, but not which.
type Finding struct {
	// Kind is "private_key", a kind of token such as "github_token", the name of an
	// operator's pattern, or "unreadable" for an archive that cannot be searched.
	Kind string `json:"kind"`
	// Place is "url", "header", "body" or "message".
	Place string `json:"place"`
}

// Git describes a request of git's smart HTTP protocol.
type Git struct {
	// Repo is the path in lower case, without ".git" or outer slashes.
	Repo string `json:"repo"`
	// Operation is "fetch" or "push".
	Operation string `json:"operation"`
	// Refs is empty for fetches, discovery and probes.
	Refs []GitRef `json:"refs"`
}

// GitRef is one command of a push.
type GitRef struct {
	Name   string `json:"name"`
	Old    string `json:"old"`
	New    string `json:"new"`
	Delete bool   `json:"delete"`
}

// Registry describes a request to a package registry.
type Registry struct {
	// Ecosystem is "npm", "pypi", "go", "cargo", "maven", "apt" or "oci".
	Ecosystem string `json:"ecosystem"`
	// Operation is "metadata", "download", "publish" or "other".
	Operation string `json:"operation"`
	Name      string `json:"name"`
	Version   string `json:"version"`
	// Published is when that version was, in RFC 3339. It is empty unless the registry has said so.
	Published string `json:"published,omitempty"`
	// NamedBy is the registry's origin, if this is a file that it keeps on a host that no flag lists.
	NamedBy string `json:"named_by,omitempty"`
}

// GraphQL describes every operation in one GraphQL document.
type GraphQL struct {
	// Operations lists the types used: "query", "mutation", "subscription".
	Operations []string       `json:"operations"`
	Fields     []GraphQLField `json:"fields"`
	// AllFields is a JSON list of the root fields and all below them, each with its "path"
	// of names too, and its "alias" if it has one. A gateway sets it only for rules that read it.
	AllFields json.RawMessage `json:"all_fields,omitempty"`
}

// GraphQLField is a root field, with aliases, fragments and variables resolved.
type GraphQLField struct {
	Operation string `json:"operation"`
	Name      string `json:"name"`
	// Arguments is a JSON object.
	Arguments json.RawMessage `json:"arguments"`
}

// MCP describes one JSON-RPC message of the Model Context Protocol.
type MCP struct {
	Method string `json:"method"`
	// Tool is set for the method "tools/call".
	Tool string `json:"tool"`
	// Arguments is a JSON object.
	Arguments json.RawMessage `json:"arguments"`
}

// Sandbox says who is asking.
type Sandbox struct {
	ID string `json:"id"`
	// Phase is "setup" or "task".
	Phase string `json:"phase"`
	// Labels are the operator's.
	Labels map[string]string `json:"labels"`
	// Metadata is an API caller's, so untrusted.
	Metadata map[string]string `json:"metadata"`
	// Marks are what earlier requests have set, in order of their names.
	Marks []string `json:"marks,omitempty"`
}

// Counters say how much was used before this request.
type Counters struct {
	Requests int64 `json:"requests"`
	Denied   int64 `json:"denied"`
	BytesOut int64 `json:"bytes_out"`
	BytesIn  int64 `json:"bytes_in"`
	// Tokens counts model tokens, in and out.
	Tokens int64 `json:"tokens"`
	// BytesSent is BytesOut, which counts bodies, and the HeaderLength of each request.
	BytesSent int64 `json:"bytes_sent"`
}

// Usage holds the sandbox's counters, and those for the request's host.
type Usage struct {
	Counters
	Host Counters `json:"host"`
	// Rego sees these as usage.last_minute and usage.host.last_minute.
	LastMinute     Counters `json:"last_minute,omitzero"`
	HostLastMinute Counters `json:"host_last_minute,omitzero"`
}
