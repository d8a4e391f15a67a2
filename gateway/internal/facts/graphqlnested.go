package facts

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vektah/gqlparser/v2/ast"
)

// These two hold after fragments are expanded. The first is for a whole request.
const (
	maxNestedSelections = 20_000
	maxFieldDepth       = 64
)

// A nestedWalk writes input.graphql.all_fields. Unlike a root field, a nested one
// is listed at each place to which a fragment brings it.
type nestedWalk struct {
	*rootWalk
	path []string
	// open holds the fragments that are being expanded.
	open map[string]bool
}

// listAllFields follows the walk of the root fields, which has checked the operations.
func (w *rootWalk) listAllFields(operations ast.OperationList) error {
	walk := &nestedWalk{rootWalk: w, open: map[string]bool{}}
	w.out = w.out[:0]
	w.write("[")
	for _, operation := range operations {
		if err := w.enter(operation); err != nil {
			return err
		}
		if err := w.visit(walk, operation.SelectionSet); err != nil {
			return err
		}
	}
	w.write("]")
	if !w.reserve(len(w.out)) {
		return w.err
	}
	if err := w.checkOut(); err != nil {
		return err
	}
	w.fact.AllFields = bytes.Clone(w.out)
	return nil
}

func (w *nestedWalk) count() error {
	w.nestedSelections++
	if w.nestedSelections > maxNestedSelections {
		return fmt.Errorf("%w: it expands to more than %d GraphQL fields and fragments", ErrTooLarge, maxNestedSelections)
	}
	return nil
}

func (w *nestedWalk) addFragment(fragment *ast.FragmentDefinition) error {
	if w.open[fragment.Name] {
		return errors.New("a GraphQL fragment contains itself")
	}
	w.open[fragment.Name] = true
	defer delete(w.open, fragment.Name)
	return w.visit(w, fragment.SelectionSet)
}

func (w *nestedWalk) addField(field *ast.Field) error {
	if len(w.path) == maxFieldDepth {
		return fmt.Errorf("%w: its GraphQL fields nest deeper than %d levels", ErrTooLarge, maxFieldDepth)
	}
	w.path = append(w.path, field.Name)
	defer func() { w.path = w.path[:len(w.path)-1] }()
	w.writeComma()
	w.write(`{"operation":`)
	w.writeString(w.operation)
	w.write(`,"path":[`)
	for _, name := range w.path {
		w.writeComma()
		w.writeString(name)
	}
	w.write(`],"name":`)
	w.writeString(field.Name)
	if field.Alias != field.Name {
		w.write(`,"alias":`)
		w.writeString(field.Alias)
	}
	w.write(`,"arguments":`)
	w.writeArguments(field)
	w.write("}")
	return w.visit(w, field.SelectionSet)
}
