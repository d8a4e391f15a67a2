package lint_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/lint"
	"postern/rego"
	"postern/test/fixture"
	"postern/test/want"
)

// askingAll takes every rule of the modules for one that restricts.
func askingAll(modules ...*ast.Module) lint.Policy {
	policy := lint.Policy{Modules: modules, Constant: func(ast.Ref) (*ast.Term, int) { return nil, 0 }, AllowsAround: func(string) bool { return false }}
	for _, module := range modules {
		for _, rule := range module.Rules {
			policy.Asked = append(policy.Asked, module.Package.Path.Extend(rule.Head.Ref()[:1]))
		}
	}
	return policy
}

// The library is the largest body of Rego at hand, and is known to hold.
func TestTheLibraryHasNoConditionThatNeverHolds(t *testing.T) {
	var modules []*ast.Module
	for _, name := range fixture.Must(fs.Glob(rego.Files, "lib/*.rego")) {
		if !strings.HasSuffix(name, "_test.rego") {
			modules = append(modules, fixture.Must(ast.ParseModule(name, string(fixture.Must(rego.Files.ReadFile(name))))))
		}
	}
	want.Equal(t, len(modules) > 5, true)
	for _, finding := range lint.Rules(askingAll(modules...)) {
		if !strings.Contains(finding.Message, "escapes") && !strings.Contains(finding.Message, "gets around") {
			t.Errorf("%v: %s", finding.At, finding.Message)
		}
	}
}

func TestAWalkThatIsCutShortSaysSo(t *testing.T) {
	text := "package p\n"
	for i := range 40 {
		text += fmt.Sprintf("r%d if { r%d; r%[2]d }\n", i, i+1)
	}
	findings := lint.Rules(askingAll(ast.MustParseModule(text + "r40 if input.port == 1")))
	want.Equal(t, len(findings), 1)
	want.Has(t, findings[0].Message, "only a part was checked")
}

func TestInputsThatLeadBackToThemselvesAreFollowedOnce(t *testing.T) {
	module := ast.MustParseModule("package p\n" + `a := object.union(b, {"orign": 1})` + "\nb := a\ntest_a if true with input as a")
	want.Equal(t, len(lint.TestInputs([]*ast.Module{module})[module.Rules[2]]), 1)
}
