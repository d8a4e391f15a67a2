package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
)

// alwaysRecorded is what a record holds whether or not policy reads it.
var alwaysRecorded = func() *reads.Tree {
	tree := &reads.Tree{}
	named := map[string][]reads.Path{
		"headers": {{reads.Any}}, "query": {{reads.Any}}, "json": {{}},
		"graphql": {{"fields", reads.Any, "arguments"}}, "mcp": {{"arguments"}},
	}
	for _, kind := range kinds {
		for _, f := range fieldsOf[kind] {
			if named[f.name] == nil {
				tree.Add(reads.Path{f.name}, reads.Whole)
			}
			for _, path := range named[f.name] {
				tree.Add(append(reads.Path{f.name}, path...), reads.Keys)
			}
		}
	}
	for _, path := range []reads.Path{
		{"graphql", "operations"}, {"graphql", "fields", reads.Any, "operation"}, {"graphql", "fields", reads.Any, "name"},
		{"mcp", "method"}, {"mcp", "tool"},
	} {
		tree.Add(path, reads.Whole)
	}
	return tree
}()

// Recorded returns the input as an audit record keeps it. A header, query or
// body value that none of the policies reads is replaced by a string that starts
// with "[withheld". Each of them decides on the result as it does on in. Nil
// policies are skipped.
func Recorded(kind Kind, in *Input, policies ...*Policy) json.RawMessage {
	view := reads.View{alwaysRecorded}
	for _, p := range policies {
		if p != nil && p.packages[kind] != nil {
			view = append(view, p.packages[kind].view...)
		}
	}
	return appendFields(make([]byte, 0, 768), fieldsOf[kind], in, view)
}

// A record is a recorded input, read back for one policy.
type record struct {
	input *ast.Term
	// lacking lists where the policy reads something that was withheld.
	lacking []reads.Path
	// head has just the fields that flags and the choice of unknowns rest on.
	head Input
}

func (p *Policy) readRecord(kind Kind, recorded json.RawMessage) (r record, err error) {
	term, err := jsonterm.Parse(recorded)
	if err == nil {
		if _, ok := term.Value.(ast.Object); !ok {
			err = errors.New("it is not an object")
		}
	}
	if err != nil {
		return r, fmt.Errorf("cannot read the recorded input: %w", err)
	}
	var view reads.View
	if rules := p.packages[kind]; rules != nil {
		view = rules.view
	}
	r.input, r.lacking = withheld.Restore(term, view)
	r.head = Input{
		Host: textOf(lookUp(r.input, "host")), Origin: textOf(lookUp(r.input, "origin")),
		Port: uint16(numberOf(lookUp(r.input, "port"))), ContentLength: numberOf(lookUp(r.input, "content_length")),
		Registry: &Registry{Operation: textOf(lookUp(r.input, "registry", "operation"))},
	}
	return r, nil
}

var absent = ast.NullTerm()

func lookUp(term *ast.Term, path ...string) *ast.Term {
	for _, key := range path {
		object, ok := term.Value.(ast.Object)
		if !ok {
			return absent
		}
		if term = object.Get(ast.StringTerm(key)); term == nil {
			return absent
		}
	}
	return term
}

func numberOf(term *ast.Term) int64 {
	number, _ := term.Value.(ast.Number)
	n, _ := number.Int64()
	return n
}

// DecideRecorded is [Policy.Decide] for what [Recorded] returned. If the record
// was made for another policy, ask [Policy.Lacks] whether the answer can be trusted.
func (p *Policy) DecideRecorded(ctx context.Context, kind Kind, recorded json.RawMessage) (Decision, error) {
	r, err := p.readRecord(kind, recorded)
	if err != nil {
		return Decision{}, err
	}
	return p.decide(ctx, kind, r.input, p.flags.allow(kind, &r.head))
}

// Lacks names the facts, such as input.headers.accept, that the decision can
// depend on but the record does not hold: withheld values, and absent facts of a
// body. The latter are truly absent if the policy that was in force lacks them too.
func (p *Policy) Lacks(ctx context.Context, kind Kind, recorded json.RawMessage) ([]string, error) {
	r, err := p.readRecord(kind, recorded)
	if err != nil || p.packages[kind] == nil {
		return nil, err
	}
	unknowns := append(r.unreadBody(), r.lacking...)
	key := fmt.Sprintf("%s%q", kind, unknowns)
	planned, ok := p.planners.recorded.Get(key)
	if !ok {
		planned = p.plan(kind, unknowns)
		p.planners.recorded.Add(key, planned)
	}
	if planned == nil {
		return nil, nil
	}
	mask, err := p.depends(ctx, planned, r.input, p.flags.allow(kind, &r.head))
	var names []string
	for i, path := range unknowns {
		if mask&(1<<i) != 0 {
			names = append(names, pathName(path))
		}
	}
	slices.Sort(names)
	return names, err
}

func (r record) unreadBody() (paths []reads.Path) {
	if r.head.ContentLength == 0 {
		return nil
	}
	if refs, ok := lookUp(r.input, "git", "refs").Value.(*ast.Array); ok && refs.Len() == 0 && textOf(lookUp(r.input, "git", "operation")) == "push" {
		paths = append(paths, bodyPaths[0])
	}
	for _, path := range bodyPaths[1:] {
		if lookUp(r.input, path...) == absent {
			paths = append(paths, path)
		}
	}
	return paths
}

// pathName writes a path as Rego would.
func pathName(path reads.Path) string {
	ref := ast.InputRootRef
	for _, key := range path {
		ref = ref.Append(ast.StringTerm(key))
	}
	return strings.ReplaceAll(ref.String(), ast.String(reads.Any).String(), "_")
}
