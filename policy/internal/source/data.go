package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
	"go.yaml.in/yaml/v3"

	"postern/internal/text"
	"postern/policy/internal/jsonterm"
)

// Data is the document that Rego calls data.
type Data map[string]any

// Add merges a JSON or YAML file in, below the given keys. No file may replace
// a value from another.
func (d Data) Add(file string, below []string, content []byte) error {
	content = text.Clean(content)
	value, err := decode(file, content)
	if err != nil {
		fault := &Error{File: file, Err: err}
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && extension(file) == ".json" {
			fault.Line = 1 + bytes.Count(content[:min(int(syntax.ByteOffset), len(content))], []byte("\n"))
			fault.Err = fmt.Errorf("invalid JSON: %w", syntax.Err)
		}
		return fault
	}
	for _, key := range slices.Backward(below) {
		value = map[string]any{key: value}
	}
	object, ok := value.(map[string]any)
	if !ok {
		return &Error{File: file, Err: errors.New(`the top level must be an object, such as {"hosts": [...]}, which Rego reads as data.hosts`)}
	}
	if _, ok := object["postern"]; ok {
		return &Error{File: file, Err: errors.New("data.postern is reserved for rules and the library: use another key")}
	}
	if err := merge(d, object, "data"); err != nil {
		return &Error{File: file, Err: err}
	}
	return nil
}

func decode(file string, content []byte) (any, error) {
	if extension(file) != ".json" {
		var err error
		content, err = yamlToJSON(content)
		if err != nil {
			return nil, err
		}
	}
	term, err := jsonterm.Parse(content)
	if err != nil {
		return nil, err
	}
	return ast.JSON(term.Value)
}

func yamlToJSON(content []byte) ([]byte, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var document, next yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty: write {} if there is no data")
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&next); !errors.Is(err, io.EOF) && (err != nil || next.Content[0].Tag != "!!null") {
		return nil, errors.New("the file holds more than one YAML document: remove the --- between them")
	}
	keepText(&document)
	var value any
	if err := document.Decode(&value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// keepText makes strings of keys and dates, since JSON has no other form for them.
func keepText(node *yaml.Node) {
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if child.Kind == yaml.ScalarNode && (child.Tag == "!!timestamp" || isKey && child.Tag != "!!merge") {
			child.Tag = "!!str"
		}
		keepText(child)
	}
}

func merge(into, from map[string]any, at string) error {
	for _, key := range slices.Sorted(maps.Keys(from)) {
		old, taken := into[key]
		if !taken {
			into[key] = from[key]
			continue
		}
		oldObject, oldOK := old.(map[string]any)
		newObject, newOK := from[key].(map[string]any)
		if !oldOK || !newOK {
			return fmt.Errorf("%s.%s is already set by another file: keep it in one", at, key)
		}
		if err := merge(oldObject, newObject, at+"."+key); err != nil {
			return err
		}
	}
	return nil
}
