package replay

import (
	"encoding/json"
	"fmt"
	"slices"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/policy"
)

// maxMarks is the most that a gateway keeps for one sandbox.
const maxMarks = 64

// A markBook follows the marks that the new rules would have set in each sandbox. A nil one follows none.
type markBook struct{ bySandbox map[string]*history }

type history struct {
	marks []mark
	// doubt says why these may not be the marks, from the record doubtSeq on.
	doubt    string
	doubtSeq uint64
}

// A mark was set by the record seq. An inherited one has 0.
type mark struct {
	name string
	seq  uint64
}

func newMarkBook() *markBook { return &markBook{map[string]*history{}} }

func readsMarks(p *policy.Policy) bool {
	return slices.ContainsFunc([]policy.Kind{policy.HTTP, policy.TCP, policy.DNS}, func(kind policy.Kind) bool { return p.Reads(kind, "sandbox", "marks") })
}

// start gives a fork or a resumed sandbox the marks that its parent had when it was stored.
func (b *markBook) start(r *audit.Record) {
	parent, own := b.bySandbox[r.Parent], &history{}
	if r.Parent != "" && parent == nil {
		delete(b.bySandbox, r.Sandbox)
		return
	}
	b.bySandbox[r.Sandbox] = own
	if parent == nil {
		return
	}
	if parent.doubtSeq <= r.ParentSeq {
		own.doubt = parent.doubt
	}
	for _, m := range parent.marks {
		if m.seq <= r.ParentSeq {
			own.marks = append(own.marks, mark{name: m.name})
		}
	}
}

// of begins with the recorded marks where the sandbox's earlier records were not read.
func (b *markBook) of(r *audit.Record) *history {
	if h := b.bySandbox[r.Sandbox]; h != nil {
		return h
	}
	h := &history{doubt: "its earlier records, or its parent's, are not among those read"}
	var input struct{ Sandbox struct{ Marks []string } }
	_ = json.Unmarshal(r.Input, &input) // Then it has none, and rewrite fails.
	for _, name := range input.Sandbox.Marks {
		h.marks = append(h.marks, mark{name: name})
	}
	b.bySandbox[r.Sandbox] = h
	return h
}

func (b *markBook) set(r *audit.Record, names []string) {
	if b == nil {
		return
	}
	h := b.of(r)
	for _, name := range auditlog.Without(names, h.names()) {
		if len(h.marks) < maxMarks {
			h.marks = append(h.marks, mark{name, r.Seq})
		}
	}
}

// guess goes by the record, for a decision whose new answer is unknown.
func (b *markBook) guess(r *audit.Record, mayMark bool) {
	if b == nil || !mayMark || r.Kind != audit.KindHTTP {
		return
	}
	b.set(r, r.Marks)
	if h := b.of(r); h.doubt == "" {
		h.doubt, h.doubtSeq = "the answer for "+r.ID+" is unknown", r.Seq
	}
}

func (h *history) names() []string {
	names := []string{}
	for _, m := range h.marks {
		names = append(names, m.name)
	}
	slices.Sort(names)
	return names
}

// rewrite returns r's inputs with the marks of the new rules.
func (b *markBook) rewrite(r *audit.Record) (inputs []json.RawMessage, doubt string, err error) {
	h := b.of(r)
	if h.doubt != "" {
		doubt = fmt.Sprintf("the marks of %s cannot be followed for certain: %s", r.Sandbox, h.doubt)
	}
	for _, input := range auditlog.Inputs(r) {
		marked, err := withMarks(input, h.names())
		if err != nil {
			return nil, "", err
		}
		inputs = append(inputs, marked)
	}
	return inputs, doubt, nil
}

func withMarks(input json.RawMessage, marks []string) (json.RawMessage, error) {
	fields, sandbox := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	if err := json.Unmarshal(input, &fields); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(fields["sandbox"], &sandbox); err != nil || sandbox == nil {
		return nil, fmt.Errorf("its input has no sandbox: %.100s", input)
	}
	// Strings, and JSON that was just read, always encode.
	sandbox["marks"], _ = json.Marshal(marks)
	fields["sandbox"], _ = json.Marshal(sandbox)
	return json.Marshal(fields)
}
