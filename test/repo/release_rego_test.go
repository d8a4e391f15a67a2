package repo

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/test/fixture"
	"postern/test/want"
)

// listRego lists the library's rules, but for those whose names start with _, and the input's fields.
func listRego(t *testing.T, tree fs.FS) []string {
	var lines []string
	for _, name := range fixture.Must(fs.Glob(tree, "lib/*.rego")) {
		if strings.HasSuffix(name, "_test.rego") {
			continue
		}
		module := fixture.Must(ast.ParseModule(name, string(fixture.Must(fs.ReadFile(tree, name)))))
		for _, rule := range module.Rules {
			if ref := rule.Head.Ref().GroundPrefix().String(); !strings.HasPrefix(ref, "_") {
				lines = append(lines, fmt.Sprintf("%s.%s/%d", module.Package.Path, ref, len(rule.Head.Args)))
			}
		}
	}
	for _, name := range fixture.Must(fs.Glob(tree, "schemas/*.json")) {
		var input schema
		want.NoError(t, json.Unmarshal(fixture.Must(fs.ReadFile(tree, name)), &input))
		lines = append(lines, input.list(strings.TrimSuffix(path.Base(name), ".json")+" input")...)
	}
	return lines
}

// A schema is the part of a JSON Schema that a policy depends on.
type schema struct {
	Type       json.RawMessage
	Properties map[string]schema
	Items      *schema
}

func (s schema) list(name string) []string {
	lines := []string{name}
	if s.Type != nil {
		lines[0] += " " + strings.Join(strings.Fields(string(s.Type)), "")
	}
	for property, inner := range s.Properties {
		lines = append(lines, inner.list(name+"."+property)...)
	}
	if s.Items != nil {
		lines = append(lines, s.Items.list(name+"[]")...)
	}
	return lines
}

func TestOnlyABreakInRegoIsReported(t *testing.T) {
	list := func(rules, properties string) []string {
		return listRego(t, fstest.MapFS{
			"lib/a.rego":        {Data: []byte("package a\n" + rules)},
			"schemas/http.json": {Data: []byte(`{"properties": {` + properties + `}}`)},
		})
	}
	const rules, properties = "f(x) := x\n_private := 1", `"port": {"type": "integer"}`
	for _, c := range []struct {
		rules, properties string
		gone              []string
	}{
		{"g(x) := x", properties, []string{"data.a.f/1"}},
		{"f(x, y) := x + y", properties, []string{"data.a.f/1"}},
		{rules, "", []string{`http input.port "integer"`}},
		{rules, `"port": {"type": "string"}`, []string{`http input.port "integer"`}},
		{"f(y) := y\nadded := 1", properties + `, "added": {}`, nil},
	} {
		want.Equal(t, missing(list(rules, properties), list(c.rules, c.properties)), c.gone)
	}
}
