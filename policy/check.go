package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
	"postern/policy/internal/schema"
)

// In Rego a mistyped name is just undefined, and an undefined deny rule lets
// everything through. The checks in this file turn such names into errors.

var packageNames = []string{"postern.http", "postern.tcp", "postern.dns"}

func packageName(p *ast.Package) string { return strings.TrimPrefix(p.Path.String(), "data.") }

func kindOf(p *ast.Package) (Kind, bool) {
	name := packageName(p)
	return Kind(strings.TrimPrefix(name, "postern.")), slices.Contains(packageNames, name)
}

func ruleName(rule *ast.Rule) string { return rule.Head.Ref()[0].String() }

// nearest returns the name that typed is most likely a slip for, or "".
func nearest(typed string, names []string) (best string) {
	limit := min(2, len(typed)/2)
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), name); distance <= limit {
			best, limit = name, distance-1
		}
	}
	return best
}

func suggest(typed string, names []string) string {
	if best := nearest(typed, names); best != "" {
		return "did you mean " + best + "?"
	}
	return "use one of " + strings.Join(names, ", ")
}

func checkPackageName(problems *Problems, p *ast.Package) {
	name := packageName(p)
	switch _, isKind := kindOf(p); {
	case isKind || strings.HasSuffix(name, "_test"):
	case p.Path.HasPrefix(libraryRef):
		problems.add(p.Location, "package %s is reserved for the built-in library: give yours a name outside postern", name)
	case p.Path.HasPrefix(posternRef) || nearest(name, packageNames) != "":
		problems.add(p.Location, "Postern never asks package %s: %s", name, suggest(name, packageNames))
	}
}

// check returns the errors, and keeps the warnings that need the program.
func (p *Policy) check(program *program) (problems Problems) {
	used := referredTo(program.compiler)
	usedPackages := map[string]bool{}
	for rule := range used {
		usedPackages[packageName(rule.Module.Package)] = true
	}
	p.warnings = append(p.warnings, program.lineEnds...)
	for path := range program.own {
		module := program.compiler.Modules[path]
		kind, isKind := kindOf(module.Package)
		for _, rule := range module.Rules {
			name := ruleName(rule)
			switch {
			case isKind && slices.Contains(ruleNames[kind], name) && !slices.Contains(p.packages[kind].names, name):
				p.warnings.add(rule.Location, "another rule uses %s, so it is only a helper, and Postern does not act on it: give the helper another name", name)
			case isKind && slices.Contains(ruleNames[kind], name):
				checkRuleForm(&problems, rule)
			case isKind && !used[rule]:
				problems.add(rule.Location, "nothing refers to %s, and postern.%s has no such rule: %s", name, kind, suggest(name, ruleNames[kind]))
			case !isKind && (name == "allow" || name == "deny") && !used[rule] && !usedPackages[packageName(module.Package)]:
				problems.add(module.Package.Location, "Postern never asks package %s, so its rules do nothing: %s", packageName(module.Package), suggest("", packageNames))
			}
			p.checkDataRefs(&problems, program, rule)
		}
		if rules := p.packages[kind]; isKind && p.guardrail && kind != DNS && !slices.Contains(rules.names, "allow") {
			problems.add(module.Package.Location, `a guardrail must allow too, so this one would refuse everything: add "allow := true" to leave all but its deny rules to the task's policy`)
		}
	}
	p.checkInputPaths(&problems)
	return problems
}

func checkRuleForm(problems *Problems, rule *ast.Rule) {
	name, head := ruleName(rule), rule.Head
	isPlain := len(head.Ref()) == 1 && len(head.Args) == 0
	switch {
	case isSetRule(name) && (!isPlain || head.Value != nil && ast.IsScalar(head.Value.Value)):
		problems.add(rule.Location, `%s is a set of strings: write %[1]s contains "..." if ...`, name)
	case !isSetRule(name) && (!isPlain || head.RuleKind() == ast.MultiValue):
		problems.add(rule.Location, "%s is true or false: write %[1]s if ...", name)
	}
}

// checkDataRefs finds references to rules and data that do not exist. Missing
// data is only a warning, since a policy may be checked without it.
func (p *Policy) checkDataRefs(problems *Problems, program *program, rule *ast.Rule) {
	ast.WalkTerms(rule, func(term *ast.Term) bool {
		ref, ok := term.Value.(ast.Ref)
		if !ok || !ref.HasPrefix(ast.DefaultRootRef) || len(reads.Rules(program.compiler, ref)) > 0 {
			return false
		}
		name, at := ref.StringPrefix(), term.Location
		if at == nil {
			at = rule.Location
		}
		if _, err := program.data.Find(name[1:]); err == nil {
			return false
		}
		isRule := name.HasPrefix(posternRef)
		for _, module := range program.compiler.Modules {
			isRule = isRule || name.HasPrefix(module.Package.Path)
		}
		switch {
		case isRule:
			problems.add(at, "there is no rule %s", name)
		case p.guardrail:
			p.missingData.add(at, "%s is not set, and --data does not reach a guardrail: put it in a data.json or data.yaml beside the Rego, and name their folder as the guardrail", name)
		default:
			p.missingData.add(at, "%s is not set, so this expression is undefined: pass it with --data", name)
		}
		return false
	})
}

// checkInputPaths sees what the type checker cannot: through functions, and
// which kind of traffic a rule serves. A shared rule need suit only one kind.
func (p *Policy) checkInputPaths(problems *Problems) {
	type site struct {
		at   *ast.Location
		path string
	}
	faults, valid := map[site]string{}, map[site]bool{}
	for _, kind := range slices.Backward(kinds) {
		if p.packages[kind] == nil {
			continue
		}
		for _, read := range p.packages[kind].reads {
			here := site{read.At, strings.Join(read.Path, ".")}
			// A budget suits every kind, though only a request has lengths.
			isBudget := read.At != nil && read.At.File == libraryFile("budget")
			if fault := pathFault(kind, read.Path); fault != "" && !isBudget {
				faults[here] = fault
			} else {
				valid[here] = true
			}
		}
	}
	for here, fault := range faults {
		if !valid[here] {
			problems.add(here.at, "%s", fault)
		}
	}
}

func pathFault(kind Kind, path reads.Path) string {
	node, valid := schema.Of(string(kind)).Find(path)
	switch {
	case valid < len(path) && node.Properties != nil:
		return fmt.Sprintf("there is no %s in postern.%s: %s", pathName(path[:valid+1]), kind, suggest(path[valid], slices.Sorted(maps.Keys(node.Properties))))
	case valid < len(path) && path[valid] != reads.Any:
		return fmt.Sprintf("there is no %s: %s is of type %s", pathName(path[:valid+1]), pathName(path[:valid]), node.Type)
	case len(path) > 1 && path[0] == "headers" && path[1] != strings.ToLower(path[1]):
		return fmt.Sprintf("header names are in lower case: write %q", strings.ToLower(path[1]))
	}
	return ""
}
