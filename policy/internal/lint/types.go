package lint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/internal/text"
)

// Rego compares values of different types with no complaint: they are never equal, and their
// order is that of the types. The type checker sees neither into data nor into input.query.

const membership = "internal.member_2"

var (
	// opposites holds the order for "not", and mirrored the one with the operands swapped.
	opposites = map[string]string{"lt": "gte", "lte": "gt", "gt": "lte", "gte": "lt"}
	mirrored  = map[string]string{"lt": "gt", "lte": "gte", "gt": "lt", "gte": "lte"}

	articled = map[string]string{
		typeArray: "a list", typeBoolean: "true or false", typeNumber: "a number", typeObject: "an object",
		typeSet: "a set", typeString: "a string", "null": "null",
	}
)

func typeOf(constant *ast.Term) string { return ast.ValueName(constant.Value) }

func isCollection(kind string) bool {
	return kind == typeArray || kind == typeSet || kind == typeObject
}

// shown returns a constant for a message.
func shown(constant *ast.Term) string { return text.Shorten(constant.String(), 80) }

func (s scope) checkComparison(operator string, args []value) {
	if len(args) != 2 {
		return
	}
	left, right := args[0], args[1]
	switch {
	case operator == membership:
		s.checkMembership(left, right)
	case operator == "equal", operator == "eq", operator == "neq":
		if left.constants != nil || right.kind() == typeArray {
			left, right = right, left
		}
		s.checkEquality(left, right, s.excludes(operator))
		s.checkLength(operator, left, right)
	case mirrored[operator] != "":
		if left.constants != nil {
			left, right, operator = right, left, mirrored[operator]
		}
		s.checkOrder(left, right)
		s.checkLength(operator, left, right)
	}
}

// mismatch returns a constant that v never equals, because of its type.
func mismatch(v, other value) *ast.Term {
	for _, constant := range other.constants {
		isFallback := v.fallback != nil && constant.Equal(v.fallback)
		if v.kind() != "" && typeOf(constant) != v.kind() && !isFallback {
			return constant
		}
	}
	return nil
}

// isScalar reports whether v is known to be one string, number or truth value.
func (v value) isScalar() bool {
	if v.constants == nil {
		return v.kind() != "" && !isCollection(v.kind())
	}
	return !slices.ContainsFunc(v.constants, func(c *ast.Term) bool { return !ast.IsScalar(c.Value) || typeOf(c) == "null" })
}

// asString returns the text of a scalar, in quotes if it is a number or a truth value.
func (v value) asString() string {
	if constant := v.constant(); constant != nil && typeOf(constant) != typeString {
		return strconv.Quote(constant.String())
	}
	return v.text
}

func (s scope) checkEquality(v, other value, excludes bool) {
	wrong := mismatch(v, other)
	switch {
	case v.kind() == typeArray && other.isScalar() && (wrong != nil || other.constants == nil):
		s.report(s.at, "%s is a list, so it never equals %s: write %s", v.name(), other.text, s.listForm(v, other.asString(), excludes))
	case wrong != nil && typeOf(wrong) == "null" && other.source == "":
		// This is how some ask whether a value is there.
	case wrong != nil && isCollection(typeOf(wrong)) && v.isScalar():
		form := fmt.Sprintf("%s in %s", v.text, other.text)
		if excludes {
			form = "not " + form
		}
		s.report(s.at, "%s is %s, so it never equals %s: write %s", other.text, articled[typeOf(wrong)], v.name(), form)
	case wrong != nil:
		s.reportType(v, wrong, other)
	case v.kind() == typeArray:
		s.checkSpelling(v.items(), other.items())
		if item := other.items().constant(); item != nil {
			s.checkRepeated(v, item.String(), true, excludes)
		}
	default:
		s.checkPath(v, other, excludes)
		s.checkSpelling(v, other)
		s.checkOrigin(v, other, excludes)
		if !excludes {
			s.checkContradiction(v, other)
		}
	}
}

func (s scope) reportType(v value, wrong *ast.Term, other value) {
	s.report(s.at, "%s is %s, and %s%s is not: write %s", v.name(), articled[v.kind()], shown(wrong), other.from(), converted(wrong, v.kind()))
}

// converted returns the constant as one of another type, or else that type's name.
func converted(constant *ast.Term, kind string) string {
	content, isText := constant.Value.(ast.String)
	switch {
	case kind == typeString && (typeOf(constant) == typeNumber || typeOf(constant) == typeBoolean):
		return strconv.Quote(constant.String())
	case kind == typeBoolean && isText && (content == "true" || content == "false"):
		return string(content)
	case kind == typeNumber && isText && numberIn(string(content)) != "":
		return numberIn(string(content))
	}
	return articled[kind]
}

// numberIn reads text such as "1,000" or "2MB", and returns "" for any other.
func numberIn(content string) string {
	content = strings.NewReplacer(",", "", "_", "", " ", "").Replace(strings.ToLower(content))
	scale := 1.0
	if match := sizeForm.FindStringSubmatch(content); match != nil {
		content = match[1]
		if match[2] != "" {
			scale = float64(int64(1) << (10 * (1 + strings.Index("kmgt", match[2]))))
		}
	}
	number, err := strconv.ParseFloat(content, 64)
	if err != nil || strings.Trim(content, "0123456789.-") != "" {
		return ""
	}
	return strconv.FormatFloat(number*scale, 'f', -1, 64)
}

func (s scope) checkOrder(v, other value) {
	const fault = "%s is %s, which has no order with a number: write %s"
	if v.kind() == typeNumber && other.kind() != "" {
		v, other = other, v
	}
	bound := other.constant()
	isNumber := other.kind() == typeNumber || bound != nil && typeOf(bound) == typeNumber
	switch wrong := mismatch(v, other); {
	case isNumber && v.isParameter():
		s.report(s.at, fault, v.name(), "a list", s.forEachItem(v, v.text, "to_number(%s)", s.negated))
	case isNumber && isCollection(v.kind()):
		s.report(s.at, fault, v.name(), articled[v.kind()], s.rewrite(v.text, "count("+v.text+")"))
	case isNumber && (v.name() == "input.time" || v.name() == published):
		s.report(s.at, fault, v.name(), "a string", s.rewrite(v.text, "time.parse_rfc3339_ns("+v.text+")"))
	case isNumber && v.kind() == typeString:
		s.report(s.at, fault, v.name(), "a string", s.rewrite(v.text, "to_number("+v.text+")"))
	case wrong != nil:
		s.reportType(v, wrong, other)
	case v.path != nil && v.kind() == "" && bound != nil && typeOf(bound) == typeString && converted(bound, typeNumber) != articled[typeNumber]:
		s.report(s.at, "%s%s is a string, which every number is below: write %s", shown(bound), other.from(), converted(bound, typeNumber))
	}
}

func (s scope) checkMembership(item, collection value) {
	members := collection.items()
	switch {
	case collection.kind() == typeString:
		s.report(s.at, "%s is a string, and nothing is in one: write %s", collection.name(), s.negation()+fmt.Sprintf("contains(%s, %s)", collection.text, item.text))
	case collection.kind() == typeObject && members.kind() == typeArray && item.isScalar(), collection.holdsFlags() && item.kind() == typeString:
		s.report(s.at, `"in" looks at the values of %s, and not at its keys: write %s%s in object.keys(%s)`, collection.name(), s.negation(), item.text, collection.text)
	case item.kind() == typeArray && members.constants != nil && members.isScalar():
		s.report(s.at, "%s is a list, so it is never one of these: write %s", item.name(), s.forEachItem(item, item.text, "%s", s.negated))
	case collection.constants != nil:
		s.checkCollection(collection)
		s.checkPath(item, members, s.negated)
		s.checkAgainst(item, members)
		s.checkOrigin(item, members, s.negated)
	default:
		s.checkAgainst(members, item)
		if item.constant() != nil {
			s.checkRepeated(collection, item.text, false, s.negated)
		}
	}
}

func (s scope) negation() string { return notIf(s.negated) }

// holdsFlags is true of a constant object such as {"a.example": true}, whose values are no strings.
func (v value) holdsFlags() bool {
	constant := v.constant()
	if constant == nil || typeOf(constant) != typeObject {
		return false
	}
	members := membersOf(constant)
	return len(members) > 0 && !slices.ContainsFunc(members, func(member *ast.Term) bool { return typeOf(member) == typeString })
}

// checkAgainst reads a search for v among constants.
func (s scope) checkAgainst(v, constants value) {
	if wrong := mismatch(v, constants); wrong != nil {
		s.reportType(v, wrong, constants)
	}
	s.checkSpelling(v, constants)
}

// checkCollection is for a value whose members are looked at.
func (s scope) checkCollection(v value) {
	for _, constant := range v.constants {
		if isCollection(typeOf(constant)) {
			continue
		}
		form := "[" + shown(constant) + "]"
		if content, isText := constant.Value.(ast.String); isText {
			var items []*ast.Term
			for item := range strings.FieldsFuncSeq(string(content), func(r rune) bool { return r == ',' || r == ' ' || r == '\n' }) {
				items = append(items, ast.StringTerm(item))
			}
			form = shown(ast.ArrayTerm(items...))
		} else if typeOf(constant) == "null" {
			form = "[]"
		}
		s.report(s.at, "%s%s is not a list: write %s", shown(constant), v.from(), form)
	}
}

// checkKey reads collection[key], whose source is part of operand.
func (s scope) checkKey(collection, key value, operand string) {
	constant := collection.constant()
	isList := collection.kind() == typeArray || constant != nil && typeOf(constant) == typeArray
	isText := key.kind() == typeString || key.constant() != nil && typeOf(key.constant()) == typeString
	switch {
	case isList && isText:
		s.report(s.at, "%s is a list, whose keys are numbers: write %s", collection.name(), s.rewrite(operand, key.text+" in "+collection.text))
	case collection.constants != nil && key.constants == nil:
		s.checkCollection(collection)
		s.checkAgainst(key, collection.keys())
	default:
		s.checkSpelling(collection.keys(), key)
	}
	if s.negated {
		s.checkAbsence(key)
	}
}

// textOperands gives the place of the string that a built-in looks into.
var textOperands = map[string]int{
	"startswith": 0, "endswith": 0, "contains": 0, "lower": 0, "upper": 0, "to_number": 0, "split": 0, "trim_space": 0,
	"regex.match": 1, "glob.match": 2,
}

// checkOperands reads a call of a built-in.
func (s scope) checkOperands(builtin string, args []value) {
	place, takesText := textOperands[builtin]
	if !takesText || place >= len(args) {
		return
	}
	s.checkSwapped(builtin, args)
	subject := args[place]
	if subject.isParameter() && s.inBody {
		s.report(s.at, "%s is a list, and %s takes a string: write %s", subject.name(), builtin, s.forEachItem(subject, subject.text, "%s", s.negated))
	}
	if len(args) > 1 && (builtin == "startswith" || builtin == "endswith" || builtin == "contains") {
		if builtin == "startswith" {
			s.checkPath(subject, args[1], s.negated)
		}
		s.checkAffix(builtin, subject, args[1])
		s.checkStrangers(builtin, subject, args[1])
	}
}
