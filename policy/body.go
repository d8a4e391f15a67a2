package policy

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/engine"
	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
)

// A factIndex names one of the body's facts that hold JSON.
type factIndex int

const (
	factJSON factIndex = iota
	factGraphQL
	factMCP
	factModel
	factForm
	factCount

	// allFields is no fact of its own, but a further kind of document in factGraphQL.
	allFields     = factCount
	documentKinds = factCount + 1
)

var factNames = [factCount]string{"json", "graphql", "mcp", "model", "form"}

// A condensedBody holds the facts of a body, as far as some policies read them.
type condensedBody struct {
	// facts are nil where they are absent.
	facts [factCount]*fact
	// git is set for a push with refs. Unlike the others, it is kept in the Input too.
	git *fact
	// view holds the trees of those policies.
	view reads.View
	// other is about the last policy to be asked that is not one of them.
	other atomic.Pointer[shortfall]
}

// A fact never changes once it is built, and readings share it.
type fact struct {
	// pieces make up its recorded text.
	pieces []piece
	term   *ast.Term
	// err is set if its JSON cannot be read.
	err error

	hashOnce sync.Once
	hash     [sha256.Size]byte
}

// A piece is text, and after it a document unless that is nil.
type piece struct {
	text     []byte
	document *document
}

// A document is JSON that the guest sent, or input.model.
type document struct {
	withheld.Document
	kind factIndex
	// path leads to it from the input.
	path reads.Path
	term *ast.Term
	err  error
}

// A shortfall lists where a policy reads something that a condensed body does not hold.
type shortfall struct {
	tree  *reads.Tree
	paths []reads.Path
}

func (f *fact) parts(yield func([]byte) bool) {
	if f.err != nil {
		yield(withheld.Append(nil, nil, nil))
		return
	}
	for _, p := range f.pieces {
		if !yield(p.text) || p.document != nil && !yield(p.document.Text) {
			return
		}
	}
}

func (b *condensedBody) recordedLength() (length int) {
	if b == nil {
		return 0
	}
	if b.git != nil {
		length = len(b.git.pieces[0].text)
	}
	for _, f := range b.facts {
		if f == nil {
			continue
		}
		for part := range f.parts {
			length += len(part)
		}
	}
	return length
}

// appendRecorded appends the facts as further members of an object.
func (b *condensedBody) appendRecorded(out []byte) []byte {
	if b == nil {
		return out
	}
	for i, f := range b.facts {
		if f == nil {
			continue
		}
		out = withheld.AppendName(out, factNames[i])
		for part := range f.parts {
			out = append(out, part...)
		}
	}
	return out
}

// appendKey appends a digest of the fact, which may be absent.
func (f *fact) appendKey(key []byte) []byte {
	if f == nil {
		return append(key, '-')
	}
	f.hashOnce.Do(func() {
		hash := sha256.New()
		for part := range f.parts {
			hash.Write(part)
		}
		hash.Sum(f.hash[:0])
	})
	return append(append(key, '#'), f.hash[:]...)
}

// lacking returns the places at which tree reads something that was dropped.
func (b *condensedBody) lacking(tree *reads.Tree) []reads.Path {
	if slices.Contains(b.view, tree) {
		return nil
	}
	if known := b.other.Load(); known != nil && known.tree == tree {
		return known.paths
	}
	var paths []reads.Path
	for _, f := range b.facts {
		if f != nil && f.err == nil {
			paths = append(paths, f.lacking(reads.View{tree}, b.view)...)
		}
	}
	paths = withheld.Shorten(paths)
	b.other.Store(&shortfall{tree, paths})
	return paths
}

func (f *fact) lacking(view, kept reads.View) (paths []reads.Path) {
	for _, p := range f.pieces {
		d := p.document
		if d == nil || kept.At(d.path).Covers(view.At(d.path)) {
			continue
		}
		found := withheld.Lacking(d.Text, d.path, view.At(d.path))
		// A path cannot lead through an array.
		if array := slices.Index(d.path, reads.Any); array >= 0 && len(found) > 0 {
			return []reads.Path{d.path[:array]}
		}
		paths = append(paths, found...)
	}
	return paths
}

// checkKept fails if the decision can depend on something that [Condense] dropped.
func (p *Policy) checkKept(ctx context.Context, kind Kind, in *Input, limits engine.Limits) error {
	if in.body == nil || kind != HTTP {
		return nil
	}
	unknowns := in.body.lacking(p.packages[kind].view[0])
	if len(unknowns) == 0 {
		return nil
	}
	names, err := p.inputDependsOn(ctx, in, unknowns, limits)
	if err == nil && len(names) > 0 {
		return errors.New("the policy now reads more of this request's body than was kept: send it again")
	}
	return err
}

func (p *Policy) inputDependsOn(ctx context.Context, in *Input, unknowns []reads.Path, limits engine.Limits) ([]string, error) {
	if p.confined != nil {
		got, err := p.askAbout(ctx, question{Topic: topicDepends, Kind: HTTP, Unknowns: unknowns}, in)
		return got.Names, err
	}
	input, err := inputTerm(in, p.packages[HTTP].fields)
	if err != nil {
		return nil, err
	}
	return p.dependsOn(ctx, HTTP, unknowns, input, p.flags.allow(HTTP, in), limits)
}
