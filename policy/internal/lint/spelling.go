package lint

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/dns/hostname"
)

const headerName = "a header's name"

// spellings give, for some values, the only spelling that input ever has.
var spellings = map[string]func(string) string{
	"input.host":             spellHost,
	"input.origin":           spellOrigin,
	"input.method":           spellMethod,
	"input.type":             strings.ToUpper,
	"input.upgrade":          strings.ToLower,
	"input.path":             spellDecodedPath,
	"input.raw_path":         spellPath,
	"input.git.repo":         spellRepo,
	"input.git.refs[_].name": spellRef,
	"input.segments[_]":      func(segment string) string { return strings.TrimPrefix(segment, "/") },
	headerName:               func(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") },
	"lower":                  strings.ToLower,
	"upper":                  strings.ToUpper,
}

// spellHost keeps the * of a pattern.
func spellHost(host string) string {
	rest := host
	if _, after, ok := strings.Cut(rest, "://"); ok {
		rest = after
	}
	rest, _, _ = strings.Cut(strings.TrimSpace(rest), "/")
	if strings.HasPrefix(rest, ".") {
		rest = "*" + rest
	}
	if canonical, err := hostname.Canonical(rest); err == nil {
		return canonical
	}
	pattern, err := hostname.ParsePattern(rest)
	switch {
	case err != nil:
		return strings.ToLower(host)
	case pattern.Subdomains:
		return "*." + pattern.Host
	}
	return pattern.Host
}

func spellOrigin(origin string) string {
	scheme, rest, ok := strings.Cut(strings.ToLower(strings.TrimSpace(origin)), "://")
	if !ok {
		scheme, rest = "https", origin
	}
	authority, _, _ := strings.Cut(rest, "/")
	pattern, err := hostname.ParsePattern(scheme + "://" + authority)
	if err != nil || pattern.Subdomains {
		return origin
	}
	return hostname.Origin(scheme, pattern.Host, pattern.Port)
}

func spellMethod(method string) string {
	method = strings.ToUpper(strings.TrimSpace(method))
	common := []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions}
	if near := nearest(method, common, 1); near != "" {
		return near
	}
	return method
}

func spellPath(path string) string {
	if path == "*" {
		return path
	}
	if strings.HasPrefix(path, "https://") || strings.HasPrefix(path, "http://") {
		_, rest, _ := strings.Cut(path, "://")
		_, path, _ = strings.Cut(rest, "/")
	}
	path, _, _ = strings.Cut(path, "?")
	return "/" + strings.TrimPrefix(path, "/")
}

func spellDecodedPath(path string) string {
	path = spellPath(path)
	if decoded, err := url.PathUnescape(path); err == nil {
		return decoded
	}
	return path
}

func spellRepo(repo string) string {
	repo = strings.ToLower(strings.TrimSpace(repo))
	if _, after, ok := strings.Cut(repo, "://"); ok {
		_, repo, _ = strings.Cut(after, "/")
	}
	return strings.TrimSuffix(strings.Trim(repo, "/"), ".git")
}

func spellRef(name string) string {
	if strings.HasPrefix(name, "refs/") {
		return name
	}
	return "refs/heads/" + name
}

// spellMark corrects a slip for a mark that this policy sets. Any other may be a guardrail's.
func (l *linter) spellMark(mark string) string {
	var marks []string
	for _, rule := range l.rulesAt["data.postern.http.mark"] {
		if key := rule.Head.Key; key != nil {
			marks = append(marks, value{constants: []*ast.Term{key}}.texts()...)
		}
	}
	if slices.Contains(marks, mark) {
		return mark
	}
	return cmp.Or(nearest(mark, marks, min(1, len(mark)/5)), mark)
}

// nearest returns the name that typed is most likely a slip for, or "".
func nearest(typed string, names []string, limit int) (best string) {
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(name)); distance <= limit {
			best, limit = name, distance-1
		}
	}
	return best
}

// oneOf returns the name to write in the place of typed, or else all of them.
func oneOf(typed string, names []string) string {
	if best := nearest(typed, names, min(2, len(typed)/2)); best != "" {
		return fmt.Sprintf("%q", best)
	}
	return "one of " + strings.Join(names, ", ")
}

// texts returns the constants that are strings.
func (v value) texts() (texts []string) {
	for _, constant := range v.constants {
		if content, ok := constant.Value.(ast.String); ok {
			texts = append(texts, string(content))
		}
	}
	return texts
}

// checkSpelling reads a comparison of v with constants, for equality.
func (s scope) checkSpelling(v, constants value) {
	if v.node == nil {
		return
	}
	name := v.name()
	spell := spellings[cmp.Or(v.spelling, name)]
	if v.spelling == headerName {
		name = headerName
	} else if name == "input.sandbox.marks[_]" {
		spell = s.spellMark
	}
	for _, content := range constants.texts() {
		switch {
		case v.fallback != nil && v.fallback.Equal(ast.StringTerm(content)):
		case v.node.Enum != nil && !slices.Contains(v.node.Enum, content):
			s.report(s.at, "%s is never %q%s: write %s", name, content, constants.from(), oneOf(content, v.node.Enum))
		case (name == "input.host" || name == "input.origin") && (strings.Contains(content, "*") || strings.HasPrefix(content, ".")):
			s.reportWildcard(name, content, constants)
		case name == "input.method" && strings.ContainsAny(content, ",|"):
			s.report(s.at, `%s is one method, so it is never %q%s: use "in" with a set of methods`, name, content, constants.from())
		case name == headerName && replacedHeaders[content] != "":
			s.report(s.at, "policy never sees the header %s: use %s", content, replacedHeaders[content])
		case spell != nil && spell(content) != content && isMisspelled(name, content):
			s.report(s.at, "%s is never %q%s: write %q", name, content, constants.from(), spell(content))
		case isMasked(v) && content != "[masked]":
			s.report(s.at, "%s is masked, so it is never %q: use input.credentials, or test only that the header is there", name, content)
		}
	}
}

// isMisspelled lets a header's name have underscores, unless it is a well-known one with dashes.
func isMisspelled(name, content string) bool {
	dashed := []string{"content_type", "content_encoding", "content_length", "user_agent", "accept_encoding"}
	return name != headerName || content != strings.ToLower(content) || slices.Contains(dashed, content)
}

// replacedHeaders are taken out of a request before policy sees it.
var replacedHeaders = map[string]string{
	"host": "input.host", "x-forwarded-host": "input.host", "upgrade": "input.upgrade", "connection": "input.upgrade",
	"transfer-encoding": "input.content_length",
}

// isMasked knows the headers that are masked whatever the configuration says, and that rules often name.
func isMasked(v value) bool {
	return len(v.path) == 4 && v.path[1] == "headers" && slices.Contains([]string{"authorization", "cookie", "x-api-key"}, v.path[2])
}

func (s scope) reportWildcard(name, pattern string, constants value) {
	function := "http.to_host"
	if s.passes == permits {
		function = "http.host_in"
	}
	hosts := fmt.Sprintf("{%q}", spellHost(pattern))
	if name == "input.host" && len(constants.constants) > 1 {
		hosts = cmp.Or(constants.source, ast.SetTerm(constants.constants...).String())
	}
	s.report(s.at, "%s is never the pattern %q%s: import data.postern.lib.http, and write %s%s(%s)", name, pattern, constants.from(), s.negation(), function, hosts)
}

// checkAffix reads a call of startswith, endswith or contains.
func (s scope) checkAffix(builtin string, v, affixes value) {
	name := v.name()
	for _, affix := range affixes.texts() {
		right := affix
		switch {
		case name == "input.host" && strings.Contains(affix, "/"):
			right = spellHost(affix)
		case name == "input.origin" && builtin == "startswith" && !strings.HasPrefix(strings.ToLower(affix), "http"):
			right = "https://" + strings.ToLower(affix)
		case name == "input.host", name == "input.origin":
			right = strings.ToLower(strings.TrimPrefix(affix, "*"))
		case name == "input.git.repo", v.spelling == "lower", v.spelling == headerName:
			right = strings.ToLower(affix)
		case name == "input.method", v.spelling == "upper":
			right = strings.ToUpper(affix)
		case builtin != "startswith" && (name == "input.path" || name == "input.raw_path") && len(affix) > 1 && strings.Contains(affix, "?"):
			s.report(s.at, "%s ends before the query, so it never matches %q%s: use input.query", name, affix, affixes.from())
		case isMasked(v):
			s.checkSpelling(v, affixes)
		case builtin != "startswith" || affix == "":
		case name == "input.path", name == "input.raw_path":
			right = spellings[name](affix)
		case name == "input.git.refs[_].name" && affix != "refs":
			right = spellRef(affix)
		}
		if right != affix {
			s.report(s.at, "%s never matches %q%s: write %q", name, affix, affixes.from(), right)
		}
	}
}

// checkOrigin reads a comparison of v with constants, for equality. An origin
// is the safe thing to allow, but there are other ways to the same host.
func (s scope) checkOrigin(v, origins value, excludes bool) {
	if v.name() != "input.origin" || s.effect != restricts || excludes {
		return
	}
	texts := origins.texts()
	escaped := slices.IndexFunc(texts, func(origin string) bool { return strings.HasPrefix(origin, "https://") && s.AllowsAround(origin) })
	if escaped < 0 {
		return
	}
	hosts := ast.NewSet()
	for _, origin := range texts {
		hosts.Add(ast.StringTerm(spellHost(origin)))
	}
	form := "input.host in " + shown(ast.NewTerm(hosts))
	if hosts.Len() == 1 {
		form = "input.host == " + hosts.Slice()[0].String()
	}
	s.report(s.at, "plain HTTP or another port escapes a rule on %q%s: write %s", texts[escaped], origins.from(), form)
}
