// Package config holds what a user can say about a sandbox, by flag or in a file.
package config

import (
	"net/netip"
	"net/url"
	"time"

	"postern/dns/hostname"
	"postern/gateway"
	"postern/gateway/credential"
	"postern/gateway/registry"
	"postern/internal/preset"
)

// Options are the settings of one sandbox. The zero value asks for the defaults.
// Each field is explained by its flag in flags.go, or in docs/configuration.md.
type Options struct {
	Policy      Policy
	Credentials Credentials
	Network     Network
	Audit       Audit
	Alarm       Alarm
	Machine     Machine
	Task        Task
	Proxy       Proxy
	Serve       Serve
	Limits      gateway.Limits
	// Agent is nil without --agent.
	Agent *preset.Preset

	// File is the config file, if one is named.
	File string
	// Warnings are about what that file says, and probably does not mean.
	Warnings []string
}

// Policy says what is allowed.
type Policy struct {
	// Findings are the operator's kinds of secret, each with its regular expression.
	Findings []Pair

	Paths, Guardrails, Data []string
	Allow, AllowTCP         []hostname.Pattern
	Registries              []registry.Spec
	Locks                   []string
	Mode, Phase             string

	Watch                bool
	BundleURL, BundleKey string
	BundlePoll           time.Duration
	BundleOnlyNewer      bool

	Shadow []string
	// MinAge and AsOf hide the versions that a registry published later.
	MinAge time.Duration
	AsOf   time.Time

	AskTimeout            time.Duration
	Approver, ApproverKey string
}

// The values of Policy.Mode.
const (
	Enforce = "enforce"
	Observe = "observe"
)

// Credentials says what the gateway adds to requests.
type Credentials struct {
	Secrets []Secret
	Named   map[string]credential.Spec
	// Dir is the config file's folder, where relative sources start.
	Dir string
}

// A Secret is one --secret.
type Secret struct {
	Name string
	Spec credential.Spec
}

// Network says how the gateway reaches the outside.
type Network struct {
	Services       []gateway.Service
	InternalHosts  []hostname.Pattern
	InternalRanges []netip.Prefix
	AddressRange   netip.Prefix
	Resolver       netip.AddrPort
	CAs            []string
	Proxy          *url.URL
	ProxyResolves  bool
}

// Audit says where and how records are kept.
type Audit struct {
	Dir             string
	Sync            bool
	Labels          []Pair
	Redact          []string
	Report          string
	RecordArguments bool
	Capture         []hostname.Pattern
	OTLP            string
}

// Alarm says what raises an alert, and what follows one.
type Alarm struct {
	OnAlert           string
	Canaries, Protect []string
	// ProtectPaths are in the guests of a server.
	ProtectPaths        []string
	Webhook, WebhookKey string
}

// The values of Alarm.OnAlert.
const (
	Log   = "log"
	Cut   = "cut"
	Pause = "pause"
	Kill  = "kill"
)

// Machine says what the guest runs on.
type Machine struct {
	VMM, Accel, Image string
	CPUs              int
	Memory, Disk      int64
	DiskReserve       int64
	Cold              bool
	Pool              int
	// These are rates, each for a second.
	DiskRate, NetworkRate int64
	DiskOperations        int
}

// Task says how the command runs.
type Task struct {
	Timeout        time.Duration
	Env            []Pair
	User           string
	Terminal       bool
	Setup          string
	Workspace, Out string
	History        string
	Exclude        []string
	OutLimit       int64
	Publish        []Port
	SaveImage      string
}

// A Port is a guest's that is opened on the host. Host is 0 for a free one.
type Port struct{ Host, Guest uint16 }

// Proxy is for `postern proxy`, and Listen for `postern serve` too.
type Proxy struct {
	Listen, CAOut, EnvOut string
}

// A Pair is a label or a variable.
type Pair struct{ Name, Value string }
