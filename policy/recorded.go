package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/engine"
	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
)

// alwaysRecorded is what a record holds, apart from the facts of a body, whether or not policy reads it.
var alwaysRecorded = func() *reads.Tree {
	tree := &reads.Tree{}
	for _, kind := range kinds {
		for _, f := range fieldsOf[kind] {
			if f.name == "headers" || f.name == "query" {
				tree.Add(reads.Path{f.name, reads.Any}, reads.Shape)
			} else if f.name == "usage" {
				addTotals(tree, reads.Path{f.name}, f.members)
			} else if f.fact == nil {
				tree.Add(reads.Path{f.name}, reads.Whole)
			}
		}
	}
	return tree
}()

// addTotals leaves out the last minute, which would make every record longer.
func addTotals(tree *reads.Tree, path reads.Path, members []field) {
	for _, f := range members {
		below := append(slices.Clip(path), f.name)
		if f.members == nil {
			tree.Add(below, reads.Whole)
		} else if f.name != lastMinute {
			addTotals(tree, below, f.members)
		}
	}
}

// Recorded returns the input as an audit record keeps it. A header, query or
// body value that none of the policies reads is replaced by a string that starts
// with "[withheld". Where those would be many, one stands for them all. Each
// policy decides on the result as it does on in. Nil policies are skipped.
func Recorded(kind Kind, in *Input, policies ...*Policy) json.RawMessage {
	view := appendViews(make(reads.View, 0, 4), kind, policies)
	var body *condensedBody
	if kind == HTTP {
		body = recordedBody(in, view)
	}
	out := appendFields(make([]byte, 0, 768+body.recordedLength()), fieldsOf[kind], in, append(view, alwaysRecorded))
	return append(body.appendRecorded(out[:len(out)-1]), '}')
}

func appendViews(view reads.View, kind Kind, policies []*Policy) reads.View {
	for _, p := range policies {
		if p != nil && p.packages[kind] != nil {
			view = append(view, p.packages[kind].view...)
		}
	}
	return view
}

// A record is a recorded input, read back.
type record struct {
	input *ast.Term
	// head has just the fields that flags and the choice of unknowns rest on.
	head Input
}

func readRecord(recorded json.RawMessage) (r record, err error) {
	term, err := withheld.Restore(recorded, jsonterm.Parser{})
	if err == nil {
		if _, ok := term.Value.(ast.Object); !ok {
			err = errors.New("it is not an object")
		}
	}
	if err != nil {
		return r, fmt.Errorf("cannot read the recorded input: %w", err)
	}
	r.input = term
	r.head = Input{
		Host: textOf(lookUp(r.input, "host")), Origin: textOf(lookUp(r.input, "origin")),
		Port: uint16(numberOf(lookUp(r.input, "port"))), ContentLength: numberOf(lookUp(r.input, "content_length")),
		Registry: &Registry{Operation: textOf(lookUp(r.input, "registry", "operation")), NamedBy: textOf(lookUp(r.input, "registry", "named_by"))},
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
		term = object.Get(ast.StringTerm(key))
		if term == nil {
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
	if p.confined != nil {
		got, err := p.confined.askAboutRecord(ctx, question{Topic: topicDecide, Kind: kind}, recorded)
		return got.Decision, err
	}
	r, err := readRecord(recorded)
	if err != nil {
		return Decision{}, err
	}
	return p.decide(ctx, kind, r.input, p.flags.allow(kind, &r.head), engine.Limits{})
}

// Lacks names the facts, such as input.headers.accept, that the decision can
// depend on but the record does not hold: withheld values, and absent facts of a
// body. The latter are truly absent if the policy that was in force lacks them too.
func (p *Policy) Lacks(ctx context.Context, kind Kind, recorded json.RawMessage) ([]string, error) {
	if p.confined != nil {
		got, err := p.confined.askAboutRecord(ctx, question{Topic: topicLacks, Kind: kind}, recorded)
		return got.Names, err
	}
	r, err := readRecord(recorded)
	if err != nil || p.packages[kind] == nil {
		return nil, err
	}
	lacking := withheld.Lacking(recorded, nil, p.packages[kind].view)
	unknowns := slices.Concat(r.unreadBody(), r.unlistedFields(), r.laterFields(kind), withheld.Shorten(lacking))
	return p.dependsOn(ctx, kind, unknowns, r.input, p.flags.allow(kind, &r.head), engine.Limits{})
}

// dependsOn names those of the unknowns on which the decision can depend.
func (p *Policy) dependsOn(ctx context.Context, kind Kind, unknowns []reads.Path, input *ast.Term, allowedByFlags bool, limits engine.Limits) ([]string, error) {
	key := fmt.Sprintf("%s%q", kind, unknowns)
	planned, ok := p.planners.recorded.Get(key)
	if !ok {
		planned = p.plan(kind, unknowns)
		p.planners.recorded.Add(key, planned)
	}
	if planned == nil {
		return nil, nil
	}
	mask, err := p.depends(ctx, planned, input, allowedByFlags, limits)
	var names []string
	for i, path := range unknowns {
		if mask&(1<<i) != 0 {
			names = append(names, pathName(path))
		}
	}
	slices.Sort(names)
	return names, err
}

func (r record) isPush() bool { return textOf(lookUp(r.input, "git", "operation")) == "push" }

// laterFields returns those that an input now has, and that the record is too old to have or was made without.
func (r record) laterFields(kind Kind) []reads.Path {
	paths := []reads.Path{
		{"sandbox", "marks"}, {"usage", "bytes_sent"}, {"usage", "host", "bytes_sent"}, {"usage", lastMinute}, {"usage", "host", lastMinute},
	}
	if kind == HTTP {
		paths = append(paths, reads.Path{"header_length"})
	}
	if kind == HTTP && strings.Contains(r.head.Host, "github") {
		paths = append(paths, reads.Path{"github"})
	}
	return slices.DeleteFunc(paths, func(path reads.Path) bool { return lookUp(r.input, path...) != absent })
}

func (r record) unreadBody() (paths []reads.Path) {
	if r.head.ContentLength == 0 && lookUp(r.input, findingsPath...) == absent {
		return []reads.Path{findingsPath}
	}
	if r.head.ContentLength == 0 {
		return nil
	}
	if refs, ok := lookUp(r.input, "git", "refs").Value.(*ast.Array); ok && refs.Len() == 0 && r.isPush() {
		paths = append(paths, bodyPaths[0])
	}
	for _, path := range bodyPaths[1:] {
		if lookUp(r.input, path...) == absent && !r.rulesOut(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// unlistedFields returns the path of GraphQL's nested fields, if the record has only those at the root.
func (r record) unlistedFields() []reads.Path {
	if lookUp(r.input, "graphql") == absent || lookUp(r.input, allFieldsPath...) != absent {
		return nil
	}
	return []reads.Path{allFieldsPath}
}

// rulesOut reports whether the record shows that the body is of another type than a fact's.
func (r record) rulesOut(fact reads.Path) bool {
	return fact[0] == "json" && lookUp(r.input, "form") != absent || fact[0] == "form" && lookUp(r.input, "json") != absent
}

// pathName writes a path as Rego would.
func pathName(path reads.Path) string {
	ref := ast.InputRootRef
	for _, key := range path {
		ref = ref.Append(ast.StringTerm(key))
	}
	return strings.ReplaceAll(ref.String(), ast.String(reads.Any).String(), "_")
}
