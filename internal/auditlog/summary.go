package auditlog

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"postern/audit"
	"postern/gateway"
)

// Unfinished is the outcome of a sandbox that has no end record.
const Unfinished audit.Outcome = "unfinished"

// Totals is what one or more sandboxes did.
type Totals struct {
	// Requests counts the allowed requests and tunnels.
	Requests int64 `json:"requests"`
	// Messages counts the WebSocket messages that were judged and allowed.
	Messages int64 `json:"messages"`
	Refusals int64 `json:"refusals"`
	// OutOfScope counts the refusals that are not quiet, and those that observe mode lifted.
	// A request that an approver turned down was within the rules, so it is not among them.
	OutOfScope     int64               `json:"out_of_scope"`
	DroppedPackets int64               `json:"dropped_packets"`
	Hosts          map[string]*HostUse `json:"hosts"`
	// These count uses by name.
	Credentials map[string]int64 `json:"credentials"`
	Commands    map[string]int64 `json:"commands"`
	ToolCalls   map[string]int64 `json:"tool_calls"`
	Alerts      map[string]int64 `json:"alerts"`
	Files       map[string]int64 `json:"files"`
	// Held counts the requests that waited for an approver, and Unapproved those that got no approval.
	Held       int64 `json:"held"`
	Unapproved int64 `json:"unapproved"`
	// Marks counts the requests that set each mark.
	Marks map[string]int64 `json:"marks"`
	Tokens
}

// HostUse is the traffic with one host.
type HostUse struct {
	Allowed  int64 `json:"allowed"`
	Refused  int64 `json:"refused"`
	BytesOut int64 `json:"bytes_out"`
	BytesIn  int64 `json:"bytes_in"`
}

// A Summary is about one sandbox.
type Summary struct {
	Sandbox string            `json:"sandbox"`
	Labels  map[string]string `json:"labels"`
	VMM     string            `json:"vmm"`
	Mode    string            `json:"mode"`
	Started time.Time         `json:"started"`
	Last    time.Time         `json:"last"`
	Outcome audit.Outcome     `json:"outcome"`
	Exit    *int              `json:"exit"`
	Reason  string            `json:"reason"`
	// Metadata and Reported are an API caller's.
	Metadata map[string]string `json:"metadata,omitempty"`
	Reported Reported          `json:"reported,omitzero"`
	Totals
}

// A LabelSummary is about the sandboxes that share a label.
type LabelSummary struct {
	Label     string           `json:"label"`
	Sandboxes int              `json:"sandboxes"`
	Outcomes  map[string]int64 `json:"outcomes"`
	// Reported counts the outcomes that callers gave.
	Reported map[string]int64 `json:"reported,omitempty"`
	Totals
}

// A Summarizer adds up records. Its zero value is ready.
type Summarizer struct {
	byID    map[string]*Summary
	order   []*Summary
	pending Pending[*HostUse]
}

func newTotals() Totals {
	return Totals{
		Hosts: map[string]*HostUse{}, Credentials: map[string]int64{}, Commands: map[string]int64{},
		ToolCalls: map[string]int64{}, Alerts: map[string]int64{}, Files: map[string]int64{}, Marks: map[string]int64{},
	}
}

// maxHosts bounds a summary whatever names a guest tried.
const maxHosts = 1000

func (t *Totals) host(name string) *HostUse {
	if t.Hosts[name] == nil && len(t.Hosts) >= maxHosts {
		name = "(other hosts)"
	}
	if t.Hosts[name] == nil {
		t.Hosts[name] = &HostUse{}
	}
	return t.Hosts[name]
}

// Add counts one record.
func (z *Summarizer) Add(r *audit.Record) {
	if z.byID == nil {
		z.byID = map[string]*Summary{}
		z.pending = Pending[*HostUse]{}
	}
	if r.Kind == audit.KindReport {
		if about := z.byID[r.Parent]; about != nil {
			about.Reported.add(r)
		}
		return
	}
	if isReportStream(r.Sandbox) {
		return
	}
	s := z.byID[r.Sandbox]
	if s == nil {
		s = &Summary{Sandbox: r.Sandbox, Labels: map[string]string{}, Started: r.Time, Outcome: Unfinished, Totals: newTotals()}
		z.byID[r.Sandbox] = s
		z.order = append(z.order, s)
	}
	s.Last = r.Time
	switch r.Kind {
	case audit.KindDNS, audit.KindHTTP, audit.KindTCP:
		z.addDecision(s, r)
	case audit.KindResult:
		if use, ok := z.pending.Take(r); ok {
			use.BytesOut += r.BytesOut
			use.BytesIn += r.BytesIn
		}
		s.AddTokens(TokensOf(r))
		countEach(s.ToolCalls, r.Tools...)
	case audit.KindStart:
		s.VMM = r.VMM
		s.Mode = r.Mode
		s.Outcome = Unfinished
		s.Exit = nil
		s.Reason = ""
		maps.Copy(s.Labels, r.Labels)
		s.Metadata = maps.Clone(r.Metadata)
	case audit.KindEnd:
		s.Outcome = r.Outcome
		s.Exit = r.Exit
		s.Reason = strings.Join(r.Reasons, "; ") + r.Error
	case audit.KindCommand:
		countEach(s.Commands, strings.Join(r.Command, " "))
	case audit.KindAlert:
		countEach(s.Alerts, r.Alert)
	case audit.KindPacket:
		s.DroppedPackets += r.Count
	case audit.KindLimit:
		s.Refusals += r.Count
	case audit.KindFile:
		if r.Event != "" {
			return // It is not about the workspace as the task began or left it.
		}
		for _, file := range r.Files {
			countEach(s.Files, string(file.Change))
		}
	}
}

func (z *Summarizer) addDecision(s *Summary, r *audit.Record) {
	isRefusedByRules := r.Decision == audit.Deny && r.By != audit.ByApprover || r.By == audit.ByObserve && r.Verdict != audit.Allow
	if isRefusedByRules && !r.Quiet {
		s.OutOfScope++
	}
	if r.Approval != "" {
		s.Held++
	}
	if r.By == audit.ByApprover || r.Approval != "" && r.Who == "" {
		s.Unapproved++
	}
	countEach(s.Marks, r.Marks...)
	if r.Decision == audit.Deny {
		s.Refusals++
		s.host(r.Target().Host).Refused++
		return
	}
	if r.Kind == audit.KindDNS {
		return
	}
	host := r.Target().Host
	if host == gateway.HelpHost || r.By == audit.ByStandIn {
		return
	}
	use := s.host(host)
	z.pending.Put(r, use)
	if r.Socket != "" {
		s.Messages++
	} else {
		s.Requests++
		use.Allowed++
		countEach(s.Credentials, r.Credentials...)
	}
	var call struct{ MCP struct{ Tool string } }
	if bytes.Contains(r.Input, []byte(`"mcp":`)) && json.Unmarshal(r.Input, &call) == nil && call.MCP.Tool != "" {
		countEach(s.ToolCalls, call.MCP.Tool)
	}
}

func countEach(counts map[string]int64, names ...string) {
	for _, name := range names {
		if counts[name] == 0 && len(counts) >= maxHosts {
			name = "(others)"
		}
		counts[name]++
	}
}

// Sandboxes returns a summary for each sandbox, the oldest first.
func (z *Summarizer) Sandboxes() []*Summary { return append([]*Summary{}, z.order...) }

// Sandbox returns nil if no record of it was added.
func (z *Summarizer) Sandbox(id string) *Summary { return z.byID[id] }

// Clone returns a copy that later records do not change, or nil for nil.
func (s *Summary) Clone() *Summary {
	if s == nil {
		return nil
	}
	clone := *s
	clone.Labels = maps.Clone(s.Labels)
	clone.Reported.Labels = maps.Clone(s.Reported.Labels)
	clone.Totals = newTotals()
	clone.add(s.Totals)
	return &clone
}

func (t *Totals) add(more Totals) {
	t.Requests += more.Requests
	t.Messages += more.Messages
	t.Refusals += more.Refusals
	t.OutOfScope += more.OutOfScope
	t.DroppedPackets += more.DroppedPackets
	t.Held += more.Held
	t.Unapproved += more.Unapproved
	t.AddTokens(more.Tokens)
	for name, use := range more.Hosts {
		sum := t.host(name)
		sum.Allowed += use.Allowed
		sum.Refused += use.Refused
		sum.BytesOut += use.BytesOut
		sum.BytesIn += use.BytesIn
	}
	addCounts(t.Credentials, more.Credentials)
	addCounts(t.Commands, more.Commands)
	addCounts(t.ToolCalls, more.ToolCalls)
	addCounts(t.Alerts, more.Alerts)
	addCounts(t.Files, more.Files)
	addCounts(t.Marks, more.Marks)
}

func addCounts(sums, more map[string]int64) {
	for name, count := range more {
		sums[name] += count
	}
}

// Summarize reads all that q picks.
func Summarize(ctx context.Context, q Query) (*Summarizer, error) {
	z := &Summarizer{}
	return z, q.Each(ctx, func(r *audit.Record, _ []byte) error {
		z.Add(r)
		return nil
	})
}

// SummarizeOne reads one sandbox's stream.
func SummarizeOne(dir, sandbox string) (*Summary, error) {
	z, err := Summarize(context.Background(), Query{Dir: dir, Filter: Filter{Sandboxes: []string{sandbox}}})
	if err == nil && z.byID[sandbox] == nil {
		err = fmt.Errorf("%s has no record of sandbox %s", dir, sandbox)
	}
	return z.byID[sandbox], err
}
