package auditlog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// groups has a summary for each KEY=VALUE.
type groups map[string]*LabelSummary

func (g groups) add(label string, s *Summary) {
	if g[label] == nil {
		g[label] = &LabelSummary{Label: label, Outcomes: map[string]int64{}, Reported: map[string]int64{}, Totals: newTotals()}
	}
	group := g[label]
	group.Sandboxes++
	group.Outcomes[string(s.Outcome)]++
	if s.Reported.Outcome != "" {
		group.Reported[string(s.Reported.Outcome)]++
	}
	group.add(s.Totals)
}

func (g groups) sorted() []*LabelSummary {
	all := []*LabelSummary{}
	for _, label := range slices.Sorted(maps.Keys(g)) {
		all = append(all, g[label])
	}
	return all
}

// Labels returns a summary for each of the operator's KEY=VALUE, in order.
func (z *Summarizer) Labels() []*LabelSummary {
	all := groups{}
	for _, s := range z.order {
		for key, value := range s.Labels {
			all.add(key+"="+value, s)
		}
	}
	return all.sorted()
}

// ByMetadata returns a summary for each value of a metadata key, or else of a reported
// label of that name. A sandbox that was resumed counts once, with its last outcome.
func (z *Summarizer) ByMetadata(key string) []*LabelSummary {
	whole := map[string]*Summary{}
	for _, run := range z.order {
		id, _, _ := strings.Cut(run.Sandbox, "_")
		if whole[id] == nil {
			whole[id] = run.Clone()
			continue
		}
		whole[id].Outcome = run.Outcome
		whole[id].add(run.Totals)
	}
	all := groups{}
	for _, id := range slices.Sorted(maps.Keys(whole)) {
		s := whole[id]
		all.add(key+"="+cmp.Or(s.Metadata[key], s.Reported.Labels[key]), s)
	}
	return all.sorted()
}
