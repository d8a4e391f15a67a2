package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"postern/policy/internal/reads"
	"postern/policy/internal/worker"
)

// A confined policy's Rego is compiled and evaluated only in a child process. This
// side knows what it reads, and sends it each input as a record would hold that.
type confined struct {
	worker   *worker.Worker
	warnings Problems
	named    []string
}

// A question is a request to the child. On the wire, a line of JSON is followed
// by a recorded input, or in the first request by the archive.
type question struct {
	Topic    topic
	Kind     Kind
	Unknowns []reads.Path
}

type topic string

const (
	// topicLoad takes the built-in library, and topicOpen the archive's.
	topicLoad    topic = "load"
	topicOpen    topic = "open"
	topicDecide  topic = "decide"
	topicNeeds   topic = "needs"
	topicLacks   topic = "lacks"
	topicDepends topic = "depends"
	topicExplain topic = "explain"
)

// An answer has the fields that its question's topic asks for.
type answer struct {
	Error    string   `json:",omitzero"`
	Problems Problems `json:",omitzero"`

	Outline  *outline  `json:",omitzero"`
	Decision Decision  `json:",omitzero"`
	Needs    BodyFacts `json:",omitzero"`
	Names    []string  `json:",omitzero"`
	Lines    []Line    `json:",omitzero"`
}

// An outline is all that the parent knows of a confined policy.
type outline struct {
	// Reads has an entry for each package.
	Reads    map[Kind][]outlinedRead
	Library  map[string]string
	Warnings Problems
	Named    []string
}

// An outlinedRead is a [reads.Read] without its place in the source.
type outlinedRead struct {
	Path    reads.Path
	Depth   reads.Depth `json:",omitzero"`
	Leading int         `json:",omitzero"`
	Guard   reads.Guard `json:",omitzero"`
	Bounds  []int64     `json:",omitzero"`
}

func (r outlinedRead) read() reads.Read {
	read := reads.Read{Path: r.Path, Depth: r.Depth, Leading: r.Leading, Guard: r.Guard}
	for _, bound := range r.Bounds {
		read.Bounds = append(read.Bounds, integer(bound))
	}
	return read
}

// isUntrusted recognises the archive of a caller's Rego: a guardrail that came as text, and pins nothing.
func (c *contents) isUntrusted() bool {
	return c.Guardrail && len(c.Pinned) == 0 && slices.ContainsFunc(c.Modules, func(m module) bool { return m.Name == textModuleName(0) })
}

// buildConfined is build in a child process.
func buildConfined(ctx context.Context, c *contents, about topic) (*Policy, error) {
	archive, err := c.encode()
	if err != nil {
		return nil, err
	}
	child, reply, err := worker.Start(ctx, append(question{Topic: about}.encode(), archive...))
	got, err := decodeAnswer(reply, err)
	if err != nil {
		child.Stop()
		return nil, asProblems(err)
	}
	c.Library = got.Outline.Library
	p := newPolicy(c)
	p.confined = &confined{worker: child, warnings: got.Outline.Warnings, named: got.Outline.Named}
	for kind, outlined := range got.Outline.Reads {
		all := make([]reads.Read, len(outlined))
		for i, read := range outlined {
			all[i] = read.read()
		}
		p.packages[kind] = &ruleset{footprint: newFootprint(kind, all)}
	}
	p.planBodies()
	return p, nil
}

func (q question) encode() []byte {
	// Strings always encode.
	line, _ := json.Marshal(q)
	return append(line, '\n')
}

func decodeAnswer(reply []byte, err error) (answer, error) {
	if err != nil {
		return answer{}, fmt.Errorf("the caller's Rego %w", err)
	}
	var got answer
	if err := json.Unmarshal(reply, &got); err != nil {
		return answer{}, fmt.Errorf("the answer of the caller's Rego cannot be read: %w", err)
	}
	switch {
	case len(got.Problems) > 0:
		return answer{}, got.Problems
	case got.Error != "":
		return got, errors.New(got.Error)
	}
	return got, nil
}

// askAbout asks the child about an input, whose body is condensed if the policy reads it.
func (p *Policy) askAbout(ctx context.Context, q question, in *Input) (answer, error) {
	if err := p.packages[q.Kind].checkReadable(in); err != nil {
		return answer{}, err
	}
	return decodeAnswer(p.confined.worker.Ask(ctx, func() [][]byte { return [][]byte{q.encode(), Recorded(q.Kind, in, p)} }))
}

func (c *confined) askAboutRecord(ctx context.Context, q question, recorded json.RawMessage) (answer, error) {
	return decodeAnswer(c.worker.Ask(ctx, func() [][]byte { return [][]byte{q.encode(), recorded} }))
}

// checkReadable fails as the building of the rules' input would. A record does not show such a fault.
func (r *ruleset) checkReadable(in *Input) error {
	if r == nil || in.body == nil {
		return nil
	}
	_, err := inputTerm(in, slices.DeleteFunc(slices.Clone(r.fields), func(f field) bool { return f.fact == nil }))
	return err
}
