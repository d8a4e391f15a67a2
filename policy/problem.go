package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/lint"
	"postern/policy/internal/source"
)

// A Problem is a fault in a policy, or a warning. Line is 0 if it is about a
// whole file, and File is empty if it is about the whole policy.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	switch {
	case p.File == "":
		return p.Message
	case p.Line == 0:
		return p.File + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
}

// Problems is the error of a policy that cannot be loaded. It prints one per line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, problem := range ps {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

func (ps *Problems) addAt(file string, line int, message string) {
	*ps = append(*ps, Problem{file, line, message})
}

func (ps *Problems) add(at *ast.Location, format string, args ...any) {
	at = cmp.Or(at, &ast.Location{})
	ps.addAt(at.File, at.Row, fmt.Sprintf(format, args...))
}

func (ps *Problems) addFindings(findings []lint.Finding) {
	for _, finding := range findings {
		ps.add(finding.At, "%s", finding.Message)
	}
}

// addError takes what the parser, the compiler and the file reader return.
func (ps *Problems) addError(err error) {
	if problems, ok := errors.AsType[Problems](err); ok {
		*ps = append(*ps, problems...)
	} else if fault, ok := errors.AsType[*source.Error](err); ok {
		ps.addAt(fault.File, fault.Line, fault.Err.Error())
	} else if faults, ok := errors.AsType[ast.Errors](err); ok {
		for _, fault := range faults {
			ps.add(fault.Location, "%s", describe(fault))
		}
	} else if fault, ok := errors.AsType[*ast.Error](err); ok {
		ps.add(fault.Location, "%s", describe(fault))
	} else {
		ps.add(nil, "%v", err)
	}
}

func asProblems(err error) Problems {
	var problems Problems
	problems.addError(err)
	return problems
}

func (ps Problems) sorted() Problems {
	slices.SortFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(ps)
}

// describe puts one of OPA's errors on one line, with the next step if we know it.
func describe(fault *ast.Error) string {
	if name, ok := strings.CutPrefix(fault.Message, "undefined function "); ok {
		if builtin := ast.BuiltinMap[name]; builtin != nil {
			return name + " is not available: a decision may depend only on the input and the policy, so use input.time or --data"
		}
	}
	switch details := fault.Details.(type) {
	case *ast.RefErrInvalidDetail:
		if have, ok := details.Ref[details.Pos].Value.(ast.String); ok && len(details.OneOf) > 0 {
			var names []string
			for _, value := range details.OneOf {
				names = append(names, strings.Trim(value.String(), `"`))
			}
			return fmt.Sprintf("there is no field %s in %s: %s", have, strings.TrimPrefix(fault.Message, "undefined ref: "), suggest(string(have), names))
		}
	case *ast.ParserErrorDetail:
		return fmt.Sprintf("%s, in: %.120s", fault.Message, strings.TrimSpace(details.Line))
	case nil:
		return fault.Message
	}
	return fault.Message + " (" + strings.Join(strings.Fields(strings.Join(fault.Details.Lines(), "; ")), " ") + ")"
}
