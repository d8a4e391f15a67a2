// Package learn writes a small policy from the decisions in an audit log.
package learn

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/text"
	"postern/policy"
)

const (
	// Past maxNames first segments or repositories, a rule names none.
	maxNames   = 8
	maxRefused = 50
)

// A Learner collects decisions.
type Learner struct {
	rules   map[shape]*rule
	refused map[string]int
}

// A shape is a kind of traffic with one place, which one rule can cover.
type shape struct {
	kind audit.Kind
	// place and what are the rule's fixed conditions.
	place, what string
	// field is the one whose values the rule lists.
	field string
}

type rule struct {
	names, methods map[string]bool
	inTask         bool
}

// New returns a learner that has seen nothing.
func New() *Learner { return &Learner{rules: map[shape]*rule{}, refused: map[string]int{}} }

// Add learns from one record.
func (l *Learner) Add(r *audit.Record) error {
	if r.Decision == audit.Deny {
		line := auditlog.Subject(r) + ": " + strings.Join(r.Reasons, "; ")
		if l.refused[line] == 0 && len(l.refused) >= maxRefused {
			line = "others"
		}
		l.refused[line]++
	}
	if !auditlog.ExpectsResult(r) || auditlog.StaysInside(r) {
		return nil
	}
	for _, recorded := range auditlog.Inputs(r) {
		var in reading
		if err := json.Unmarshal(recorded, &in); err != nil {
			return fmt.Errorf("record %d of %s: %w", r.Seq, r.Sandbox, err)
		}
		l.allow(r.Kind, in)
	}
	return nil
}

// A reading is the part of an input that every record keeps whole.
type reading struct {
	Host, Origin, Method string
	Port                 uint16
	Segments             []string
	Git                  *policy.Git
	Registry             *policy.Registry
	Sandbox              struct{ Phase string }
}

func (l *Learner) allow(kind audit.Kind, in reading) {
	key := shape{kind: kind, place: "input.origin == " + quote(in.Origin)}
	name := ""
	method := ""
	reads := in.Method == http.MethodGet || in.Method == http.MethodHead
	switch {
	case kind == audit.KindTCP:
		key.place = "input.host == " + quote(in.Host)
		key.what = fmt.Sprint("input.port == ", in.Port)
	case in.Git != nil:
		key.what = "input.git.operation == " + quote(in.Git.Operation)
		key.field = "input.git.repo"
		name = in.Git.Repo
	case in.Registry != nil && (in.Registry.Operation == "metadata" || in.Registry.Operation == "download"):
		key.what = "input.registry.ecosystem == " + quote(in.Registry.Ecosystem) + "\n\t" + `input.registry.operation in {"metadata", "download"}`
	case len(in.Segments) == 0:
		key.what = `input.path == "/"`
		method = in.Method
	case reads:
		key.field = "input.segments[0]"
		name = in.Segments[0]
		method = in.Method
	default:
		// Each write keeps its own paths.
		key.what = "input.method == " + quote(in.Method)
		key.field = "input.path"
		name = "/" + strings.Join(in.Segments, "/")
	}
	r := l.rules[key]
	if r == nil {
		r = &rule{names: map[string]bool{}, methods: map[string]bool{}}
		l.rules[key] = r
	}
	r.inTask = r.inTask || in.Sandbox.Phase != "setup"
	if len(r.names) <= maxNames {
		r.names[name] = true
	}
	if method != "" {
		r.methods[method] = true
	}
}

// A Result holds one Rego file for each package.
type Result struct {
	HTTP    string   `json:"http"`
	TCP     string   `json:"tcp"`
	Refused []string `json:"refused"`
}

// Result writes the policy.
func (l *Learner) Result() Result {
	result := Result{HTTP: l.module(audit.KindHTTP), TCP: l.module(audit.KindTCP), Refused: []string{}}
	if strings.Contains(result.TCP, "allow if") {
		result.HTTP += "\n# Tunnels were used too: `postern policy learn --package tcp` prints their file.\n"
	}
	if len(l.refused) > 0 {
		result.HTTP += "\n# Refused, and not allowed here:\n"
	}
	for _, line := range slices.Sorted(maps.Keys(l.refused)) {
		result.Refused = append(result.Refused, line)
		result.HTTP += fmt.Sprintf("# %.300s (%s)\n", text.Line(line), auditlog.Count(l.refused[line], "time"))
	}
	return result
}

func (l *Learner) module(kind audit.Kind) string {
	var rules []string
	for key, r := range l.rules {
		if key.kind == kind {
			rules = append(rules, "\nallow if {\n\t"+strings.Join(r.conditions(key), "\n\t")+"\n}\n")
		}
	}
	slices.Sort(rules)
	if len(rules) == 0 {
		rules = []string{"\n# Nothing was allowed.\ndefault allow := false\n"}
	}
	return "package postern." + string(kind) + "\n" + strings.Join(rules, "")
}

func (r *rule) conditions(key shape) []string {
	lines := []string{key.place}
	if len(r.methods) > 0 {
		lines = append(lines, oneOf("input.method", r.methods))
	}
	if key.what != "" {
		lines = append(lines, key.what)
	}
	if key.field != "" && len(r.names) <= maxNames {
		lines = append(lines, oneOf(key.field, r.names))
	}
	if !r.inTask {
		lines = append(lines, `input.sandbox.phase == "setup"`)
	}
	return lines
}

func oneOf(field string, values map[string]bool) string {
	var quoted []string
	for _, value := range slices.Sorted(maps.Keys(values)) {
		quoted = append(quoted, quote(value))
	}
	if len(quoted) == 1 {
		return field + " == " + quoted[0]
	}
	return field + " in {" + strings.Join(quoted, ", ") + "}"
}

// quote keeps a guest's text a string, in Rego and in a terminal.
func quote(value string) string {
	encoded, _ := json.Marshal(value) // Any string can be.
	return text.SafeJSON(encoded)
}
