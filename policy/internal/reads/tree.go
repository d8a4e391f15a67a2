package reads

import "slices"

// Any stands in a Path for every key or index.
const Any = "\x00any"

// A Path leads from input to a value.
type Path []string

// A Depth says how much of a value is looked at.
type Depth uint8

const (
	// Shape is whether the value exists, its type, and whether it is false.
	Shape Depth = iota
	// Keys adds an object's keys.
	Keys
	// Size adds the length of a collection or a string.
	Size
	// Whole is all of it.
	Whole
)

// A Tree holds the parts of a value that are read. A nil Tree reads nothing.
type Tree struct {
	Depth       Depth
	children    map[string]*Tree
	longestName int
	// alone is the view of just this tree, which so needs no allocation.
	alone [1]*Tree
}

// Add notes a read.
func (t *Tree) Add(path Path, depth Depth) {
	for _, key := range path {
		if t.children == nil {
			t.children = map[string]*Tree{}
		}
		if t.children[key] == nil {
			child := &Tree{}
			child.alone[0], t.children[key] = child, child
			t.longestName = max(t.longestName, len(key))
		}
		t = t.children[key]
	}
	t.Depth = max(t.Depth, depth)
}

// A View is what several trees together read of one value. If it is empty,
// the value is not read at all.
type View []*Tree

// Child returns the view of a member. Pass Any for an array's items.
func (v View) Child(key string) View {
	var child View
	for i, tree := range v {
		if tree.Depth == Whole {
			return v[i : i+1]
		}
		for _, next := range [...]*Tree{tree.children[key], tree.children[Any]} {
			switch {
			case next == nil || slices.Contains(child, next):
			case child == nil:
				child = next.alone[:]
			default:
				child = append(child, next)
			}
		}
	}
	return child
}

// Depth returns the deepest look that any of the trees takes.
func (v View) Depth() (depth Depth) {
	for _, tree := range v {
		depth = max(depth, tree.Depth)
	}
	return depth
}

// Reaches reports whether the value at path, or its absence, can be noticed.
func (v View) Reaches(path ...string) bool {
	for i, key := range path {
		if i == len(path)-1 && v.Depth() >= Keys {
			return true
		}
		v = v.Child(key)
	}
	return len(v) > 0
}

// Places counts the cursors that a walk over any value can need, each by the size
// of its view. It stops once it has passed limit.
func (v View) Places(limit int) int {
	places := len(v)
	if v.Depth() == Whole {
		return places
	}
	seen := map[string]bool{}
	for _, tree := range v {
		for key := range tree.children {
			if places > limit {
				return places
			}
			if !seen[key] {
				seen[key] = true
				places += v.Child(key).Places(limit - places)
			}
		}
	}
	return places
}

// At returns the view of the value at path.
func (v View) At(path Path) View {
	for _, key := range path {
		v = v.Child(key)
	}
	return v
}

// Covers reports whether v reads all that other does.
func (v View) Covers(other View) bool {
	for _, tree := range other {
		if len(v) == 0 || v.Depth() < tree.Depth {
			return false
		}
		for key, child := range tree.children {
			if !v.Child(key).Covers(child.alone[:]) {
				return false
			}
		}
	}
	return true
}
