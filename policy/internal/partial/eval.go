package partial

import (
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// A Solver calls each for every solution of a query over the known input.
type Solver func(query ast.Body, each func(topdown.QueryResult) error) error

// An outcome says whether something holds, whatever the unknowns are.
type outcome uint8

const (
	undefined outcome = iota
	// untrue is undefined or false.
	untrue
	maybe
	always
)

type result struct {
	outcome outcome
	mask    Mask
}

type run struct {
	solve Solver
	done  map[*Rule]result
}

// Depends returns the unknowns that the value of any of the rules can depend on.
func Depends(solve Solver, rules []*Rule) (mask Mask) {
	r := run{solve, map[*Rule]result{}}
	for _, rule := range rules {
		if rule.mask&^mask != 0 {
			mask |= r.rule(rule, nil, true).mask
		}
	}
	return mask
}

// rule skips work that cannot change the mask if maskOnly is set.
func (r run) rule(rule *Rule, args []*ast.Term, maskOnly bool) (sum result) {
	for _, chain := range rule.definitions {
		isKnown := !slices.ContainsFunc(chain, func(b *body) bool { return b.mask != 0 })
		if maskOnly && isKnown && (sum.mask == 0 || !rule.uniform) {
			break
		}
		for _, branch := range chain {
			got := r.body(branch, args)
			sum.mask |= got.mask
			switch {
			case got.outcome == undefined:
			case branch.isFalse:
				sum.outcome = max(sum.outcome, untrue)
			case got.outcome == always && rule.uniform:
				return result{outcome: always}
			default:
				sum.outcome = maybe
			}
			if got.outcome == always {
				break
			}
		}
	}
	if rule.partOfData {
		sum.outcome = maybe
	}
	return sum
}

var errEnough = errors.New("further solutions would add nothing")

func (r run) body(b *body, args []*ast.Term) (sum result) {
	query := make(ast.Body, 0, len(b.params)+len(b.known))
	for i, param := range b.params {
		query = append(query, ast.Equality.Expr(param, args[i]))
	}
	query = append(query, b.known...)
	each := func(solution topdown.QueryResult) error {
		got := r.steps(b, solution)
		sum = result{max(sum.outcome, got.outcome), sum.mask | got.mask}
		if sum.mask == b.mask && (sum.outcome == always || sum.outcome == maybe && b.mask != 0) {
			return errEnough
		}
		return nil
	}
	var err error
	if len(query) == 0 {
		err = each(nil)
	} else {
		err = r.solve(query, each)
	}
	if err != nil && !errors.Is(err, errEnough) {
		// A step that was left out may have guarded the expression that failed.
		return result{maybe, b.mask}
	}
	return sum
}

func (r run) steps(b *body, solution topdown.QueryResult) result {
	sum := result{always, b.head}
	for _, s := range b.steps {
		got := r.step(s, solution)
		if got.outcome == undefined {
			return result{}
		}
		sum = result{min(sum.outcome, got.outcome), sum.mask | got.mask}
	}
	return sum
}

func (r run) step(s step, solution topdown.QueryResult) result {
	sum := result{maybe, s.direct}
	for _, closure := range s.closures {
		sum.mask |= r.body(closure, plug(closure.params, solution)).mask
	}
	for _, u := range s.uses {
		got, ok := r.done[u.rule]
		if !ok {
			got = r.rule(u.rule, plug(u.args, solution), false)
			if len(u.args) == 0 {
				r.done[u.rule] = got
			}
		}
		fails := got.outcome == undefined || s.bare && got.outcome == untrue
		// An unknown argument may be undefined, so that the call is never made.
		holds := s.bare && got.outcome == always && s.direct == 0
		switch {
		case fails && !s.negated, holds && s.negated:
			return result{}
		case fails || holds:
			return result{outcome: always}
		}
		sum.mask |= got.mask
	}
	return sum
}

// plug puts a solution's values in the place of variables.
func plug(terms []*ast.Term, solution topdown.QueryResult) []*ast.Term {
	plugged := make([]*ast.Term, len(terms))
	for i, term := range terms {
		if name, ok := term.Value.(ast.Var); ok && solution[name] != nil {
			plugged[i] = solution[name]
			continue
		}
		plugged[i] = term
		if term.IsGround() {
			continue
		}
		// The function returns no error, and so neither does the walk.
		value, _ := ast.TransformVars(term.Copy().Value, func(name ast.Var) (ast.Value, error) {
			if bound := solution[name]; bound != nil {
				return bound.Value, nil
			}
			return name, nil
		})
		plugged[i] = ast.NewTerm(value.(ast.Value))
	}
	return plugged
}
