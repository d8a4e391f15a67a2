package auditlog

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"postern/audit"
	"postern/policy"
)

// An Outcome is all that some rules say about one request.
type Outcome struct {
	Allow bool
	// Denied is set if a rule refuses, so that no grant can lift that.
	Denied                        bool
	Reasons                       []string
	Withhold, Alerts, Asks, Marks []string
}

// Derive asks p about every reading of a recorded decision. It allows only what it allows in all of them.
func Derive(ctx context.Context, p *policy.Policy, kind audit.Kind, inputs []json.RawMessage) (Outcome, error) {
	all := Outcome{Allow: true}
	for _, input := range inputs {
		d, err := p.DecideRecorded(ctx, policy.Kind(kind), input)
		if err != nil {
			return Outcome{}, err
		}
		all = all.And(Outcome{Allow: d.Allow, Denied: d.Denied, Reasons: d.Reasons, Withhold: d.Withhold, Alerts: d.Alerts, Asks: d.Asks, Marks: d.Marks})
	}
	return all, nil
}

// And returns the outcome when both must allow.
func (o Outcome) And(other Outcome) Outcome {
	return Outcome{
		Allow: o.Allow && other.Allow, Denied: o.Denied || other.Denied, Reasons: Union(o.Reasons, other.Reasons),
		Withhold: Union(o.Withhold, other.Withhold), Alerts: Union(o.Alerts, other.Alerts), Asks: Union(o.Asks, other.Asks), Marks: Union(o.Marks, other.Marks),
	}
}

// Union returns the texts of both lists, in order and each once.
func Union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Without returns those of all that are not among some.
func Without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(some, one) })
}

// A Difference is one thing that new rules do otherwise than old ones.
type Difference struct {
	Kind DifferenceKind `json:"kind"`
	// Text is a reason, an alert, or the name of a credential or a mark.
	Text string `json:"text"`
}

// A DifferenceKind is a word of JSON output.
type DifferenceKind string

// The kinds of difference.
const (
	NowRefused      DifferenceKind = "refused"
	NowAllowed      DifferenceKind = "allowed"
	WithholdAdded   DifferenceKind = "withhold_added"
	WithholdDropped DifferenceKind = "withhold_dropped"
	AlertAdded      DifferenceKind = "alert_added"
	AlertDropped    DifferenceKind = "alert_dropped"
	AskAdded        DifferenceKind = "ask_added"
	AskDropped      DifferenceKind = "ask_dropped"
	MarkAdded       DifferenceKind = "mark_added"
	MarkDropped     DifferenceKind = "mark_dropped"
	NotJudged       DifferenceKind = "not_judged"
)

var differenceWords = map[DifferenceKind]string{
	NowRefused: "would refuse", NowAllowed: "would allow", NotJudged: "could not judge",
	WithholdAdded: "would withhold", WithholdDropped: "would no longer withhold",
	AlertAdded: "would alert", AlertDropped: "would no longer alert",
	AskAdded: "would ask", AskDropped: "would no longer ask",
	MarkAdded: "would mark", MarkDropped: "would no longer mark",
}

// Words says what the new rules would do.
func (k DifferenceKind) Words() string { return differenceWords[k] }

func (d Difference) String() string { return strings.TrimSuffix(d.Kind.Words()+": "+d.Text, ": ") }

// Effects lists how two outcomes for r differ, apart from whether they allow.
func Effects(r *audit.Record, was, now Outcome) (all []Difference) {
	compare := func(old, next []string, added, dropped DifferenceKind) {
		for _, text := range Without(next, old) {
			all = append(all, Difference{added, text})
		}
		for _, text := range Without(old, next) {
			all = append(all, Difference{dropped, text})
		}
	}
	compare(was.Alerts, now.Alerts, AlertAdded, AlertDropped)
	// The rest matters only to a request that goes on, as one with a grant does too.
	goesOn := func(o Outcome) bool { return o.Allow || r.By == audit.ByGrant && !o.Denied }
	if !goesOn(now) {
		return all
	}
	if !goesOn(was) {
		was = Outcome{}
	}
	compare(planned(r, was.Withhold), planned(r, now.Withhold), WithholdAdded, WithholdDropped)
	compare(was.Asks, now.Asks, AskAdded, AskDropped)
	compare(was.Marks, now.Marks, MarkAdded, MarkDropped)
	return all
}

// planned returns those of the credentials that r's request would get.
func planned(r *audit.Record, credentials []string) []string {
	var input struct{ Credentials []string }
	if len(credentials) == 0 || json.Unmarshal(r.Input, &input) != nil {
		return credentials
	}
	return Without(credentials, Without(credentials, input.Credentials))
}
