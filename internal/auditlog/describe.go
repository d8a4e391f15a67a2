package auditlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"postern/audit"
	"postern/dns/hostname"
)

// Subject names a decision's traffic.
func Subject(r *audit.Record) string {
	t := r.Target()
	if r.Socket != "" {
		return "WebSocket message to " + hostname.Origin(t.Scheme, t.Host, t.Port) + t.RawPath
	}
	return TargetText(r.Kind, t)
}

// TargetText names a lookup, a tunnel or a request.
func TargetText(kind audit.Kind, t audit.Target) string {
	switch kind {
	case audit.KindDNS:
		return "DNS " + t.Type + " " + t.Host
	case audit.KindTCP:
		return "TCP " + hostname.Join(t.Host, t.Port)
	}
	return strings.TrimSpace(t.Method + " " + hostname.Origin(t.Scheme, t.Host, t.Port) + t.RawPath)
}

// Describe returns a word for a record, and the rest of its line. That holds
// a guest's text, which the caller escapes for wherever it goes.
func Describe(r *audit.Record) (word, text string) {
	switch {
	case r.Kind.IsDecision():
		return describeDecision(r)
	case r.Kind == audit.KindResult:
		return "result", describeResult(r)
	case r.Kind == audit.KindAlert:
		return "ALERT", r.Alert + ": " + strings.Join(r.Reasons, "; ") + reference(r)
	case r.Kind == audit.KindPacket:
		return "drop", fmt.Sprintf("%s %s, %s", r.Protocol, r.Destination, Count(r.Count, "packet"))
	}
	return string(r.Kind), describeOther(r)
}

func reference(r *audit.Record) string {
	if r.ID == "" {
		return ""
	}
	return " [" + r.ID + "]"
}

func describeDecision(r *audit.Record) (word, text string) {
	word = string(r.Decision)
	text = Subject(r)
	if len(r.Credentials) > 0 {
		text += " with " + strings.Join(r.Credentials, ", ")
	}
	if len(r.Reasons) > 0 {
		text += ": " + strings.Join(r.Reasons, "; ")
	}
	if r.By == audit.ByObserve {
		word = "observe"
	} else if r.By != audit.ByPolicy {
		text += " (by " + string(r.By) + ")"
	}
	if r.Approval != "" {
		text += describeApproval(r)
	}
	if len(r.Marks) > 0 {
		text += " (marks " + strings.Join(r.Marks, ", ") + ")"
	}
	if r.Shadow != nil {
		text += " (shadow: " + describeShadow(r.Shadow) + ")"
	}
	return word, text + reference(r)
}

func describeApproval(r *audit.Record) string {
	answer := "approved by " + r.Who
	if r.Who == "" {
		answer = "not answered"
	} else if r.By == audit.ByApprover {
		answer = "turned down by " + r.Who
	}
	// A refusal has its asks among its reasons.
	if r.Decision == audit.Allow {
		answer += ": " + strings.Join(r.Asks, "; ")
	}
	return fmt.Sprintf(" (held as %s, %s)", r.Approval, answer)
}

func describeShadow(s *audit.Shadow) string {
	if s.Verdict == "" {
		return "not judged: " + s.Error
	}
	parts := []string{strings.TrimSuffix(string(s.Verdict)+": "+strings.Join(s.Reasons, "; "), ": ")}
	add := func(verb string, texts []string) {
		if len(texts) > 0 {
			parts = append(parts, verb+" "+strings.Join(texts, ", "))
		}
	}
	add("asks", s.Asks)
	add("marks", s.Marks)
	add("withholds", s.Withhold)
	add("alerts", s.Alerts)
	return strings.Join(parts, "; ")
}

func describeResult(r *audit.Record) string {
	var text []byte
	if r.Status != 0 {
		text = append(strconv.AppendInt(text, int64(r.Status), 10), ", "...)
	}
	text = append(appendSize(text, r.BytesOut), " out, "...)
	text = append(appendSize(text, r.BytesIn), " in, "...)
	text = append(strconv.AppendInt(text, int64(r.DurationMS+0.5), 10), " ms"...)
	if r.Model != "" {
		text = append(text, ", "+r.Model...)
	}
	if used := TokensOf(r); r.Model != "" || used.TokenTotal() > 0 {
		text = fmt.Appendf(text, ", %d tokens in and %d out%s", r.TokensIn, r.TokensOut, used.TokenDetail())
	}
	if len(r.Tools) > 0 {
		text = append(text, ", calls "+strings.Join(r.Tools, ", ")...)
	}
	if len(r.Missing) > 0 {
		text = append(text, ", no memory for "+strings.Join(r.Missing, ", ")...)
	}
	if r.Error != "" {
		text = append(text, ": "+r.Error...)
	}
	return string(text) + reference(r)
}

func appendSize(text []byte, size int64) []byte {
	if size < 10_000 {
		return append(strconv.AppendInt(text, size, 10), " B"...)
	}
	return append(text, humanize.Bytes(uint64(size))...)
}

// Size returns a number of bytes for people to read.
func Size(size int64) string { return string(appendSize(nil, size)) }

// Count returns "1 thing" or "2 things".
func Count[N int | int64 | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func describeOther(r *audit.Record) string {
	detail := strings.Join(r.Reasons, "; ") + r.Error
	if detail != "" {
		detail = ": " + detail
	}
	switch r.Kind {
	case audit.KindStart:
		if r.Parent != "" {
			detail = fmt.Sprintf(", from record %d of %s", r.ParentSeq, r.Parent)
		}
		if r.Shadow != nil {
			detail += fmt.Sprintf(", shadow %.19s", r.Shadow.Policy)
		}
		return strings.TrimSpace(fmt.Sprintf("%s, mode %s, policy %.19s, by %s%s %s", cmp.Or(r.VMM, "no machine"), r.Mode, r.Policy, r.Caller, detail, LabelText(r.Labels)))
	case audit.KindEnd:
		if r.Exit != nil {
			return fmt.Sprintf("%s, status %d%s", r.Outcome, *r.Exit, detail)
		}
		return string(r.Outcome) + detail
	case audit.KindCommand:
		return strings.Join(r.Command, " ") + " (" + r.Phase + ")" + byWhom(r)
	case audit.KindLifecycle:
		return strings.TrimSpace(r.Event+" "+r.Path) + byWhom(r) + detail
	case audit.KindPolicy:
		if r.Error != "" {
			return fmt.Sprintf("%.19s stays in force%s", r.Policy, detail)
		}
		return fmt.Sprintf("%.19s is now in force", r.Policy)
	case audit.KindGrant:
		return strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Action, hostname.Join(r.Host, r.Port), r.Who)) + detail + reference(r)
	case audit.KindReport:
		return strings.TrimSpace(fmt.Sprintf("%s %s", r.Outcome, LabelText(r.Labels))) + ", by " + r.Caller
	case audit.KindProtected:
		return strings.TrimSuffix(r.Path+" "+r.Event+": "+r.Error+describeFiles(r.Files), ": ")
	case audit.KindIngress:
		return fmt.Sprintf("%s to port %d%s", r.Address, r.Port, reference(r))
	case audit.KindLimit:
		return fmt.Sprintf("%s, %s", r.Limit, Count(r.Count, "refusal"))
	case audit.KindFile:
		if r.Event != "" {
			return r.Event + ": " + describeFiles(r.Files)
		}
		return describeFiles(r.Files)
	}
	return r.Phase + r.Event + detail
}

func byWhom(r *audit.Record) string {
	if r.Who == "" {
		return ""
	}
	return ", by " + r.Who
}

func describeFiles(files []audit.File) string {
	const maxNamed = 10
	if len(files) > 0 && files[0].Change == audit.Present {
		return Count(len(files), "file") + " at the start"
	}
	var parts []string
	for _, file := range files[:min(len(files), maxNamed)] {
		parts = append(parts, string(file.Change)+" "+file.Path)
	}
	if len(files) > maxNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(files)-maxNamed))
	}
	return strings.Join(parts, ", ")
}

// LabelText returns KEY=VALUE pairs in order.
func LabelText(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, " ")
}
