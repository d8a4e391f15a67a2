package policy

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
)

// A footprint is what some rules read of an input.
type footprint struct {
	view reads.View
	// fields are those that view reaches.
	fields   []field
	branches []*branch
	// places is the view's, up to just over maxPlaces.
	places int
}

const maxPlaces = 4096

// A branch is what the rules read of the inputs that pass one guard.
type branch struct {
	guard reads.Guard
	tree  *reads.Tree
	// So many bytes of the path, and so many segments, are read besides the tree.
	pathBytes, segments int
	// thresholds are all that is read of the numbers that they name, besides the tree.
	thresholds []threshold
}

// A threshold is a constant with which a number of the input is compared.
type threshold struct {
	number func(*Input) int64
	value  int64
}

func newFootprint(kind Kind, guarded []reads.Read) footprint {
	tree := &reads.Tree{}
	for _, read := range guarded {
		tree.Add(read.Path, read.Depth)
	}
	view := reads.View{tree}
	return footprint{view: view, fields: readBy(view, fieldsOf[kind]), branches: branchesOf(kind, guarded), places: view.Places(maxPlaces)}
}

func branchesOf(kind Kind, guarded []reads.Read) (branches []*branch) {
	byGuard := map[reads.Guard]*branch{}
	for _, read := range guarded {
		b := byGuard[read.Guard]
		if b == nil {
			b = &branch{guard: read.Guard, tree: &reads.Tree{}}
			byGuard[read.Guard] = b
			branches = append(branches, b)
		}
		number := numberAt(fieldsOf[kind], read.Path)
		thresholds := thresholdsOf(number, read.Bounds)
		switch {
		case number != nil && read.Depth < reads.Whole:
			// It is always there, and always a number.
		case thresholds != nil:
			b.thresholds = append(b.thresholds, thresholds...)
		case read.Leading > 0 && slices.Equal(read.Path, reads.Path{"path"}):
			b.pathBytes = max(b.pathBytes, read.Leading)
		case read.Leading > 0 && read.Path[0] == "segments":
			b.segments = max(b.segments, read.Leading)
		default:
			b.tree.Add(read.Path, read.Depth)
		}
	}
	return branches
}

// numberAt returns nil unless path leads to a number that every input has.
func numberAt(fields []field, path reads.Path) func(*Input) int64 {
	for _, f := range fields {
		switch {
		case len(path) == 0 || f.name != path[0]:
		case len(path) == 1:
			return f.number
		default:
			return numberAt(f.members, path[1:])
		}
	}
	return nil
}

// thresholdsOf returns nil unless all the bounds are integers.
func thresholdsOf(number func(*Input) int64, bounds []*ast.Term) (thresholds []threshold) {
	if number == nil {
		return nil
	}
	for _, value := range integersOf(bounds) {
		thresholds = append(thresholds, threshold{number, value})
	}
	return thresholds
}

// appendKey appends all that the rules can notice of in. It returns nil for an input that is not worth remembering.
func (f *footprint) appendKey(key []byte, in *Input, allowedByFlags bool) []byte {
	if allowedByFlags {
		key = append(key, '+')
	}
	view, pathBytes, segments := make(reads.View, 0, 8), 0, 0
	values := guardOf(in)
	for i, b := range f.branches {
		if !b.guard.Admits(values) {
			continue
		}
		view, pathBytes, segments = append(view, b.tree), max(pathBytes, b.pathBytes), max(segments, b.segments)
		key = binary.AppendUvarint(append(key, '|'), uint64(i))
		for _, t := range b.thresholds {
			key = append(key, "<=>"[1+cmp.Compare(t.number(in), t.value)])
		}
	}
	key = appendFieldKeys(append(key, '.'), f.fields, in, view)
	path := validText(in.Path)
	key = appendSized(key, path[:min(pathBytes, len(path))])
	for _, segment := range in.Segments[:min(segments, len(in.Segments))] {
		key = appendSized(key, segment)
	}
	if len(key) > maxKeyBytes {
		return nil
	}
	return key
}

func guardOf(in *Input) reads.Guard {
	return reads.Guard{Origin: validText(in.Origin), Host: validText(in.Host), Method: validText(in.Method)}
}

// appendFieldKeys appends, for each field in turn, what view reads of it, in a form that shows where it ends.
func appendFieldKeys(key []byte, fields []field, in *Input, view reads.View) []byte {
	for i := range fields {
		f := &fields[i]
		child := view.Child(f.name)
		switch {
		case f.members != nil:
			key = appendFieldKeys(key, f.members, in, child)
		case f.number != nil && child.Depth() == reads.Whole:
			key = binary.AppendVarint(key, f.number(in))
		case f.text != nil && child.Depth() >= reads.Size:
			key = appendSized(key, f.text(in))
		case f.fact != nil && f.fact(in) != nil && f.fact(in).err != nil:
			key = append(key, '!')
		case f.number != nil, f.text != nil, len(child) == 0 && view.Depth() < reads.Keys:
		case f.fact != nil:
			key = f.fact(in).appendKey(key)
		case f.name == gitField.name && in.body != nil && in.body.git != nil:
			key = in.body.git.appendKey(key)
		default:
			key = append(f.appendValue(key, in, child), ',')
		}
	}
	return key
}

func appendSized(key []byte, s string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(s))), s...)
}
