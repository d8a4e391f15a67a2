package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/engine"
	"postern/policy/internal/jsonterm"
	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
)

// Condense parses the bodies of an HTTP request's readings once. It returns copies
// that hold only what the policies read of input.json, input.form and GraphQL and MCP
// arguments, and what [Recorded] always keeps. They do not refer to the body's
// bytes: their JSON, Form, AllFields and Arguments are nil. Nil policies are skipped.
//
// A copy may be copied again, and changed in all but Git, JSON, Form, GraphQL, MCP and Model.
// Any policy can decide on it, but fails if its decision can depend on what was dropped.
//
// Before it allocates, Condense calls reserve, at most twice, with at least as many
// bytes. It wraps reserve's error. A nil reserve sets no limit. Like a decision it
// may take two seconds, not counting the time in reserve.
func Condense(ctx context.Context, readings []*Input, reserve func(bytes int64) error, policies ...*Policy) ([]*Input, error) {
	if !slices.ContainsFunc(readings, (*Input).hasRawBody) {
		return copies(readings), nil
	}
	c := newCondenser(ctx, appendViews(nil, HTTP, policies))
	c.reserve = reserve
	for _, p := range policies {
		if p != nil && p.packages[HTTP] != nil {
			c.places += p.packages[HTTP].places
		}
	}
	return c.condense(readings)
}

func copies(readings []*Input) []*Input {
	all := make([]*Input, len(readings))
	for i, in := range readings {
		all[i] = new(*in)
	}
	return all
}

func (in *Input) hasRawBody() bool {
	return in.body == nil && (len(in.JSON) > 0 || len(in.Form) > 0 || in.GraphQL != nil || in.MCP != nil || in.Model != nil || in.hasRefs())
}

func (in *Input) hasRefs() bool { return in.Git != nil && len(in.Git.Refs) > 0 }

// condensed returns in itself if it has nothing to parse for these rules.
func (r *ruleset) condensed(ctx context.Context, in *Input) (*Input, error) {
	if !in.hasRawBody() || !slices.ContainsFunc(r.fields, func(f field) bool { return f.fact != nil }) {
		return in, nil
	}
	all, err := newCondenser(ctx, r.view).condense([]*Input{in})
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

// recordedBody returns the text of in's body, with no more of it than view reads.
func recordedBody(in *Input, view reads.View) *condensedBody {
	if in.body == nil && !in.hasRawBody() || in.body != nil && view.Covers(in.body.view) {
		return in.body
	}
	c := &condenser{view: slices.Clone(view), textOnly: true}
	if in.body != nil {
		return c.narrow(in.body)
	}
	// With no clock and no limit, only a fact can fail.
	all, _ := c.condense([]*Input{in})
	return all[0].body
}

// What the condenser allocates besides the documents' text and terms.
const (
	// maxRoom is how much text is written as it is measured, which saves a second pass.
	maxRoom = 16 << 10
	// readingBytes is for a copy of an Input, documentBytes for the decoders
	// and the fact around a document, and cursorBytes for each place that a rule names.
	readingBytes  = 1024
	documentBytes = 4096
	cursorBytes   = 512
	// nestingBytes is for a decoder's stack, for each byte of a document up to the deepest nesting.
	nestingBytes, maxNestingBytes = 64, 24 << 10
	// refBytes is for the term of a push's ref, without its texts.
	refBytes = 1024
	// modelBytes is for the encoding of input.model.
	modelBytes = 16 << 10

	stepsPerClockReading = 64
)

// A condenser handles the readings of one request.
type condenser struct {
	view    reads.View
	reserve func(bytes int64) error
	// places is how many cursors the view may need.
	places int
	// textOnly is set if no terms are wanted.
	textOnly bool

	// ctx is nil if there is no clock.
	ctx      context.Context
	deadline time.Time
	steps    int
	stopped  error

	documents []*document
	cursors   [documentKinds]*reads.Cursor
}

var documentPaths = [documentKinds]reads.Path{{"json"}, {"graphql", "fields", reads.Any, "arguments"}, {"mcp", "arguments"}, {"model"}, formPath, allFieldsPath}

var allFieldsPath = reads.Path{"graphql", "all_fields"}

// leastKept is what is kept of each document although no policy reads it.
var leastKept = [documentKinds]*reads.Tree{{}, {}, {}, {Depth: reads.Whole}, {}, {}}

func newCondenser(ctx context.Context, view reads.View) *condenser {
	return &condenser{view: view, ctx: ctx, deadline: time.Now().Add(engine.Timeout)}
}

func (c *condenser) step() error {
	c.steps++
	if c.ctx == nil || c.steps%stepsPerClockReading != 0 {
		return c.stopped
	}
	c.stopped = c.ctx.Err()
	if c.stopped == nil && time.Until(c.deadline) < 0 {
		c.stopped = fmt.Errorf("%w to read the body: send a smaller one", engine.ErrTimeout)
	}
	return c.stopped
}

func (c *condenser) take(bytes int64) error {
	if c.reserve == nil {
		return nil
	}
	began := time.Now()
	if err := c.reserve(bytes); err != nil {
		return fmt.Errorf("there is no room for what the policy reads of this body: %w", err)
	}
	c.deadline = c.deadline.Add(time.Since(began))
	return nil
}

func (c *condenser) condense(readings []*Input) ([]*Input, error) {
	room, overhead := c.estimate(readings)
	if err := c.take(overhead + cursorBytes*int64(c.places)); err != nil {
		return nil, err
	}
	all := copies(readings)
	for i, in := range all {
		if in.hasRawBody() {
			c.outline(in, readings[:i], all[:i], readings[i])
		}
	}
	if err := c.build(room); err != nil {
		return nil, err
	}
	for i, in := range all {
		if readings[i].hasRawBody() {
			c.assemble(in)
		}
	}
	return all, nil
}

// estimate returns the room for measuring, and all that is allocated until then.
func (c *condenser) estimate(readings []*Input) (room int, total int64) {
	count := func(length int) {
		room += length + 128
		total += documentBytes + int64(min(length*nestingBytes, maxNestingBytes))
	}
	for i, in := range readings {
		total += readingBytes
		earlier := func(same func(*Input) bool) bool { return slices.ContainsFunc(readings[:i], same) }
		for _, index := range wholeBodies {
			if text := in.wholeBody(index); len(text) > 0 && !earlier(in.hasSameBody(index)) {
				count(len(text))
			}
		}
		if in.hasRefs() && !earlier(in.hasSameGit) {
			total += documentBytes + textBytes(in.Git.Repo, in.Git.Operation)
			for _, ref := range in.Git.Refs {
				total += refBytes + textBytes(ref.Name, ref.Old, ref.New)
			}
		}
		if in.MCP != nil && !earlier(in.hasSameMCP) {
			count(len(in.MCP.Arguments))
			total += textBytes(in.MCP.Method, in.MCP.Tool)
		}
		if in.Model != nil && !earlier(in.hasSameModel) {
			room += 512
			total += documentBytes + modelBytes
		}
		if in.GraphQL != nil && !earlier(in.hasSameGraphQL) {
			total += documentBytes + textBytes(in.GraphQL.Operations...)
			count(len(in.GraphQL.AllFields))
			for _, f := range in.GraphQL.Fields {
				count(len(f.Arguments))
				total += textBytes(f.Operation, f.Name)
			}
		}
	}
	room = min(room, maxRoom)
	// The room comes with scratch space for strings with escape sequences.
	return room, total + 6*int64(room)
}

// textBytes allows for a copy, a term and the recorded form of each text, in a buffer that grows.
func textBytes(texts ...string) (total int64) {
	for _, text := range texts {
		length := int64(len(text))
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
			// A byte takes at most six in JSON.
			length *= 6
		}
		total += 256 + 8*length
	}
	return total
}

// wholeBodies are the facts that are one document.
var wholeBodies = [...]factIndex{factJSON, factForm}

func (in *Input) wholeBody(index factIndex) []byte {
	if index == factForm {
		return in.Form
	}
	return in.JSON
}

func (in *Input) hasSameBody(index factIndex) func(other *Input) bool {
	return func(other *Input) bool {
		own, others := in.wholeBody(index), other.wholeBody(index)
		return len(others) == len(own) && &others[0] == &own[0] && other.body == nil
	}
}

func (in *Input) hasSameGraphQL(other *Input) bool {
	return other.GraphQL == in.GraphQL && other.body == nil
}
func (in *Input) hasSameGit(other *Input) bool   { return other.Git == in.Git && other.body == nil }
func (in *Input) hasSameMCP(other *Input) bool   { return other.MCP == in.MCP && other.body == nil }
func (in *Input) hasSameModel(other *Input) bool { return other.Model == in.Model && other.body == nil }

// outline gives in, a copy of original, facts whose documents have not been read yet.
// It takes those that it can from the copies that were made of earlier readings.
func (c *condenser) outline(in *Input, earlier, made []*Input, original *Input) {
	in.body, in.JSON, in.Form = &condensedBody{view: c.view}, nil, nil
	facts := &in.body.facts
	for _, index := range wholeBodies {
		text := original.wholeBody(index)
		if len(text) == 0 {
			continue
		}
		if i := slices.IndexFunc(earlier, original.hasSameBody(index)); i >= 0 {
			facts[index] = made[i].body.facts[index]
		} else {
			facts[index] = &fact{pieces: []piece{{document: c.add(index, text)}}}
		}
	}
	if original.hasRefs() && !c.textOnly {
		if i := slices.IndexFunc(earlier, original.hasSameGit); i >= 0 {
			in.body.git = made[i].body.git
		} else {
			term := gitTerm(original.Git)
			in.body.git = &fact{term: term, pieces: []piece{{text: withheld.Append(nil, term.Value, wholeView)}}}
		}
	}
	if original.GraphQL != nil {
		if i := slices.IndexFunc(earlier, original.hasSameGraphQL); i >= 0 {
			in.GraphQL, facts[factGraphQL] = made[i].GraphQL, made[i].body.facts[factGraphQL]
		} else {
			in.GraphQL, facts[factGraphQL] = c.outlineGraphQL(original.GraphQL)
		}
	}
	if original.MCP != nil {
		if i := slices.IndexFunc(earlier, original.hasSameMCP); i >= 0 {
			in.MCP, facts[factMCP] = made[i].MCP, made[i].body.facts[factMCP]
		} else {
			in.MCP, facts[factMCP] = c.outlineMCP(original.MCP)
		}
	}
	if original.Model != nil {
		if i := slices.IndexFunc(earlier, original.hasSameModel); i >= 0 {
			facts[factModel] = made[i].body.facts[factModel]
		} else {
			facts[factModel] = c.outlineModel(original.Model)
		}
	}
}

var wholeView = reads.View{{Depth: reads.Whole}}

// Names are cloned, since they may be parts of the body.
func (c *condenser) outlineGraphQL(original *GraphQL) (*GraphQL, *fact) {
	kept := &GraphQL{Operations: slices.Clone(original.Operations), Fields: slices.Clone(original.Fields)}
	for i, operation := range kept.Operations {
		kept.Operations[i] = strings.Clone(operation)
	}
	f := &fact{pieces: make([]piece, 0, len(kept.Fields)+2)}
	text := append(appendTexts([]byte(`{"operations":`), kept.Operations, wholeView), `,"fields":[`...)
	for i, field := range original.Fields {
		kept.Fields[i] = GraphQLField{Operation: strings.Clone(field.Operation), Name: strings.Clone(field.Name)}
		if i > 0 {
			text = append(text, ',')
		}
		text = appendText(append(text, `{"operation":`...), field.Operation, wholeView)
		text = appendText(append(text, `,"name":`...), field.Name, wholeView)
		f.pieces = append(f.pieces, piece{append(text, `,"arguments":`...), c.add(factGraphQL, field.Arguments)})
		text = []byte("}")
	}
	text = append(text, ']')
	if len(original.AllFields) > 0 {
		f.pieces = append(f.pieces, piece{append(text, `,"all_fields":`...), c.add(allFields, original.AllFields)})
		text = nil
	}
	f.pieces = append(f.pieces, piece{text: append(text, '}')})
	return kept, f
}

func (c *condenser) outlineMCP(original *MCP) (*MCP, *fact) {
	text := appendText([]byte(`{"method":`), original.Method, wholeView)
	text = appendText(append(text, `,"tool":`...), original.Tool, wholeView)
	pieces := []piece{{append(text, `,"arguments":`...), c.add(factMCP, original.Arguments)}, {text: []byte("}")}}
	return &MCP{Method: strings.Clone(original.Method), Tool: strings.Clone(original.Tool)}, &fact{pieces: pieces}
}

func (c *condenser) outlineModel(model *Model) *fact {
	// This encoder writes a nil list as an empty one.
	text, err := json.Marshal(model, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return &fact{err: err}
	}
	return &fact{pieces: []piece{{document: c.add(factModel, text)}}}
}

// add notes a document for build to read. Arguments that are absent are an empty object.
func (c *condenser) add(index factIndex, text []byte) *document {
	if len(text) == 0 {
		text = []byte("{}")
	}
	path := documentPaths[index]
	if c.cursors[index] == nil {
		c.cursors[index] = append(slices.Clip(c.view.At(path)), leastKept[index]).Cursor()
	}
	d := &document{Document: withheld.Document{Source: text, View: c.cursors[index]}, kind: index, path: path}
	c.documents = append(c.documents, d)
	return d
}

// build measures every document, reserves what they take, and only then builds them.
func (c *condenser) build(roomBytes int) error {
	room, total := make([]byte, 0, roomBytes), int64(0)
	for _, d := range c.documents {
		room, d.err = d.Measure(room, c.step)
		if d.err == nil {
			total += d.WriteBytes() + d.Size.Bytes()
		}
	}
	if c.stopped != nil {
		return c.stopped
	}
	if err := c.take(total); err != nil {
		return err
	}
	for _, d := range c.documents {
		if d.err == nil {
			d.err = c.finish(d)
		}
		d.Source, d.View = nil, nil
	}
	return c.stopped
}

func (c *condenser) finish(d *document) (err error) {
	if err := d.Write(c.step); err != nil {
		return err
	}
	if !c.textOnly {
		d.term, err = withheld.Restore(d.Text, jsonterm.Parser{Size: d.Size, Step: c.step})
	} else if !jsontext.Value(d.Text).IsValid() {
		err = errors.New("it repeats a key")
	}
	return err
}

// assemble makes the terms of in's facts from those of their documents.
func (c *condenser) assemble(in *Input) {
	for i, f := range in.body.facts {
		if f == nil || f.term != nil || f.err != nil {
			continue
		}
		f.noteError()
		if f.err != nil || c.textOnly {
			continue
		}
		switch factIndex(i) {
		case factGraphQL:
			fields := make([]*ast.Term, len(in.GraphQL.Fields))
			for n, field := range in.GraphQL.Fields {
				fields[n] = ast.ObjectTerm(item("operation", text(field.Operation)), item("name", text(field.Name)), item("arguments", f.pieces[n].document.term))
			}
			f.term = ast.ObjectTerm(item("operations", texts(in.GraphQL.Operations)), item("fields", ast.ArrayTerm(fields...)))
			if all := f.pieces[len(fields)].document; all != nil {
				f.term.Value.(ast.Object).Insert(text("all_fields"), all.term)
			}
		case factMCP:
			f.term = ast.ObjectTerm(item("method", text(in.MCP.Method)), item("tool", text(in.MCP.Tool)), item("arguments", f.pieces[0].document.term))
		default:
			f.term = f.pieces[0].document.term
		}
	}
}

func (f *fact) noteError() {
	for _, p := range f.pieces {
		if p.document != nil && p.document.err != nil {
			f.err = p.document.err
		}
	}
}

// narrow prunes a condensed body's text again, for policies that read less of it.
func (c *condenser) narrow(body *condensedBody) *condensedBody {
	narrowed := &condensedBody{facts: body.facts}
	for i, f := range body.facts {
		if f == nil || f.err != nil {
			continue
		}
		pieces := slices.Clone(f.pieces)
		for n, p := range pieces {
			// Terse text no longer tells what is real from what stands in.
			if p.document != nil && !p.document.Terse {
				pieces[n].document = c.add(p.document.kind, p.document.Text)
				pieces[n].document.Marked = true
			}
		}
		narrowed.facts[i] = &fact{pieces: pieces}
	}
	// The text was accepted before, and there is no clock and no limit.
	_ = c.build(0)
	return narrowed
}
