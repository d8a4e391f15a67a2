package facts

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
	"github.com/vektah/gqlparser/v2/parser"

	"postern/policy"
)

const (
	maxTokens = 50_000
	// These two are for a whole request, after fragments and variables are expanded.
	maxRootSelections = 5_000
	maxArgumentBytes  = 16 << 20
)

// Parsers disagree on where a block string ends in a longer run of quotes, and on
// which line breaks end a comment.
var disputedSyntax = regexp.MustCompile(`""""|#[^\n]*(?:\r[^\n]|[\x{85}\x{2028}\x{2029}])`)

// describe lists the root fields of every operation, whichever the request
// selects, and whatever directives say.
func (g *graphQLReader) describe(text string, variables value) (*policy.GraphQL, error) {
	document, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	walk := rootWalk{
		graphQLReader: g,
		fact:          &policy.GraphQL{Operations: []string{}, Fields: []policy.GraphQLField{}},
		fragments:     map[string]*ast.FragmentDefinition{},
		given:         map[string]value{},
	}
	for name, given := range variables.members() {
		walk.given[name] = given
	}
	for _, fragment := range document.Fragments {
		if walk.fragments[fragment.Name] != nil || len(fragment.VariableDefinition) > 0 {
			return nil, errors.New("a GraphQL fragment is defined twice, or has variables of its own")
		}
		walk.fragments[fragment.Name] = fragment
	}
	for _, operation := range document.Operations {
		if err := walk.addOperation(operation); err != nil {
			return nil, err
		}
	}
	if len(walk.fact.Fields) == 0 {
		return nil, errors.New("the GraphQL document has no operation with a field")
	}
	return walk.fact, nil
}

func parseDocument(text string) (*ast.QueryDocument, error) {
	if !utf8.ValidString(text) || disputedSyntax.MatchString(text) {
		return nil, errors.New("the GraphQL document has invalid UTF-8, four quotes in a row or an unusual line break in a comment: pass such text in a variable")
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: text}, maxTokens)
	if err == nil {
		return document, nil
	}
	// The parser's message quotes the document, so only the place is kept.
	if syntax, ok := errors.AsType[*gqlerror.Error](err); ok && len(syntax.Locations) > 0 {
		at := syntax.Locations[0]
		return nil, fmt.Errorf("the GraphQL document has a syntax error, or nests deeper than %d levels, at line %d, column %d", parser.MaxNestingDepth, at.Line, at.Column)
	}
	return nil, fmt.Errorf("%w: a GraphQL document has at most %d tokens", ErrTooLarge, maxTokens)
}

type rootWalk struct {
	*graphQLReader
	fact      *policy.GraphQL
	fragments map[string]*ast.FragmentDefinition
	given     map[string]value

	// These belong to the current operation.
	operation string
	defaults  map[string]*ast.Value
	spread    map[string]bool
}

func (w *rootWalk) addOperation(operation *ast.OperationDefinition) error {
	w.operation, w.defaults, w.spread = string(operation.Operation), map[string]*ast.Value{}, map[string]bool{}
	if !slices.Contains(w.fact.Operations, w.operation) {
		w.fact.Operations = append(w.fact.Operations, w.operation)
	}
	for _, variable := range operation.VariableDefinitions {
		if _, seen := w.defaults[variable.Variable]; seen {
			return errors.New("a GraphQL variable is declared twice")
		}
		w.defaults[variable.Variable] = variable.DefaultValue
	}
	return w.addSelections(operation.SelectionSet)
}

func (w *rootWalk) addSelections(selections ast.SelectionSet) (err error) {
	for _, selection := range selections {
		if w.selections++; w.selections > maxRootSelections {
			return fmt.Errorf("%w: it has more than %d GraphQL root fields and fragments", ErrTooLarge, maxRootSelections)
		}
		switch selection := selection.(type) {
		case *ast.Field:
			err = w.addField(selection)
		case *ast.InlineFragment:
			err = w.addSelections(selection.SelectionSet)
		case *ast.FragmentSpread:
			fragment := w.fragments[selection.Name]
			if fragment == nil {
				return errors.New("the GraphQL document uses a fragment that it does not define")
			}
			// As on a server, a fragment counts once, which also ends cycles.
			if !w.spread[selection.Name] {
				w.spread[selection.Name] = true
				err = w.addSelections(fragment.SelectionSet)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *rootWalk) addField(field *ast.Field) error {
	all := &ast.Value{Kind: ast.ObjectValue}
	for _, argument := range field.Arguments {
		all.Children = append(all.Children, &ast.ChildValue{Name: argument.Name, Value: argument.Value})
	}
	arguments := w.appendValue(nil, all)
	if w.argumentBytes += len(arguments); w.argumentBytes > maxArgumentBytes {
		return fmt.Errorf("%w: its GraphQL arguments expand to more than %d bytes", ErrTooLarge, maxArgumentBytes)
	}
	if err := checkJSON(arguments); err != nil {
		return fmt.Errorf("a GraphQL field's arguments cannot be read: as JSON, %w", err)
	}
	w.fact.Fields = append(w.fact.Fields, policy.GraphQLField{Operation: w.operation, Name: field.Name, Arguments: arguments})
	return nil
}

// appendValue writes v as JSON. Past the size limit it stops, and addField fails.
func (w *rootWalk) appendValue(out []byte, v *ast.Value) []byte {
	if w.argumentBytes+len(out) > maxArgumentBytes {
		return out
	}
	if v == nil {
		return append(out, "null"...)
	}
	switch v.Kind {
	case ast.Variable:
		if given := w.given[v.Raw]; given != nil {
			return append(out, given...)
		}
		return w.appendValue(out, w.defaults[v.Raw])
	case ast.StringValue, ast.BlockValue, ast.EnumValue:
		quoted, _ := json.Marshal(v.Raw) // A string always encodes.
		return append(out, quoted...)
	case ast.ListValue:
		return append(w.appendChildren(append(out, '['), v), ']')
	case ast.ObjectValue:
		return append(w.appendChildren(append(out, '{'), v), '}')
	default:
		return append(out, v.Raw...)
	}
}

func (w *rootWalk) appendChildren(out []byte, parent *ast.Value) []byte {
	start := len(out)
	for _, child := range parent.Children {
		isMember, v := parent.Kind == ast.ObjectValue, child.Value
		// A member whose variable has no value is absent, not null.
		if isMember && v.Kind == ast.Variable && w.given[v.Raw] == nil && w.defaults[v.Raw] == nil {
			w.argumentBytes += len(child.Name) + 16 // Skipping is work too.
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		if isMember {
			out = append(out, `"`+child.Name+`":`...)
		}
		out = w.appendValue(out, v)
	}
	return out
}
