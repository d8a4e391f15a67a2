package policy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/tester"

	"postern/policy/internal/lint"
)

func isTestFile(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_test.rego") }

func isTestRule(rule *ast.Rule) bool {
	return strings.HasPrefix(strings.TrimPrefix(ruleName(rule), "todo_"), "test_")
}

// dropTests leaves test files out, so that they change neither decisions nor
// the digest. A rule that was meant to count must not vanish with them.
func (c *contents) dropTests() error {
	var problems Problems
	c.Modules = slices.DeleteFunc(c.Modules, func(m module) bool {
		if !isTestFile(m.Name) {
			return false
		}
		parsed, err := m.parse()
		if err != nil {
			problems.addError(err)
			return true
		}
		kind, _ := kindOf(parsed.Package)
		for _, rule := range parsed.Rules {
			if slices.Contains(ruleNames[kind], ruleName(rule)) {
				problems.add(rule.Location, "a _test.rego file is not enforced, so this %s would do nothing: move it, or rename the file", ruleName(rule))
			}
		}
		return true
	})
	if len(problems) > 0 {
		return problems.sorted()
	}
	return nil
}

// testWarnings finds inputs in tests that no request has. Faults of syntax are reported elsewhere.
func (c *contents) testWarnings() (warnings Problems) {
	var modules []*ast.Module
	for _, m := range c.Modules {
		if !isTestFile(m.Name) && !strings.Contains(m.Text, "test_") {
			continue
		}
		if parsed, err := m.parse(); err == nil {
			modules = append(modules, parsed)
		}
		warnings = append(warnings, m.checkLineEnds()...)
	}
	for rule, findings := range lint.TestInputs(modules) {
		if isTestRule(rule) || isTestFile(rule.Location.File) {
			warnings.addFindings(findings)
		}
	}
	return warnings
}

// A TestReport holds the results of a policy's Rego tests.
type TestReport struct {
	Tests []TestResult `json:"tests"`
	// Files covers the policy's own files, but neither its tests nor the library.
	Files []FileCoverage `json:"files"`
	// Coverage is the percentage of those files' lines that the tests ran.
	Coverage float64 `json:"coverage"`
}

// A TestResult is about one test.
type TestResult struct {
	Name string `json:"name"`
	File string `json:"file"`
	Line int    `json:"line"`
	// Outcome is "pass", "fail", "error" or "skip".
	Outcome string `json:"outcome"`
	// Message holds an error, and Output what the test printed.
	Message string `json:"message,omitempty"`
	Output  string `json:"output,omitempty"`
}

// FileCoverage is about one file.
type FileCoverage struct {
	File     string  `json:"file"`
	Coverage float64 `json:"coverage"`
	// Missed lists the lines that no test ran.
	Missed []int `json:"missed"`
}

// Test checks a policy as [Load] does, then runs its test_ rules with the same
// built-ins. As in a decision, a built-in that fails is an error. Flags play no part.
func Test(ctx context.Context, sources Sources) (*TestReport, error) {
	if _, err := Load(ctx, sources); err != nil {
		return nil, err
	}
	c, _, err := sources.read()
	if err != nil {
		return nil, err
	}
	program, err := newProgram(c, builtInLibrary)
	if err != nil {
		return nil, err
	}
	compiler, err := program.newCompiler(ctx, testLibrary)
	if err != nil {
		return nil, err
	}
	wrongInputs := lint.TestInputs(program.written())
	coverage := cover.New()
	results, err := tester.NewRunner().SetCompiler(compiler.WithEnablePrintStatements(true)).SetStore(program.store).
		SetModules(program.own).SetCoverageQueryTracer(coverage).CapturePrintOutput(true).StrictBuiltinErrors(true).RunTests(ctx, nil)
	if err != nil {
		return nil, asProblems(err).sorted()
	}
	report := &TestReport{Tests: []TestResult{}, Files: []FileCoverage{}}
	for result := range results {
		report.Tests = append(report.Tests, testResult(result))
	}
	report.addWrongInputs(wrongInputs)
	slices.SortFunc(report.Tests, func(a, b TestResult) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	report.addCoverage(coverage.Report(program.own), program.own)
	return report, ctx.Err()
}

func testResult(result *tester.Result) TestResult {
	r := TestResult{
		Name: strings.TrimPrefix(result.Package, "data.") + "." + result.Name,
		File: result.Location.File, Line: result.Location.Row, Outcome: "pass", Output: string(result.Output),
	}
	switch {
	case result.Error != nil:
		r.Outcome, r.Message = "error", result.Error.Error()
	case result.Skip:
		r.Outcome = "skip"
	case result.Fail:
		r.Outcome = "fail"
	}
	return r
}

// addWrongInputs makes an error of each test, or helper of tests, that gives an input which no request has.
func (r *TestReport) addWrongInputs(wrong map[*ast.Rule][]lint.Finding) {
	for rule, findings := range wrong {
		at := rule.Location
		index := slices.IndexFunc(r.Tests, func(t TestResult) bool { return t.File == at.File && t.Line == at.Row })
		if index < 0 && isTestFile(at.File) {
			index = len(r.Tests)
			r.Tests = append(r.Tests, TestResult{Name: packageName(rule.Module.Package) + "." + ruleName(rule), File: at.File, Line: at.Row})
		}
		if index >= 0 && r.Tests[index].Outcome != "skip" {
			r.Tests[index].Outcome, r.Tests[index].Message = "error", findings[0].Message
		}
	}
}

func (r *TestReport) addCoverage(report cover.Report, modules map[string]*ast.Module) {
	var covered, total int
	for _, path := range slices.Sorted(maps.Keys(modules)) {
		file := report.Files[path]
		if file == nil || isTestFile(path) {
			continue
		}
		missed := []int{}
		for _, span := range file.NotCovered {
			for row := span.Start.Row; row <= span.End.Row; row++ {
				missed = append(missed, row)
			}
		}
		slices.Sort(missed)
		r.Files = append(r.Files, FileCoverage{path, file.Coverage, slices.Compact(missed)})
		covered, total = covered+file.CoveredLines, total+file.CoveredLines+file.NotCoveredLines
	}
	r.Coverage = 100 * float64(covered) / float64(max(total, 1))
}
