package policy

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/engine"
	"postern/policy/internal/partial"
	"postern/policy/internal/reads"
)

// BodyFacts is a set of the facts that come from a request's body.
type BodyFacts uint8

// The body facts: input.git.refs, input.json, input.graphql, input.mcp, input.model,
// input.findings, which a request with no body has too, and input.form.
const (
	BodyGitRefs BodyFacts = 1 << iota
	BodyJSON
	BodyGraphQL
	BodyMCP
	BodyModel
	BodyFindings
	BodyForm
	// BodyJSONOrForm stands for both, where the rules that read one also read the other.
	// BodyJSON and BodyForm each say that a body of the other type would escape a rule.
	BodyJSONOrForm
)

// bodyPaths is in the order of the bits.
var bodyPaths = []reads.Path{{"git", "refs"}, {"json"}, {"graphql"}, {"mcp"}, {"model"}, findingsPath, formPath}

var findingsPath, formPath = reads.Path{"findings"}, reads.Path{"form"}

// namedFacts are given only to rules that spell their names. Rules that read all
// of the input would else have requests refused for facts that they know nothing of.
var namedFacts = []reads.Path{findingsPath, formPath, allFieldsPath}

// A plan is a package's rules, prepared for some unknowns.
type plan struct {
	// all is for any input. afterFlags leaves out allow, for when a flag settles that.
	all, afterFlags []*partial.Rule
	// footprint is that of the rules that can read an unknown. Only plans for bodies have one.
	footprint
	rules []*ast.Rule
}

type planners struct {
	// push and other are for requests whose body has not been read. They are
	// nil if the policy reads none of that body's facts.
	push, other *plan
	// recorded holds plans for what records lack.
	recorded *lru.Cache[string, *plan]
}

func (p *Policy) planBodies() {
	// The size is valid, so there is no error.
	p.planners.recorded, _ = lru.New[string, *plan](256)
	if p.packages[HTTP] != nil {
		p.planners.push = p.planBody(bodyPaths)
		p.planners.other = p.planBody(append([]reads.Path{nil}, bodyPaths[1:]...))
	}
}

func (p *planners) forBody(isPush bool) *plan {
	if isPush {
		return p.push
	}
	return p.other
}

func (p *Policy) planBody(unknowns []reads.Path) *plan {
	planned := p.plan(HTTP, unknowns)
	if planned == nil {
		return nil
	}
	planned.footprint = p.packages[HTTP].footprint
	if p.confined == nil {
		planned.footprint = p.footprintOf(HTTP, planned.rules)
	}
	planned.fields = slices.DeleteFunc(slices.Clone(planned.fields), func(f field) bool { return f.fact != nil })
	return planned
}

// plan returns nil if no unknown is ever read.
func (p *Policy) plan(kind Kind, unknowns []reads.Path) *plan {
	rules, read := p.packages[kind], make([]reads.Path, len(unknowns))
	for i, path := range unknowns {
		if path != nil && rules.view.Reaches(path...) && !p.overlooks(path) {
			read[i] = path
		}
	}
	if !slices.ContainsFunc(read, func(path reads.Path) bool { return path != nil }) {
		return nil
	}
	if p.confined != nil {
		// The child has the real one.
		return &plan{}
	}
	planner, planned := partial.NewPlanner(p.engine.Compiler, read), &plan{}
	for _, name := range rules.names {
		rule := planner.Plan(ruleRef(kind, name))
		if !rule.ReadsUnknown() {
			continue
		}
		planned.rules = append(planned.rules, reads.Rules(p.engine.Compiler, ruleRef(kind, name))...)
		planned.all = append(planned.all, rule)
		if name != "allow" {
			planned.afterFlags = append(planned.afterFlags, rule)
		}
	}
	return planned
}

// overlooks reports whether path is one of namedFacts, and no module has its name.
func (p *Policy) overlooks(path reads.Path) bool {
	if p.confined != nil || !slices.ContainsFunc(namedFacts, func(named reads.Path) bool { return slices.Equal(named, path) }) {
		return false
	}
	name, isNamed := ast.String(path[len(path)-1]), false
	for _, module := range p.engine.Compiler.Modules {
		ast.WalkTerms(module, func(term *ast.Term) bool {
			isNamed = isNamed || name.Equal(term.Value)
			return isNamed
		})
	}
	return !isNamed
}

func (p *Policy) depends(ctx context.Context, planned *plan, input *ast.Term, allowedByFlags bool, limits engine.Limits) (partial.Mask, error) {
	session := p.engine.Start(ctx, input, limits)
	defer session.Close()
	mask := partial.Depends(session.Solve, planned.asked(allowedByFlags))
	return mask, session.Err()
}

func (planned *plan) asked(allowedByFlags bool) []*partial.Rule {
	if allowedByFlags {
		return planned.afterFlags
	}
	return planned.all
}

// Needs returns the body facts that the decision on an HTTP request can depend
// on. It may name one too many, but never one too few. Only a push, as in.Git
// shows it before its refs are read, can need [BodyGitRefs]. For an upgrade, they
// are the facts that any of its messages can need.
func (p *Policy) Needs(ctx context.Context, in *Input) (BodyFacts, error) {
	isPush := in.Git != nil && in.Git.Operation == "push"
	planned := p.planners.forBody(isPush)
	if planned == nil {
		return 0, nil
	}
	if in.Upgrade != "" && in.ContentLength == 0 {
		if facts := planned.laterNeeds(in); facts != 0 {
			return facts, nil
		}
	}
	allowedByFlags := p.flags.allow(HTTP, in)
	var key []byte
	if p.memory != nil {
		buffer := keyBuffers.Get().(*[maxKeyBytes]byte)
		defer keyBuffers.Put(buffer)
		key = planned.appendKey(strconv.AppendBool(buffer[:0], isPush), in, allowedByFlags)
		if facts, known := p.memory.needs.recall(key); known {
			return facts, nil
		}
	}
	facts, err := p.evaluateNeeds(ctx, planned, in, allowedByFlags)
	if err != nil {
		return 0, fmt.Errorf("cannot tell whether the body matters: %w", err)
	}
	if key != nil {
		p.memory.needs.keep(key, facts)
	}
	return facts, nil
}

// changing are the fields in which a message can differ from its upgrade.
var changing = []reads.Path{{"content_length"}, {"header_length"}, {"usage"}, {"time"}, {"sandbox", "marks"}}

// laterNeeds returns all the facts that the rules for an upgrade's origin read, if they also read what can change.
func (planned *plan) laterNeeds(upgrade *Input) (facts BodyFacts) {
	var view reads.View
	canChange := false
	for _, b := range planned.branches {
		if b.guard.Admits(guardOf(upgrade)) {
			view = append(view, b.tree)
			canChange = canChange || len(b.thresholds) > 0
		}
	}
	if !canChange && !slices.ContainsFunc(changing, func(path reads.Path) bool { return view.Reaches(path...) }) {
		return 0
	}
	for bit, path := range bodyPaths {
		if BodyFacts(1<<bit) != BodyGitRefs && view.Reaches(path...) {
			facts |= 1 << bit
		}
	}
	return facts
}

func (p *Policy) evaluateNeeds(ctx context.Context, planned *plan, in *Input, allowedByFlags bool) (BodyFacts, error) {
	if p.confined != nil {
		head := *in
		head.JSON, head.GraphQL, head.MCP, head.Model, head.body = nil, nil, nil, nil, nil
		head.Findings, head.Form = nil, nil
		got, err := p.askAbout(ctx, question{Topic: topicNeeds, Kind: HTTP}, &head)
		return got.Needs, err
	}
	input, err := inputTerm(in, planned.fields)
	if err != nil {
		return 0, err
	}
	return p.needs(ctx, planned, input, allowedByFlags)
}

func (p *Policy) needs(ctx context.Context, planned *plan, input *ast.Term, allowedByFlags bool) (BodyFacts, error) {
	mask, err := p.depends(ctx, planned, input, allowedByFlags, engine.Limits{FewValues: true})
	facts := BodyFacts(mask)
	if err != nil || facts&bothTypes != bothTypes {
		return facts, err
	}
	types, err := p.bodyTypes(ctx, planned, input, allowedByFlags)
	return facts&^bothTypes | types, err
}

const bothTypes = BodyJSON | BodyForm

// bodyTypes looks at each of allow, deny and the others by itself: an allow that
// reads forms must not open a way around a deny that reads only JSON.
func (p *Policy) bodyTypes(ctx context.Context, planned *plan, input *ast.Term, allowedByFlags bool) (types BodyFacts, err error) {
	// A rule that passes the input to object.get seems to depend on all of it, but its reads are known better.
	read := planned.typesRead(reads.Guard{Origin: textOf(lookUp(input, "origin")), Host: textOf(lookUp(input, "host")), Method: textOf(lookUp(input, "method"))})
	session := p.engine.Start(ctx, input, engine.Limits{FewValues: true})
	defer session.Close()
	for _, rule := range planned.asked(allowedByFlags) {
		own := BodyFacts(partial.Depends(session.Solve, []*partial.Rule{rule})) & read
		if own == bothTypes {
			own = BodyJSONOrForm
		}
		types |= own
	}
	return types, session.Err()
}

func (planned *plan) typesRead(request reads.Guard) (types BodyFacts) {
	for _, b := range planned.branches {
		view := reads.View{b.tree}
		if b.guard.Admits(request) && view.Reaches("json") {
			types |= BodyJSON
		}
		if b.guard.Admits(request) && view.Reaches(formPath...) {
			types |= BodyForm
		}
	}
	return types
}
