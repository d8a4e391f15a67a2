package auditlog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"postern/audit"
)

// maxShadowGroups bounds a report whatever names and reasons a guest brought about.
const maxShadowGroups = 1000

// A ShadowReport adds up where shadow policies answered otherwise than those in force.
type ShadowReport struct {
	// Shadows are their digests.
	Shadows []string `json:"shadows"`
	// Decisions counts the verdicts in sandboxes that had a shadow.
	Decisions int64 `json:"decisions"`
	Different int64 `json:"different"`
	NotJudged int64 `json:"not_judged"`
	// Groups are in order of their kind, and then the largest first.
	Groups []*ShadowGroup `json:"groups"`

	byKey map[shadowKey]*ShadowGroup
}

type shadowKey struct {
	Kind   DifferenceKind `json:"kind"`
	Host   string         `json:"host"`
	Reason string         `json:"reason"`
}

// A ShadowGroup has the differences of one kind, host and reason.
type ShadowGroup struct {
	shadowKey
	Count int64 `json:"count"`
	// Request, Sandbox and ID are those of the first.
	Request string `json:"request"`
	Sandbox string `json:"sandbox"`
	ID      string `json:"id"`
}

var shadowOrder = []DifferenceKind{
	NowRefused, NowAllowed, WithholdAdded, WithholdDropped, AskAdded, AskDropped, AlertAdded, AlertDropped, MarkAdded, MarkDropped, NotJudged,
}

// SummarizeShadow reads all that q picks.
func SummarizeShadow(ctx context.Context, q Query) (*ShadowReport, error) {
	report := &ShadowReport{Shadows: []string{}, Groups: []*ShadowGroup{}, byKey: map[shadowKey]*ShadowGroup{}}
	stored, shadowOf := NewPolicies(q.Dir), map[string]string{}
	// A start record names the shadow, whatever the filter makes of it.
	passes := q.Matcher()
	q.Filter = Filter{Sandboxes: q.Sandboxes}
	err := q.Each(ctx, func(r *audit.Record, _ []byte) error {
		if r.Shadow != nil {
			shadowOf[r.Sandbox] = r.Shadow.Policy
		} else if r.Kind == audit.KindStart {
			delete(shadowOf, r.Sandbox)
		}
		shadow := shadowOf[r.Sandbox]
		if !passes(r) || shadow == "" {
			return nil
		}
		if !slices.Contains(report.Shadows, shadow) {
			report.Shadows = append(report.Shadows, shadow)
		}
		if r.Verdict == "" {
			return nil
		}
		differences, err := shadowDifferences(ctx, stored, r)
		report.add(r, differences)
		return err
	})
	slices.SortStableFunc(report.Groups, func(a, b *ShadowGroup) int {
		return cmp.Or(cmp.Compare(slices.Index(shadowOrder, a.Kind), slices.Index(shadowOrder, b.Kind)), cmp.Compare(b.Count, a.Count))
	})
	return report, err
}

func shadowDifferences(ctx context.Context, stored Policies, r *audit.Record) ([]Difference, error) {
	s := r.Shadow
	if s == nil {
		return nil, nil
	} else if s.Verdict == "" {
		return []Difference{{NotJudged, s.Error}}, nil
	}
	// A record holds only part of what the enforced policy said.
	enforced, err := stored.Get(ctx, r.Policy)
	if err != nil {
		return nil, err
	}
	was, err := Derive(ctx, enforced, r.Kind, Inputs(r))
	if err != nil {
		return nil, fmt.Errorf("record %d of %s: %w", r.Seq, r.Sandbox, err)
	}
	now := Outcome{Allow: s.Verdict == audit.Allow, Denied: s.Verdict == audit.Deny, Withhold: s.Withhold, Alerts: s.Alerts, Asks: s.Asks, Marks: s.Marks}
	var differences []Difference
	if was.Allow && !now.Allow {
		differences = append(differences, Difference{NowRefused, strings.Join(s.Reasons, "; ")})
	} else if now.Allow && !was.Allow {
		differences = append(differences, Difference{NowAllowed, cmp.Or(strings.Join(was.Reasons, "; "), "no rule allows it")})
	}
	return append(differences, Effects(r, was, now)...), nil
}

func (s *ShadowReport) add(r *audit.Record, differences []Difference) {
	s.Decisions++
	if len(differences) == 0 {
		return
	}
	if differences[0].Kind == NotJudged {
		s.NotJudged++
	} else {
		s.Different++
	}
	for _, d := range differences {
		key := shadowKey{d.Kind, r.Target().Host, d.Text}
		if s.byKey[key] == nil && len(s.Groups) >= maxShadowGroups {
			key = shadowKey{Kind: d.Kind, Host: "(other hosts)"}
		}
		if s.byKey[key] == nil {
			s.byKey[key] = &ShadowGroup{shadowKey: key, Request: Subject(r), Sandbox: r.Sandbox, ID: r.ID}
			s.Groups = append(s.Groups, s.byKey[key])
		}
		s.byKey[key].Count++
	}
}
