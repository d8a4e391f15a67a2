package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// The conditions in this file hold for the request that their author had in mind. A guest gets
// around them: it leaves a value out, sends it twice, or does not declare a length.

// An escape is a finding that another condition of the policy can make void.
type escape struct {
	Finding
	closedBy closure
}

// A closure says that the policy looks out for a part of input that is absent, repeated or unknown.
type closure struct {
	against string
	path    reads.Path
}

const (
	absent   = "absent"
	repeated = "repeated"
	unknown  = "unknown"
)

func (l *linter) escape(at *ast.Location, closedBy closure, format string, args ...any) {
	l.escapes = append(l.escapes, escape{Finding{at, fmt.Sprintf(format, args...)}, closedBy})
}

func (l *linter) close(against string, path reads.Path) {
	if !l.isClosed(closure{against, path}) {
		l.closures = append(l.closures, closure{against, path})
	}
}

func (l *linter) isClosed(wanted closure) bool {
	return slices.ContainsFunc(l.closures, func(c closure) bool {
		return c.against == wanted.against && slices.EqualFunc(c.path, wanted.path, func(a, b string) bool { return a == b || a == reads.Any })
	})
}

// An absence is a reference to a part of input that a request may lack.
type absence struct {
	at   *ast.Location
	part value
	// operand is the text at that location. It means the keys below base.
	operand, base string
	keys          []*ast.Term
	// fallback is the default that the author gave, if any.
	fallback string
}

// withDefault returns a form of the reference that is always defined.
func (a *absence) withDefault(fallback string) string {
	return fmt.Sprintf("object.get(%s, %s, %s)", a.base, ast.ArrayTerm(a.keys...), fallback)
}

// orElse returns the value's text, with a default if it may be absent.
func (v value) orElse(fallback string) string {
	if v.absence == nil || v.absence.part.name() != v.name() {
		return v.text
	}
	return v.absence.withDefault(fallback)
}

const published = "input.registry.published"

// mayLack is not true of facts such as input.git: a rule that reads one is about that kind of request.
func (v value) mayLack(member value) bool {
	name := member.name()
	return v.node == nil || v.node.Properties == nil || name == "input.json" || name == published
}

// isRepeated is true of a list in which the guest chooses the order, and every item counts.
func (v value) isRepeated() bool {
	return v.path != nil && v.kind() == typeArray && v.name() != "input.segments" && v.name() != "input.graphql.all_fields[_].path"
}

// isParameter is true of the values of one query parameter, header or form field.
func (v value) isParameter() bool {
	return v.isRepeated() && len(v.path) == 3 && slices.Contains([]string{"query", "headers", "form"}, v.path[1])
}

// A pick is one item of a repeated value, taken by its index.
type pick struct {
	scope scope
	list  value
	// operand is the whole reference as it was written, and rest what follows the index in it.
	operand, rest string
}

// excludes reports whether the expression holds for all values but some.
func (s scope) excludes(operator string) bool { return s.negated != (operator == "neq") }

func (s scope) checkEscapes(operator string, args []value) {
	// A third operand takes the result, so the expression tests nothing.
	if operator == "neq" && len(args) != 2 {
		return
	}
	isEquality := operator == "equal" || operator == "eq"
	excludes := s.excludes(operator)
	for i, arg := range args {
		s.checkPick(arg, excludes)
		switch {
		case arg.absence == nil:
		case s.negated && isEquality && s.staysBelowNot(arg):
		case operator == "neq" && !s.negated && isEmpty(args[1-i].constant()):
			s.notePresent(arg)
		case operator == "neq" && !s.negated:
			s.checkInequality(arg, args[1-i])
		case s.negated, arg.absence.part.name() == published:
			s.checkAbsence(arg)
		default:
			s.notePresent(arg)
		}
	}
	if operator == membership && !s.negated {
		s.noteKey(args[0], args[1])
	}
}

// staysBelowNot is false of an operand that is worked out before the "not" in front of it.
func (s scope) staysBelowNot(v value) bool {
	switch term := v.term.Value.(type) {
	case ast.Var:
		_, isLocal := s.vars[term]
		return !isLocal
	case ast.Call:
		return false
	}
	return true
}

// isEmpty is true of the values with which a comparison only asks whether something is there.
func isEmpty(constant *ast.Term) bool {
	return constant != nil && slices.Contains([]string{"null", `""`, "[]", "{}", "false", "0"}, constant.String())
}

// checkTruth reads an expression that is only a value.
func (s scope) checkTruth(v value) {
	if !s.negated {
		s.notePresent(v)
		return
	}
	if s.effect == restricts && v.path != nil && s.staysBelowNot(v) {
		s.close(absent, v.path)
	}
	if empty := emptyForms[v.name()]; empty != "" && v.path != nil {
		s.report(s.at, "%s is always there, so this never holds: write "+empty, v.name(), v.text)
	}
}

// emptyForms test the fields that are empty, and not absent, if there is nothing to say.
var emptyForms = map[string]string{
	"input.upgrade": `%s == ""`, "input.content_length": "%s == 0", "input.query": "count(%s) == 0",
	"input.credentials": "count(%s) == 0", "input.sandbox.marks": "count(%s) == 0",
}

func (s scope) notePresent(v value) {
	if v.absence == nil {
		return
	}
	for part := v.absence.part; len(part.path) > 0; part.path = part.path[:len(part.path)-1] {
		s.present[part.name()] = true
	}
}

// noteKey reads `KEY in object.keys(OBJECT)`.
func (s scope) noteKey(key, keys value) {
	if call, ok := keys.term.Value.(ast.Call); ok && len(call) == 2 && s.operator(call) == "object.keys" {
		s.notePresent(value{absence: &absence{part: s.resolve(call[1]).at(key)}})
	}
}

func (s scope) noteCounted(list value) {
	if !list.isRepeated() {
		return
	}
	s.close(repeated, list.path)
	if list.fallback != nil {
		s.close(absent, list.path)
	}
}

func (s scope) checkInequality(v, other value) {
	ref, isRef := v.term.Value.(ast.Ref)
	if isRef && v.absence.at == s.at && v.absence.base == ref[0].String() && other.constant() != nil {
		s.reportAbsence(v.absence, fmt.Sprintf("not %s == %s", v.text, other.text))
	} else {
		s.checkAbsence(v)
	}
}

// checkAbsence is for an operand without which the expression should hold, and does not.
func (s scope) checkAbsence(v value) {
	a := v.absence
	if a == nil {
		return
	}
	fallback := `""`
	switch {
	case a.fallback != "":
		fallback = a.fallback
	case a.part.kind() == typeArray:
		fallback = "[]"
	}
	s.reportAbsence(a, strings.Replace(written(a.at), a.operand, a.withDefault(fallback), 1))
}

func (s scope) reportAbsence(a *absence, form string) {
	name := a.part.name()
	if s.effect != restricts || s.present[name] {
		return
	}
	// One warning is enough for a rule that names the part again.
	s.present[name] = true
	closedBy := closure{absent, a.part.path}
	if name == published {
		s.escape(a.at, closedBy, `a version with no date escapes this rule: add deny contains "no date" if { input.registry.operation == "download"; not %s }`, name)
		return
	}
	// An item is there only if its list is.
	if last := len(a.part.path) - 1; a.part.pick != nil && a.part.path[last] == reads.Any {
		closedBy.path = a.part.path[:last]
	}
	s.escape(a.at, closedBy, "a request with no %s escapes this rule: write %s", name, form)
}

func (s scope) checkPick(v value, excludes bool) {
	p := v.pick
	if p == nil {
		return
	}
	advice := fmt.Sprintf(`add deny contains "repeated" if count(%s) > 1`, p.list.name())
	if p.scope.inBody {
		p.scope.effect = s.effect
		advice = "write " + p.scope.forEachItem(p.list, p.operand, "%s"+strings.ReplaceAll(p.rest, "%", "%%"), excludes)
	}
	s.escape(p.scope.at, closure{repeated, p.list.path}, "%s can hold several values, and this reads only one: %s", p.list.name(), advice)
}

// forEachItem rewrites the expression so that no item of a list escapes. The format gives what replaces operand.
func (s scope) forEachItem(list value, operand, format string, excludes bool) string {
	with := func(item string) string { return s.rewrite(operand, fmt.Sprintf(format, item)) }
	switch {
	case s.effect == permits && excludes && (s.negated || strings.Contains(written(s.at), "!=")):
		return fmt.Sprintf("every item in %s { %s }", list.orElse("[]"), with("item"))
	case s.effect == permits:
		return fmt.Sprintf("count(%s) == 1; %s", list.text, with(list.text+"[0]"))
	case excludes:
		return fmt.Sprintf("some item in %s; %s", list.orElse(`[""]`), with("item"))
	}
	return fmt.Sprintf("some item in %s; %s", list.text, with("item"))
}

// checkRepeated reads a comparison of a parameter's values with one string: as the whole
// list if isExact, and else as a member. A rule that restricts a value must look for it
// among all, and one that permits a value must see that it is the only one.
func (s scope) checkRepeated(list value, item string, isExact, excludes bool) {
	if list.name() == "input.sandbox.marks" && isExact && s.effect == restricts && !excludes {
		s.report(s.at, "a sandbox with one more mark escapes this rule: write %s in %s", item, list.text)
	}
	if !list.isParameter() || s.effect == uncertain || isExact == s.wantsExact(excludes) {
		return
	}
	// Clients repeat headers in good faith, and servers read all of them.
	if !isExact && list.path[1] == "headers" && !excludes {
		return
	}
	s.escape(s.at, closure{repeated, list.path}, "a request that repeats %s gets around this: write %s", list.name(), s.listForm(list, item, excludes))
}

func (s scope) wantsExact(excludes bool) bool { return (s.effect == permits) != excludes }

// listForm compares a list with one item, in the way that holds for this rule.
func (s scope) listForm(list value, item string, excludes bool) string {
	switch isExact := s.wantsExact(excludes); {
	case isExact && excludes:
		return fmt.Sprintf("not %s == [%s]", list.text, item)
	case isExact:
		return fmt.Sprintf("%s == [%s]", list.text, item)
	case excludes:
		return fmt.Sprintf("not %s in %s", item, list.orElse("[]"))
	}
	return fmt.Sprintf("%s in %s", item, list.text)
}

// checkLength reads `length OPERATOR bound`. The length of a streamed body is -1, which is below every limit.
func (s scope) checkLength(operator string, length, bound value) {
	if length.name() != "input.content_length" || bound.constant() == nil {
		return
	}
	if s.negated {
		operator = cmp.Or(opposites[operator], operator)
	}
	sign := ast.Compare(bound.constant(), ast.IntNumberTerm(0))
	isAbove, isBelow := operator == "gt" || operator == "gte", operator == "lt" || operator == "lte"
	const fault = "input.content_length is -1 for a body that is streamed, which gets around this: write "
	switch closedBy := (closure{unknown, length.path}); {
	case sign < 0, sign == 0 && (operator == "lt" || operator == "gte"):
		s.close(unknown, length.path)
	case isAbove && s.effect == restricts:
		s.escape(s.at, closedBy, fault+"true in {%s < 0, %[1]s %s %s}", length.text, ast.BuiltinMap[operator].Infix, bound.text)
	case isBelow && s.effect == permits:
		s.escape(s.at, closedBy, fault+"%s >= 0; %s", length.text, written(s.at))
	}
}
