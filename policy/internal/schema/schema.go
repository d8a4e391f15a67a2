// Package schema answers questions about the input schemas.
package schema

import (
	"cmp"
	"encoding/json"
	"maps"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
	"postern/rego"
)

var kinds = []string{"http", "tcp", "dns"}

// A Node describes one value.
type Node struct {
	Type       string           `json:"type"`
	Enum       []string         `json:"enum"`
	Properties map[string]*Node `json:"properties"`
	Items      *Node            `json:"items"`
	// Values describes the members of an object whose keys are free.
	Values freeValues `json:"additionalProperties"`
}

// freeValues is empty where the schema has true or false.
type freeValues struct{ node *Node }

func (f *freeValues) UnmarshalJSON(content []byte) error {
	if content[0] != '{' {
		return nil
	}
	return json.Unmarshal(content, &f.node)
}

// Member describes the value at a key, or returns nil if the schema does not. The node may be nil too.
func (n *Node) Member(key string) *Node {
	if n == nil {
		return nil
	}
	return cmp.Or(n.Properties[key], n.Items, n.Values.node)
}

// decode panics on a fault, which can only be in the embedded files.
func decode(kind string, into any) {
	content, err := rego.Files.ReadFile("schemas/" + kind + ".json")
	if err == nil {
		err = json.Unmarshal(content, into)
	}
	if err != nil {
		panic(err)
	}
}

var roots = sync.OnceValue(func() map[string]*Node {
	all := map[string]*Node{}
	for _, kind := range kinds {
		all[kind] = &Node{}
		decode(kind, all[kind])
	}
	return all
})

// Of returns the schema of a kind's input.
func Of(kind string) *Node { return roots()[kind] }

// OfAll returns one schema with the fields of all kinds.
var OfAll = sync.OnceValue(func() *Node {
	all := &Node{Type: "object", Properties: map[string]*Node{}}
	for _, kind := range kinds {
		maps.Copy(all.Properties, Of(kind).Properties)
	}
	return all
})

// Find follows a path as far as it is valid, and returns the number of keys
// that were. The node is nil once the schema has nothing more to say.
func (n *Node) Find(path reads.Path) (node *Node, valid int) {
	for i, key := range path {
		switch {
		case n.Properties[key] != nil:
			n = n.Properties[key]
		case n.Items != nil && key == reads.Any:
			n = n.Items
		case key == reads.Any || n.Type == "" || n.Type == "object" && n.Properties == nil:
			return nil, len(path)
		default:
			return n, i
		}
	}
	return n, len(path)
}

// Union returns one schema with the fields of all kinds, for the type checker.
var Union = sync.OnceValue(func() *ast.SchemaSet {
	properties := map[string]any{}
	for _, kind := range kinds {
		var one struct{ Properties map[string]any }
		decode(kind, &one)
		maps.Copy(properties, one.Properties)
	}
	set := ast.NewSchemaSet()
	set.Put(ast.SchemaRootRef, map[string]any{"type": "object", "additionalProperties": false, "properties": properties})
	return set
})
