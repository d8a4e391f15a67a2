package policy

import (
	"slices"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/dns/hostname"
	"postern/policy/internal/lint"
	"postern/policy/internal/reads"
)

// lint finds the conditions that never hold, and those that a guest can step around.
func (p *Policy) lint() []lint.Finding {
	subject := lint.Policy{Modules: p.written, Constant: p.constantAt, AllowsAround: p.allowsAround()}
	for _, kind := range kinds {
		if rules := p.packages[kind]; rules != nil {
			for _, name := range rules.names {
				subject.Asked = append(subject.Asked, ruleRef(kind, name))
			}
		}
	}
	return lint.Rules(subject)
}

// allowsAround returns a [lint.Policy.AllowsAround].
func (p *Policy) allowsAround() func(origin string) bool {
	isOpen := sync.OnceValue(p.leavesPortsOpen)
	allowed := sync.OnceValue(func() (patterns []hostname.Pattern) {
		scope := p.Scope()
		origins := slices.DeleteFunc(scope.Named, func(name string) bool { return !strings.Contains(name, "://") })
		for _, text := range slices.Concat(origins, scope.Hosts, scope.Tunnels, scope.Registries) {
			if pattern, err := hostname.ParsePattern(text); err == nil {
				patterns = append(patterns, pattern)
			}
		}
		return patterns
	})
	return func(origin string) bool {
		target, err := hostname.ParsePattern(origin)
		if err != nil {
			return false
		}
		return isOpen() || slices.ContainsFunc(allowed(), func(other hostname.Pattern) bool {
			return other.MatchHost(target.Host) && other.Port != target.Port
		})
	}
}

// leavesPortsOpen is true if an allow rule of postern.http names no origin and no port. It is also
// true if nothing allows at all, since the policy is then checked without the flags that it is meant for.
func (p *Policy) leavesPortsOpen() bool {
	allowsAny := len(p.flags.hosts[HTTP])+len(p.flags.registries) > 0
	for _, rule := range reads.Rules(p.engine.Compiler, ruleRef(HTTP, "allow")) {
		if rule.Head.Value.Equal(ast.BooleanTerm(false)) && rule.Else == nil {
			continue
		}
		if view := p.conditionsOf(rule); !view.Reaches("origin") && !view.Reaches("port") {
			return true
		}
		allowsAny = true
	}
	return !allowsAny
}

// WarningsIfRedacted lists the rules that read a header, a parameter or a JSON key that is masked under one of names.
func (p *Policy) WarningsIfRedacted(names []string) (warnings Problems) {
	rules := p.packages[HTTP]
	if rules == nil || p.engine == nil || len(names) == 0 {
		return nil
	}
	for _, read := range reads.Guarded(p.engine.Compiler, p.constantAt, rules.rules...) {
		for i, key := range read.Path {
			isNamed := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), key) })
			// That the key is there can still be seen.
			readsValue := read.Depth > reads.Size || i < len(read.Path)-1 && read.Path[i+1] != reads.Any
			if isNamed && readsValue && holdsFreeKeys(read.Path[:i]) {
				warnings.add(read.At, `%s is always "[masked]" here, since redact names %s: take it out of redact, or test only that it is there`, pathName(read.Path[:i+1]), key)
			}
		}
	}
	return warnings.sorted()
}

// holdsFreeKeys is true of the parts of input whose keys the guest chooses.
func holdsFreeKeys(path reads.Path) bool {
	if len(path) == 0 {
		return false
	}
	return slices.Contains([]string{"headers", "query", "form", "json"}, path[0]) || slices.Contains(path, "arguments")
}
