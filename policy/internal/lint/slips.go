package lint

import (
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// The conditions in this file are sound Rego that says something other than it seems to.

// checkContradiction reads `v == other`. The conditions of a body must all hold, so two values for one field never do.
func (s scope) checkContradiction(v, other value) {
	_, isRef := v.term.Value.(ast.Ref)
	if !isRef || v.path == nil || slices.Contains(v.path, reads.Any) || !ast.IsScalar(other.term.Value) {
		return
	}
	earlier := s.equals[v.name()]
	if earlier != nil && !earlier.Equal(other.term) {
		s.report(s.at, "%s is never both %s and %s: in the place of both conditions, write %s in {%[2]s, %[3]s}", v.name(), earlier, other.term, v.text)
	}
	s.equals[v.name()] = other.term
}

// checkSwapped finds a call with the request's text where the constant belongs, and the reverse.
func (s scope) checkSwapped(builtin string, args []value) {
	place := textOperands[builtin]
	var pattern int
	switch builtin {
	case "startswith", "endswith":
		pattern = 1
	case "regex.match", "glob.match":
	default:
		return
	}
	if max(place, pattern) >= len(args) || args[place].constant() == nil || args[pattern].path == nil {
		return
	}
	var texts []string
	for _, arg := range args {
		texts = append(texts, arg.text)
	}
	texts[place], texts[pattern] = texts[pattern], texts[place]
	s.report(s.at, "the operands of %s are the wrong way round: write %s%[1]s(%[3]s)", builtin, s.negation(), strings.Join(texts, ", "))
}

// checkPath reads a comparison of v with whole paths, or with their starts.
func (s scope) checkPath(v, paths value, excludes bool) {
	name := v.name()
	if name != "input.path" && name != "input.raw_path" {
		return
	}
	for _, path := range paths.texts() {
		switch prefix, isPattern := strings.CutSuffix(strings.Replace(path, "/**", "/*", 1), "/*"); {
		case isPattern && !strings.Contains(prefix, "*"):
			s.report(s.at, "the * in %q%s is no wildcard here: write %sstartswith(input.path, %q)", path, paths.from(), notIf(excludes), spellPath(prefix+"/"))
		case name == "input.raw_path" && s.effect == restricts && !excludes && !strings.Contains(path, "%") && !strings.Contains(path, "//"):
			s.report(s.at, "a request that percent-encodes a letter escapes a rule on input.raw_path: write %s", s.rewrite(v.text, "input.path"))
		}
	}
}

func notIf(excludes bool) string {
	if excludes {
		return "not "
	}
	return ""
}

// checkStrangers finds a test of a host's start or end that a stranger's host passes too.
// That does no harm in a rule that restricts, whose fault is rather to match too little.
func (s scope) checkStrangers(builtin string, v, affixes value) {
	name := v.name()
	if name != "input.host" && name != "input.origin" {
		return
	}
	for _, affix := range affixes.texts() {
		switch {
		case s.passes == restricts && name == "input.origin" && builtin == "endswith" && !strings.Contains(affix, ":") && !s.negated:
			s.report(s.at, "another port escapes a rule on the end of input.origin: write %s", s.rewrite(v.text, "input.host"))
		case affix == "", s.passes == restricts:
		case builtin == "endswith" && !strings.HasPrefix(affix, ".") && !strings.HasPrefix(affix, ":"):
			s.report(s.at, "this also matches evil%s: begin the suffix%s with a dot", affix, affixes.from())
		case builtin == "startswith" && !strings.HasSuffix(affix, "://") && !strings.HasSuffix(affix, ":"), builtin == "contains":
			s.report(s.at, "this also matches %s.evil.example: compare the whole of %s", affix, name)
		}
	}
}
