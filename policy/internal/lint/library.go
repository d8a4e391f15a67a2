package lint

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/schema"
)

// A parameter checks one argument of a library function.
type parameter func(s scope, function string, arg value)

// The library evens out case and the like. These find what it cannot, and fails on.
var (
	hostsParameter    = listOf(spelled(spellListedHost))
	originParameter   = spelled(spellOrigin)
	findingsParameter = listOf(spelled(spellFinding))
	textParameter     = spelled(func(text string) string { return text })
	repoParameter     = spelled(func(repo string) string {
		if strings.Contains(repo, "/") {
			return repo
		}
		return "OWNER/" + repo
	})
)

// parameters lists those of the library's functions.
var parameters = map[string][]parameter{
	"http.host_in":                        {hostsParameter},
	"http.to_host":                        {hostsParameter},
	"http.path_under":                     {spelled(spellPrefix)},
	"http.path_matches":                   {textParameter},
	"github.fetch":                        {repoParameter},
	"github.push":                         {repoParameter, textParameter},
	"github.read":                         {repoParameter},
	"github.open_pull_request":            {repoParameter},
	"github.open_pull_request_from":       {repoParameter, repoParameter},
	"github.search":                       {repoParameter},
	"github.comment":                      {repoParameter},
	"registry.read":                       {ecosystemParameter, textParameter},
	"budget.exceeded":                     {limitsParameter},
	"budget.exceeded_for_host":            {limitsParameter},
	"budget.exceeded_per_minute":          {limitsParameter},
	"budget.exceeded_per_minute_for_host": {limitsParameter},
	"mcp.session":                         {textParameter},
	"mcp.call":                            {textParameter, listOf(textParameter)},
	"mcp.call_with":                       {textParameter, listOf(textParameter)},
	"model.anthropic":                     {originParameter},
	"model.openai":                        {originParameter},
	"model.gemini":                        {originParameter},
	"model.anthropic_accepting":           {originParameter, findingsParameter},
	"model.openai_accepting":              {originParameter, findingsParameter},
	"model.gemini_accepting":              {originParameter, findingsParameter},
	"model.stays_in_guest":                {findingsParameter},
	"model.refusals":                      {findingsParameter},
}

// narrowFunctions give the advice for a rule that restricts with one of them.
var narrowFunctions = map[string]string{
	"s3.read":       "use s3.to_bucket, with a condition on input.method",
	"s3.write":      "use s3.to_bucket, with a condition on input.method",
	"s3.copy":       "use s3.to_bucket, with a condition on input.method",
	"mcp.call":      "compare input.host and input.mcp.tool",
	"mcp.call_with": "compare input.host, input.mcp.tool and input.mcp.arguments",
}

func (s scope) checkLibraryCall(function string, operator *ast.Term, args []value) {
	for i, check := range parameters[function] {
		if i < len(args) {
			check(s, function, args[i])
		}
	}
	// These are narrow on purpose, which suits a rule that allows.
	switch {
	case s.effect != restricts || s.negated:
	case function == "http.host_in":
		name := operator.String()
		s.report(s.at, "plain HTTP or another port escapes http.host_in: write %s", s.rewrite(name, strings.TrimSuffix(name, "host_in")+"to_host"))
	case narrowFunctions[function] != "":
		s.report(s.at, "%s holds only for a call that is safe to allow, so any other escapes this rule: %s", function, narrowFunctions[function])
	case function == "github.push" && len(args) == 2:
		s.report(s.at, `a push that also holds a tag, a deletion or another branch escapes github.push: write `+
			`input.git.repo == lower(%s); some ref in input.git.refs; startswith(ref.name, concat("", ["refs/heads/", %s]))`, args[0].text, args[1].text)
	}
}

// spelled is a string in the form that spell gives.
func spelled(spell func(string) string) parameter {
	return func(s scope, function string, arg value) {
		for _, constant := range arg.constants {
			content, isText := constant.Value.(ast.String)
			if !isText {
				s.report(s.at, "%s takes a string here, and %s%s is not one", function, shown(constant), arg.from())
			} else if right := spell(string(content)); right != string(content) {
				s.report(s.at, "%s%s is not spelled as %s expects: write %q", shown(constant), arg.from(), function, right)
			}
		}
	}
}

// listOf is a collection, or one string in the place of one.
func listOf(item parameter) parameter {
	return func(s scope, function string, arg value) {
		texts := arg.texts()
		switch {
		case arg.holdsFlags():
			s.report(s.at, "%s looks at the values of %s, and not at its keys: write %s", function, arg.text, s.rewrite(arg.text, "object.keys("+arg.text+")"))
		case len(texts) == 1 && len(arg.constants) == 1 && !strings.ContainsAny(texts[0], ", "):
			item(s, function, arg)
		default:
			s.checkCollection(arg)
			item(s, function, arg.items())
		}
	}
}

func spellListedHost(host string) string {
	evened := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(host)), "https://")
	evened = strings.Trim(strings.TrimSuffix(strings.TrimSuffix(evened, "/"), "."), "[]")
	if right := spellHost(host); right != evened {
		return right
	}
	return host
}

func spellPrefix(prefix string) string {
	if end := strings.IndexAny(prefix, "*?#"); end >= 0 {
		return spellPath(prefix[:end])
	}
	return prefix
}

func spellFinding(finding string) string {
	if origin, isURL := strings.CutPrefix(finding, "url:"); isURL && strings.HasPrefix(strings.ToLower(origin), "http") {
		return "url:" + spellOrigin(origin)
	} else if !strings.Contains(finding, ":") {
		return "tool:" + finding
	}
	return finding
}

func ecosystemParameter(s scope, function string, arg value) {
	textParameter(s, function, arg)
	known := schema.OfAll().Member("registry").Member("ecosystem").Enum
	for _, name := range arg.texts() {
		if !slices.Contains(known, strings.ToLower(name)) {
			s.report(s.at, "there is no ecosystem %q%s: write %s", name, arg.from(), oneOf(name, known))
		}
	}
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|b)$`)

func limitsParameter(s scope, function string, arg value) {
	var counters []string
	for name, node := range schema.OfAll().Member("usage").Properties {
		if node.Type != typeObject {
			counters = append(counters, name)
		}
	}
	slices.Sort(counters)
	for _, constant := range arg.constants {
		limits, isObject := constant.Value.(ast.Object)
		if !isObject {
			s.report(s.at, `%s takes an object, and %s%s is not one: write one such as {"requests": 1000}`, function, shown(constant), arg.from())
			continue
		}
		limits.Foreach(func(key, limit *ast.Term) {
			if fault := limitFault(strings.Trim(key.String(), `"`), limit, counters, arg.from()); fault != "" {
				s.report(s.at, "%s", fault)
			}
		})
	}
}

func limitFault(counter string, limit *ast.Term, counters []string, from string) string {
	content, isText := limit.Value.(ast.String)
	isSize := isText && sizeForm.MatchString(strings.ToLower(string(content)))
	switch {
	case !slices.Contains(counters, counter):
		return fmt.Sprintf("there is no counter %q%s: write %s", counter, from, oneOf(counter, counters))
	case typeOf(limit) == typeNumber, isSize && strings.HasPrefix(counter, "bytes_"):
		return ""
	case isSize:
		return fmt.Sprintf("%s%s is a size, and %s does not count bytes: write a number", shown(limit), from, counter)
	}
	return fmt.Sprintf("%s%s is no limit for %s: write %s", shown(limit), from, counter, converted(limit, typeNumber))
}
