package facts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/gqlerror"
	gqlparser "github.com/vektah/gqlparser/v2/parser"

	"postern/policy"
)

const (
	maxTokens = 50_000
	// maxDocumentBytes bounds the text that one request has searched and parsed.
	maxDocumentBytes = 2 << 20
	// These two are for a whole request, after fragments and variables are expanded.
	maxRootSelections = 5_000
	maxArgumentBytes  = 16 << 20
)

var errExpansion = fmt.Errorf("%w: its GraphQL arguments expand to more than %d bytes", ErrTooLarge, maxArgumentBytes)

var errUndefinedFragment = errors.New("the GraphQL document uses a fragment that it does not define")

// Parsers disagree on where a block string ends in a longer run of quotes, and on
// which line breaks end a comment.
var disputedSyntax = regexp.MustCompile(`""""|#[^\n]*(?:\r[^\n]|[\x{85}\x{2028}\x{2029}])`)

// describe lists the root fields of every operation, whichever the request
// selects, and whatever directives say.
func (g *graphQLReader) describe(text string, variables value) (*policy.GraphQL, error) {
	tree := g.scratch()
	defer tree.close()
	g.fail(context.Cause(g.ctx))
	if g.err == nil {
		g.err = tree.take(g.ctx, treeCost(text, variables))
	}
	if g.err != nil {
		return nil, g.err
	}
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
	defer func() { bytePool.free(g.work, walk.out) }()
	for key, given := range variables.members() {
		name, _ := g.text(key)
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
	if g.listsNested {
		err = walk.listAllFields(document.Operations)
	}
	return walk.fact, err
}

// treeCost is more than what it takes to parse and walk a document.
func treeCost(text string, variables value) int64 {
	const perByte, perLine, perToken, perVariable = 8, 48, 384, 192
	cost := perByte*len(text) + perLine*(strings.Count(text, "\n")+strings.Count(text, "\r")) + perToken*min(len(text), maxTokens)
	for range variables.members() {
		cost += perVariable
	}
	return int64(cost)
}

func parseDocument(text string) (*ast.QueryDocument, error) {
	if !utf8.ValidString(text) || disputedSyntax.MatchString(text) {
		return nil, errors.New("the GraphQL document has invalid UTF-8, four quotes in a row or an unusual line break in a comment: pass such text in a variable")
	}
	document, err := gqlparser.ParseQueryWithTokenLimit(&ast.Source{Input: text}, maxTokens)
	if err == nil {
		return document, nil
	}
	// The parser's message quotes the document, so only the place is kept.
	if syntax, ok := errors.AsType[*gqlerror.Error](err); ok && len(syntax.Locations) > 0 {
		at := syntax.Locations[0]
		return nil, fmt.Errorf("the GraphQL document has a syntax error, or nests deeper than %d levels, at line %d, column %d", gqlparser.MaxNestingDepth, at.Line, at.Column)
	}
	return nil, fmt.Errorf("%w: a GraphQL document has at most %d tokens", ErrTooLarge, maxTokens)
}

type rootWalk struct {
	*graphQLReader
	fact      *policy.GraphQL
	fragments map[string]*ast.FragmentDefinition
	given     map[string]value
	// out holds the JSON that is being written.
	out []byte

	// These belong to the current operation.
	operation string
	defaults  map[string]*ast.Value
	spread    map[string]bool
}

func (w *rootWalk) addOperation(operation *ast.OperationDefinition) error {
	if err := w.enter(operation); err != nil {
		return err
	}
	if !slices.Contains(w.fact.Operations, w.operation) {
		w.fact.Operations = append(w.fact.Operations, w.operation)
	}
	return w.visit(w, operation.SelectionSet)
}

// enter makes an operation the current one.
func (w *rootWalk) enter(operation *ast.OperationDefinition) error {
	w.operation = string(operation.Operation)
	w.defaults = map[string]*ast.Value{}
	w.spread = map[string]bool{}
	for _, variable := range operation.VariableDefinitions {
		if _, seen := w.defaults[variable.Variable]; seen {
			return errors.New("a GraphQL variable is declared twice")
		}
		w.defaults[variable.Variable] = variable.DefaultValue
	}
	return nil
}

// A selectionVisitor says what a walk does with the selections of one level.
type selectionVisitor interface {
	// count is called before each selection.
	count() error
	addField(*ast.Field) error
	addFragment(*ast.FragmentDefinition) error
}

func (w *rootWalk) visit(visitor selectionVisitor, selections ast.SelectionSet) error {
	for _, selection := range selections {
		err := visitor.count()
		if err != nil {
			return err
		}
		switch selection := selection.(type) {
		case *ast.Field:
			err = visitor.addField(selection)
		case *ast.InlineFragment:
			err = w.visit(visitor, selection.SelectionSet)
		case *ast.FragmentSpread:
			fragment := w.fragments[selection.Name]
			if fragment == nil {
				return errUndefinedFragment
			}
			err = visitor.addFragment(fragment)
		}
		if err != nil {
			return err
		}
	}
	return w.err
}

func (w *rootWalk) count() error {
	w.selections++
	if w.selections > maxRootSelections {
		return fmt.Errorf("%w: it has more than %d GraphQL root fields and fragments", ErrTooLarge, maxRootSelections)
	}
	return nil
}

// addFragment takes a fragment once, as a server does, which also ends cycles.
func (w *rootWalk) addFragment(fragment *ast.FragmentDefinition) error {
	if w.spread[fragment.Name] {
		return nil
	}
	w.spread[fragment.Name] = true
	return w.visit(w, fragment.SelectionSet)
}

// checkOut refuses what was written if it has, say, one argument twice.
func (w *rootWalk) checkOut() error {
	if err := w.check(w.out); err != nil {
		return fmt.Errorf("a GraphQL field's arguments cannot be read: as JSON, %w", err)
	}
	return nil
}

func (w *rootWalk) addField(field *ast.Field) error {
	w.out = w.out[:0]
	w.writeArguments(field)
	const fieldCost = 256
	if !w.expand(len(field.Name)) || !w.reserve(len(w.out)+len(field.Name)+fieldCost) {
		return w.err
	}
	if err := w.checkOut(); err != nil {
		return err
	}
	w.fact.Fields = append(w.fact.Fields, policy.GraphQLField{
		Operation: w.operation,
		Name:      strings.Clone(field.Name), // Or else it would keep the whole document.
		Arguments: bytes.Clone(w.out),
	})
	return nil
}

func (w *rootWalk) writeArguments(field *ast.Field) {
	w.write("{")
	for _, argument := range field.Arguments {
		w.writeMember(argument.Name, argument.Value)
	}
	w.write("}")
}

// expand counts n bytes of arguments, and reports whether they are within the limit.
func (w *rootWalk) expand(n int) bool {
	w.argumentBytes += n
	if w.argumentBytes > maxArgumentBytes {
		w.fail(errExpansion)
	}
	return w.step()
}

// makeRoom reports whether n more bytes fit in out.
func (w *rootWalk) makeRoom(n int) bool {
	if size := len(w.out) + n; size > cap(w.out) && w.err == nil {
		w.out, w.err = bytePool.grow(w.ctx, w.work, w.out, max(size, min(2*cap(w.out), maxArgumentBytes)))
	}
	return w.err == nil
}

func (w *rootWalk) write(text string) {
	if w.expand(len(text)) && w.makeRoom(len(text)) {
		w.out = append(w.out, text...)
	}
}

// writeComma separates a value from the one before it, if there is one.
func (w *rootWalk) writeComma() {
	if !bytes.HasSuffix(w.out, []byte("{")) && !bytes.HasSuffix(w.out, []byte("[")) {
		w.write(",")
	}
}

func (w *rootWalk) writeMember(name string, v *ast.Value) {
	// A member whose variable has no value is absent, not null.
	if v.Kind == ast.Variable && !w.given[v.Raw].exists() && w.defaults[v.Raw] == nil {
		w.expand(len(name) + len(v.Raw) + 16) // Skipping is work too.
		return
	}
	w.writeComma()
	w.writeString(name)
	w.write(":")
	w.writeValue(v)
}

func (w *rootWalk) writeString(text string) {
	const longestEscape = len(`\u0000`)
	if w.makeRoom(longestEscape*len(text) + len(`""`)) {
		before := len(w.out)
		w.out, _ = jsontext.AppendQuote(w.out, text) // What is not UTF-8 is replaced.
		w.expand(len(w.out) - before)
	}
}

func (w *rootWalk) writeVariable(name string) {
	given := w.given[name]
	switch {
	case !w.expand(len(name)):
	case !given.exists():
		w.writeValue(w.defaults[name])
	case w.expand(len(given.raw())) && w.makeRoom(len(given.raw())):
		w.out = append(w.out, given.raw()...)
	}
}

func (w *rootWalk) writeValue(v *ast.Value) {
	if w.err != nil {
		return
	}
	if v == nil {
		w.write("null")
		return
	}
	switch v.Kind {
	case ast.Variable:
		w.writeVariable(v.Raw)
	case ast.StringValue, ast.BlockValue, ast.EnumValue:
		w.writeString(v.Raw)
	case ast.ListValue:
		w.write("[")
		for _, child := range v.Children {
			w.writeComma()
			w.writeValue(child.Value)
		}
		w.write("]")
	case ast.ObjectValue:
		w.write("{")
		for _, child := range v.Children {
			w.writeMember(child.Name, child.Value)
		}
		w.write("}")
	default:
		w.write(v.Raw)
	}
}
