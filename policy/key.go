package policy

import (
	"encoding/binary"
	"slices"

	"postern/policy/internal/reads"
)

// A branch is what the rules read of the inputs that pass one guard.
type branch struct {
	guard reads.Guard
	tree  *reads.Tree
	// So many bytes of the path, and so many segments, are read besides the tree.
	pathBytes, segments int
}

func branchesOf(guarded []reads.Read) (branches []*branch) {
	byGuard := map[reads.Guard]*branch{}
	for _, read := range guarded {
		b := byGuard[read.Guard]
		if b == nil {
			b = &branch{guard: read.Guard, tree: &reads.Tree{}}
			byGuard[read.Guard], branches = b, append(branches, b)
		}
		switch {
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

// appendKey appends all that the decision on in depends on. It returns nil for an input that is not worth remembering.
func (r *ruleset) appendKey(key []byte, kind Kind, in *Input, allowedByFlags bool) []byte {
	key = append(key, kind...)
	if allowedByFlags {
		key = append(key, '+')
	}
	view, pathBytes, segments := make(reads.View, 0, 8), 0, 0
	values := reads.Guard{Origin: validText(in.Origin), Host: validText(in.Host), Method: validText(in.Method)}
	for _, b := range r.branches {
		if b.guard.Admits(values) {
			view, pathBytes, segments = append(view, b.tree), max(pathBytes, b.pathBytes), max(segments, b.segments)
		}
	}
	key = appendFields(key, r.fields, in, view)
	if in.body != nil {
		key = in.body.appendKey(key, view)
	}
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

func appendSized(key []byte, s string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(s))), s...)
}
