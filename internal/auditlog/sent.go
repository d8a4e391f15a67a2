package auditlog

import (
	"context"
	"fmt"
	"slices"

	"postern/audit"
	"postern/dns/hostname"
)

// Sent says whether anything went to a host.
type Sent struct {
	// Answer is "yes", "no" or "unknown".
	Answer   string `json:"answer"`
	Requests int64  `json:"requests"`
	// Messages counts the WebSocket messages that have records of their own.
	Messages int64 `json:"messages"`
	Refused  int64 `json:"refused"`
	// BytesOut and BytesIn count bodies.
	BytesOut  int64    `json:"bytes_out"`
	BytesIn   int64    `json:"bytes_in"`
	Sandboxes []string `json:"sandboxes"`
	// Policies are the digests of those that decided.
	Policies []string `json:"policies"`
	// Doubts say why more may have been sent.
	Doubts []string `json:"doubts"`
}

const maxListed = 100

func addOnce(list *[]string, item string) {
	if len(*list) < maxListed && !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

// SentTo checks the folder's chains as it reads, since "no" is worth nothing if
// records are missing. It does not ask who signed them.
func SentTo(ctx context.Context, q Query, host hostname.Pattern) (*Sent, error) {
	sent := &Sent{Sandboxes: []string{}, Policies: []string{}, Doubts: []string{}}
	passes := q.Matcher()
	pending := Pending[bool]{}
	otherLabels := map[string]bool{}
	evidence, err := OpenEvidence(ctx, q.Dir)
	if err != nil {
		return nil, err
	}
	defer evidence.Close()
	report, err := evidence.Verify(ctx, audit.VerifyOptions{
		AllowUnknownKeys: true, Select: q.hasSandbox, Progress: q.Progress,
		Visit: func(_ string, r *audit.Record) {
			if r.Kind == audit.KindStart && !q.hasLabels(r.Labels) {
				otherLabels[r.Sandbox] = true
			}
			picked := passes(r)
			if r.Kind == audit.KindResult {
				sent.addResult(r, pending)
			} else if picked && r.Kind.IsDecision() && MatchHost(host, r.Target()) {
				sent.addDecision(r, pending)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	for key := range pending {
		addOnce(&sent.Doubts, fmt.Sprintf("request %s of sandbox %s was allowed, and has no result", key[1], key[0]))
	}
	for _, stream := range report.Streams {
		if stream.State != audit.Sealed && !otherLabels[stream.Sandbox] && (stream.State != audit.Pruned || !stream.Last.Before(q.Since)) {
			addOnce(&sent.Doubts, fmt.Sprintf("the stream of sandbox %s is %s", stream.Sandbox, stream.State))
		} else if stream.State == audit.Sealed && stream.Removed > 0 {
			addOnce(&sent.Doubts, fmt.Sprintf("the first records of sandbox %s were pruned", stream.Sandbox))
		}
	}
	for _, finding := range report.Alterations {
		addOnce(&sent.Doubts, finding.String())
	}
	slices.Sort(sent.Doubts)
	switch {
	case sent.Requests+sent.Messages > 0:
		sent.Answer = "yes"
	case len(sent.Doubts) > 0:
		sent.Answer = "unknown"
	default:
		sent.Answer = "no"
	}
	return sent, nil
}

// addDecision notes in pending whether an allowed decision is on a message.
func (s *Sent) addDecision(r *audit.Record, pending Pending[bool]) {
	isForwarded := r.Kind == audit.KindDNS && r.Decision == audit.Allow && r.By == audit.ByPolicy && len(r.Reasons) > 0
	switch {
	case ExpectsResult(r):
		pending.Put(r, r.Socket != "")
	case r.Decision == audit.Deny:
		s.Refused++
	case isForwarded:
		s.Requests++
		addOnce(&s.Sandboxes, r.Sandbox)
	default:
		return
	}
	addOnce(&s.Policies, r.Policy)
}

func (s *Sent) addResult(r *audit.Record, pending Pending[bool]) {
	isMessage, isPicked := pending.Take(r)
	switch {
	case isMessage:
		s.Messages++
	case isPicked && r.Address != "":
		s.Requests++
	default:
		return
	}
	s.BytesOut += r.BytesOut
	s.BytesIn += r.BytesIn
	addOnce(&s.Sandboxes, r.Sandbox)
}
