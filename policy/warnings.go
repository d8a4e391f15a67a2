package policy

import (
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// Warnings lists what is valid but probably not meant, such as a rule that
// allows every host or a comparison that can never hold.
func (p *Policy) Warnings() Problems {
	warnings := slices.Concat(p.warnings, p.missingData)
	if p.confined != nil {
		return append(warnings, p.confined.warnings...).sorted()
	}
	if p.engine != nil && len(p.packages) == 0 {
		warnings.add(nil, "no package is named postern.http, postern.tcp or postern.dns, so no rule is ever asked")
	} else if p.guardrail && p.packages[HTTP] == nil {
		warnings.add(nil, `this guardrail has no package postern.http, so it refuses all HTTP: add one with "allow := true" if that is not meant`)
	}
	for kind, rules := range p.packages {
		for _, rule := range rules.rules {
			if ruleName(rule) == "allow" && !p.guardrail {
				p.warnOfBreadth(&warnings, kind, rule)
			}
		}
	}
	if p.engine != nil {
		warnings.addFindings(p.lint())
	}
	return warnings.sorted()
}

func (p *Policy) warnOfBreadth(warnings *Problems, kind Kind, rule *ast.Rule) {
	value := rule.Head.Value.Value
	if _, isBoolean := value.(ast.Boolean); !isBoolean && ast.IsConstant(value) {
		warnings.add(rule.Location, "allow must be true or false, so this rule fails every request that it matches")
		return
	} else if value.Compare(ast.Boolean(false)) == 0 && rule.Else == nil {
		if !rule.Body.Equal(ast.NewBody(ast.NewExpr(ast.BooleanTerm(true)))) {
			warnings.add(rule.Location, `allow := false does not stop what a flag such as --allow lets through: write deny contains "REASON" in its place`)
		}
		return
	}
	switch view := p.conditionsOf(rule); {
	case view.Reaches("origin"):
	case !view.Reaches("host"):
		warnings.add(rule.Location, "this rule allows every host: add a condition on %s", map[Kind]string{HTTP: "input.origin", TCP: "input.host"}[kind])
	case !view.Reaches("port"):
		warnings.add(rule.Location, "this rule allows every port: add a condition on %s", map[Kind]string{HTTP: "input.origin or input.port", TCP: "input.port"}[kind])
	}
}

// conditionsOf returns the parts of input that a rule asks to have some value.
func (p *Policy) conditionsOf(rule *ast.Rule) reads.View {
	tree := &reads.Tree{}
	for _, read := range reads.Of(p.engine.Compiler, rule) {
		if !read.Negated && read.Depth == reads.Whole {
			tree.Add(read.Path, read.Depth)
		}
	}
	return reads.View{tree}
}
