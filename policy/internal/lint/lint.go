// Package lint finds Rego that compiles and looks right, but does not hold: a condition that
// is never true, or one that a guest can step around. Each finding gives the form that holds.
//
// It reads rules as they were written, so that it can quote them, and follows variables,
// helper rules and constants. Of a value that it cannot follow, it says nothing.
package lint

import (
	"bytes"
	"fmt"
	"regexp"

	"github.com/open-policy-agent/opa/v1/ast"
)

// maxVisits bounds the work, since a helper is walked once for each way that leads to it.
const maxVisits = 100_000

// A Finding is one warning.
type Finding struct {
	At      *ast.Location
	Message string
}

// A Policy is what [Rules] checks.
type Policy struct {
	// Modules are parsed but not compiled. The library is not among them.
	Modules []*ast.Module
	// Asked lists the rules that Postern asks for, such as data.postern.http.deny.
	Asked []ast.Ref
	// Constant returns the fixed value at the start of a reference to data, if there
	// is one, and how many terms of the reference lead to it.
	Constant func(ast.Ref) (value *ast.Term, length int)
	// AllowsAround reports whether an origin's host may be allowed by another scheme or port.
	AllowsAround func(origin string) bool
}

// Rules returns at most one finding for each expression.
func Rules(policy Policy) []Finding {
	l := newLinter(policy)
	for _, ref := range policy.Asked {
		asked := scope{linter: l, passes: effectOf(ref), present: map[string]bool{}}
		asked.rules(l.rulesAt[ref.String()], nil)
	}
	for _, escape := range l.escapes {
		if !l.isClosed(escape.closedBy) {
			l.report(escape.At, "%s", escape.Message)
		}
	}
	if l.visits > maxVisits {
		l.report(nil, "the rules lead to their helpers in more than %d ways, so only a part was checked: simplify them", maxVisits)
	}
	return l.findings
}

type linter struct {
	Policy
	// rulesAt holds the definitions by their full name.
	rulesAt map[string][]*ast.Rule
	visits  int
	// active holds the rules that are being walked. Those named a.b and a.c count as one, so a cycle is possible.
	active   map[*ast.Rule]bool
	findings []Finding
	reported map[*ast.Location]bool
	// escapes are findings, unless the policy turns out to have one of the closures.
	escapes  []escape
	closures []closure
}

func newLinter(policy Policy) *linter {
	l := &linter{Policy: policy, rulesAt: map[string][]*ast.Rule{}, active: map[*ast.Rule]bool{}, reported: map[*ast.Location]bool{}}
	for _, module := range policy.Modules {
		for _, rule := range module.Rules {
			name := module.Package.Path.Extend(rule.Head.Ref()[:1]).String()
			l.rulesAt[name] = append(l.rulesAt[name], rule)
		}
	}
	return l
}

func (l *linter) report(at *ast.Location, format string, args ...any) {
	if !l.reported[at] {
		l.reported[at] = true
		l.findings = append(l.findings, Finding{at, fmt.Sprintf(format, args...)})
	}
}

// definitions returns the rules that a reference to data leads into, and how many of its terms name them.
func (l *linter) definitions(ref ast.Ref) (rules []*ast.Rule, length int) {
	for length = len(ref.StringPrefix()); length > 1; length-- {
		if rules := l.rulesAt[ref[:length].String()]; rules != nil {
			return rules, length
		}
	}
	return nil, 0
}

// global returns what a name that is no variable stands for in a module, or nil.
func (l *linter) global(module *ast.Module, name ast.Var) ast.Ref {
	term := ast.NewTerm(name)
	if ast.RootDocumentNames.Contains(term) {
		return ast.Ref{term}
	}
	for _, imported := range module.Imports {
		if ref, ok := imported.Path.Value.(ast.Ref); ok && imported.Name() == name && ast.RootDocumentNames.Contains(ref[0]) {
			return ref
		}
	}
	if ref := module.Package.Path.Append(ast.StringTerm(string(name))); l.rulesAt[ref.String()] != nil {
		return ref
	}
	return nil
}

// An effect is what it means for the traffic that a condition holds.
type effect int8

const (
	permits   effect = -1
	uncertain effect = 0
	restricts effect = 1
)

func effectOf(asked ast.Ref) effect {
	switch asked[len(asked)-1].Value {
	case ast.String("allow"), ast.String("forward"):
		return permits
	case ast.String("quiet"):
		return uncertain
	}
	return restricts
}

// A piece is a string, or else a line end with the comment and the space around it.
var piece = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|(?:[ \t\r]*(?:#.*)?\n[ \t]*)+`)

// written returns the source text at a location, on one line.
func written(at *ast.Location) string {
	if at == nil {
		return ""
	}
	if !bytes.ContainsRune(at.Text, '\n') {
		return string(at.Text)
	}
	return piece.ReplaceAllStringFunc(string(at.Text), func(found string) string {
		if found[0] == '"' || found[0] == '`' {
			return found
		}
		return " "
	})
}
