package gateway

import (
	"encoding/json"
	"fmt"
	"strings"

	"postern/audit"
	"postern/dns/hostname"
	"postern/policy"
)

// maxText bounds a reason or an error, which may quote the guest.
const maxText = 1000

// record writes a decision and its alerts. If it cannot, the decision becomes a
// refusal.
func (g *Gateway) record(r *ruling) {
	if g.config.Log.Size() >= g.limits.LogBytes {
		r.refuse(audit.ByLimit, limitReason("log_size", g.limits.LogBytes))
		g.overLimit("log_size", g.limits.LogBytes)
		return
	}
	record := g.decisionRecord(r)
	if err := g.config.Log.Write(record); err != nil {
		g.notice("the audit log cannot be written: " + err.Error())
		r.refuse(audit.ByError, "the decision cannot be recorded")
		// If only its size was the trouble, a bare record still fits.
		first := r.readings[0]
		r.verdict, r.readings = "", []*policy.Input{{
			Host: first.Host, Port: first.Port, Origin: first.Origin, Scheme: first.Scheme, Sandbox: first.Sandbox, Time: first.Time,
		}}
		if record = g.decisionRecord(r); g.config.Log.Write(record) != nil {
			record.ID = ""
		}
	}
	r.id = record.ID
	if !r.allow {
		g.usage.add(r.readings[0].Host, policy.Counters{Denied: 1})
	}
	if (!r.allow || r.by == audit.ByObserve) && !r.quiet {
		g.notice(r.describe())
	}
	g.detect(r)
}

func (g *Gateway) decisionRecord(r *ruling) *audit.Record {
	reasons := make([]string, len(r.reasons))
	for i, reason := range r.reasons {
		reasons[i] = g.safeText(reason)
	}
	r.reasons = reasons
	record := &audit.Record{
		Kind: audit.Kind(r.kind), Policy: r.rules.policy.Digest(), Guardrails: r.rules.guardrailDigests,
		Decision: answer(r.allow), Verdict: r.verdict, By: r.by, Reasons: r.reasons, Quiet: r.quiet,
		Credentials: r.credentials, Grant: r.grant, Input: g.recordedInput(r, r.readings[0]),
	}
	for _, other := range r.readings[1:] {
		record.Readings = append(record.Readings, g.recordedInput(r, other))
	}
	return record
}

// recordedInput also covers a guest that has learned a real secret elsewhere.
func (g *Gateway) recordedInput(r *ruling, in *policy.Input) json.RawMessage {
	recorded := policy.Recorded(r.kind, in, r.rules.all...)
	text := string(recorded)
	if clean := g.config.Credentials.Redact(text); clean != text && json.Valid([]byte(clean)) {
		return json.RawMessage(clean)
	}
	return recorded
}

// write is for records that no traffic waits for.
func (g *Gateway) write(record *audit.Record) {
	if err := g.config.Log.Write(record); err != nil {
		g.notice("the audit log cannot be written: " + err.Error())
	}
}

func (g *Gateway) notice(line string) {
	if g.config.Notice != nil {
		g.config.Notice(g.config.Credentials.Redact(line))
	}
}

func (g *Gateway) safeText(text string) string {
	return shorten(g.config.Credentials.Redact(text), maxText)
}

func shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// subject names the traffic, without its query.
func (r *ruling) subject() string {
	switch in := r.readings[0]; r.kind {
	case policy.DNS:
		return strings.TrimSpace("DNS " + in.Type + " " + shorten(in.Host, 300))
	case policy.TCP:
		return "TCP " + hostname.Join(in.Host, in.Port)
	default:
		return strings.TrimSpace(shorten(in.Method, 30) + " " + in.Origin + shorten(in.RawPath, 120))
	}
}

// describe returns the operator's line.
func (r *ruling) describe() string {
	verb := "refused"
	if r.allow {
		verb = "would refuse"
	}
	line := fmt.Sprintf("%s %s: %s", verb, r.subject(), strings.Join(r.reasons, "; "))
	if r.hint != "" {
		line += " (" + r.hint + ")"
	}
	if r.id != "" {
		line += " [" + r.id + "]"
	}
	return line
}

func limitReason(key string, value int64) string {
	return fmt.Sprintf("the sandbox has reached its limit (limits.%s is %d)", key, value)
}
