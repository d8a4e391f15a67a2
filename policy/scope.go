package policy

import (
	"maps"
	"regexp"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// A Scope lists what a policy opens, for people and agents to read. It is no decision.
type Scope struct {
	// Hosts, Tunnels and Registries are what flags allow.
	Hosts, Tunnels, Registries []string
	// Named are the origins and hosts that allow rules spell out, in themselves,
	// their helpers or their data. Each rule has further conditions.
	Named []string
}

var (
	originText = regexp.MustCompile(`^https?://[a-z0-9.-]+(:\d+)?$`)
	hostText   = regexp.MustCompile(`^(\*\.)?([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?$`)
)

// Scope returns each list in order.
func (p *Policy) Scope() Scope {
	flagged := func(kind Kind) (texts []string) {
		for pattern := range p.flags.hosts[kind] {
			texts = append(texts, pattern.String())
		}
		return slices.Sorted(slices.Values(texts))
	}
	named := map[string]bool{}
	if p.confined != nil {
		named = setOf(p.confined.named)
	}
	for _, kind := range []Kind{HTTP, TCP} {
		rules := p.packages[kind]
		if rules == nil {
			continue
		}
		finder := &nameFinder{policy: p, hosts: rules.view.Reaches("host"), seen: map[*ast.Rule]bool{}, found: named}
		for _, rule := range rules.rules {
			if ruleName(rule) == "allow" {
				finder.search(rule)
			}
		}
	}
	return Scope{flagged(HTTP), flagged(TCP), slices.Sorted(maps.Keys(p.flags.registries)), slices.Sorted(maps.Keys(named))}
}

type nameFinder struct {
	policy *Policy
	hosts  bool
	seen   map[*ast.Rule]bool
	found  map[string]bool
}

func (f *nameFinder) search(rule *ast.Rule) {
	if f.seen[rule] {
		return
	}
	f.seen[rule] = true
	ast.NewGenericVisitor(f.visit).Walk(rule)
}

// visit reports whether to skip what is below node.
func (f *nameFinder) visit(node any) bool {
	switch node := node.(type) {
	case *ast.Expr:
		return node.Negated || node.IsCall() && node.Operator().Equal(ast.NotEqual.Ref())
	case ast.String:
		if text := string(node); originText.MatchString(text) || f.hosts && hostText.MatchString(text) {
			f.found[text] = true
		}
	case ast.Ref:
		if !node.HasPrefix(ast.DefaultRootRef) {
			break
		}
		for _, rule := range f.policy.engine.Compiler.GetRules(node.GroundPrefix()) {
			f.search(rule)
		}
		if value, err := f.policy.data.Find(node.StringPrefix()[1:]); err == nil {
			ast.NewGenericVisitor(f.visit).Walk(value)
		}
	}
	return false
}
