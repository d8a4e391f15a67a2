package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"postern/policy/internal/engine"
	"postern/policy/internal/reads"
	"postern/policy/internal/worker"
)

// Any program that can confine a policy can so be its child, test binaries too.
func init() {
	if worker.IsChild() {
		worker.Serve(new(child).serve)
	}
}

// What the parent is told at most. Rules that read more places count as reading all of the input.
const (
	maxListed        = 100
	maxOutlineBytes  = 128 << 10
	maxOutlinedDepth = 16
)

var readsOfEverything = []outlinedRead{{Depth: reads.Whole}}

// A child is the side of a confined policy that holds its Rego.
type child struct {
	// policy is nil until the first request has succeeded.
	policy *Policy
}

func (c *child) serve(request []byte) []byte {
	line, payload, _ := bytes.Cut(request, []byte("\n"))
	var q question
	var got answer
	err := json.Unmarshal(line, &q)
	if err == nil {
		got, err = c.answer(context.Background(), q, payload)
	}
	if problems, ok := errors.AsType[Problems](err); ok {
		got.Problems = problems.shortened()
	} else if err != nil {
		got.Error = shorten([]string{err.Error()})[0]
	}
	// Strings and numbers always encode.
	reply, _ := json.Marshal(got)
	return reply
}

func (c *child) answer(ctx context.Context, q question, payload []byte) (got answer, err error) {
	p := c.policy
	switch {
	case q.Topic == topicLoad || q.Topic == topicOpen:
		got.Outline, err = c.build(ctx, q.Topic, payload)
	case p == nil:
		err = errors.New("the caller's Rego could not be compiled again: set it anew")
	case q.Topic == topicDecide:
		got.Decision, err = p.DecideRecorded(ctx, q.Kind, payload)
	case q.Topic == topicLacks:
		got.Names, err = p.Lacks(ctx, q.Kind, payload)
	case q.Topic == topicExplain:
		got.Lines, err = p.ExplainRecorded(ctx, q.Kind, payload)
	default:
		return p.answerAboutUnknowns(ctx, q, payload)
	}
	return got, err
}

func (p *Policy) answerAboutUnknowns(ctx context.Context, q question, recorded []byte) (got answer, err error) {
	r, err := readRecord(recorded)
	if err != nil {
		return got, err
	}
	allowedByFlags := p.flags.allow(q.Kind, &r.head)
	if q.Topic == topicDepends {
		got.Names, err = p.dependsOn(ctx, q.Kind, q.Unknowns, r.input, allowedByFlags, engine.Limits{})
	} else if planned := p.planners.forBody(r.isPush()); planned != nil {
		got.Needs, err = p.needs(ctx, planned, r.input, allowedByFlags)
	}
	return got, err
}

func (c *child) build(ctx context.Context, about topic, archive []byte) (*outline, error) {
	contents, err := decodeArchive(archive)
	if err != nil {
		return nil, err
	}
	library := builtInLibrary
	if about == topicOpen {
		library = contents.storedLibrary
	}
	p, err := build(ctx, contents, library)
	if err != nil {
		return nil, err
	}
	c.policy = p
	named := p.Scope().Named
	o := &outline{Reads: map[Kind][]outlinedRead{}, Warnings: p.Warnings().shortened(), Named: named[:min(len(named), maxListed)]}
	if about == topicLoad {
		o.Library = contents.Library
	}
	for kind, rules := range p.packages {
		o.Reads[kind] = readsOfEverything
		if rules.places <= maxPlaces {
			o.Reads[kind] = outlineReads(reads.Guarded(p.engine.Compiler, p.constantAt, rules.rules...))
		}
	}
	return o, nil
}

func outlineReads(all []reads.Read) (outlined []outlinedRead) {
	seen, size := map[string]bool{}, 0
	for _, read := range all {
		one := outlinedRead{Path: read.Path, Depth: read.Depth, Leading: read.Leading, Guard: read.Guard, Bounds: integersOf(read.Bounds)}
		if len(one.Path) > maxOutlinedDepth {
			one.Path, one.Depth = one.Path[:maxOutlinedDepth], reads.Whole
		}
		encoded, _ := json.Marshal(one)
		if seen[string(encoded)] {
			continue
		}
		seen[string(encoded)] = true
		size += len(encoded)
		if size > maxOutlineBytes {
			return readsOfEverything
		}
		outlined = append(outlined, one)
	}
	return outlined
}

func (ps Problems) shortened() Problems {
	if extra := len(ps) - maxListed; extra > 0 {
		ps = append(ps[:maxListed], Problem{Message: fmt.Sprintf("and %d more", extra)})
	}
	for i, problem := range ps {
		ps[i].Message = shorten([]string{problem.Message})[0]
	}
	return ps
}
