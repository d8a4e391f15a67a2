// Package facts reads what a policy may ask about a request's protocol: git
// commands, JSON, forms, GraphQL, MCP and model calls. A request that servers could read
// in two ways is an error, so that no rule is dodged by the reading we did not
// pick. Errors end up in logs, so they never quote a body.
package facts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unsafe"

	"postern/gateway/internal/memory"
	"postern/policy"
)

const (
	// fromJSON are the facts that a form would escape.
	fromJSON     = policy.BodyJSON | policy.BodyGraphQL | policy.BodyMCP | policy.BodyModel
	messageFacts = fromJSON | policy.BodyForm | policy.BodyJSONOrForm
	maxBatch     = 100
	// maxJudged bounds the readings of a request times the members of its batch.
	maxJudged = 1024
	// readingCost covers a copy of a reading, and the small structs of its facts.
	readingCost = int(unsafe.Sizeof(policy.Input{})) + 512
)

// ErrTooLarge is wrapped by every error about a size or count limit.
var ErrTooLarge = errors.New("the request is too large to judge")

var errTooManyReadings = fmt.Errorf("the request has more than %d members and readings: send smaller batches", maxJudged)

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: policy reads its body, which may then have at most %d bytes", ErrTooLarge, limit)
}

// Facts returns a copy of each reading for each member of the body's batch, with
// the needed facts set. Policy must allow them all. Their JSON and arguments
// point into the body's buffers, and are valid until DropDecoded or Release.
//
// ctx ends the parsing and the wait for memory, but not a read of the source.
func (b *Body) Facts(ctx context.Context, readings []*policy.Input, header http.Header, need policy.BodyFacts) ([]*policy.Input, error) {
	if !b.acquire() {
		return nil, errReleased
	}
	defer b.finish()
	b.clock.start()
	r := bodyReader{parser: &parser{ctx: ctx, work: &b.work}, body: b, header: header, need: need}
	all, err := r.readAll(readings)
	r.free(r.root)
	if err := cmp.Or(r.err, err); err != nil {
		b.dropDecoded()
		return nil, err
	}
	return all, nil
}

// FromMessage is [Body.Facts] for one WebSocket message, as the body of its
// upgrade request. The results point into message. What they hold besides stays
// on the lease as memory.Work, for the caller to give back.
func FromMessage(ctx context.Context, lease *memory.Lease, readings []*policy.Input, message []byte, need policy.BodyFacts, nested bool) ([]*policy.Input, error) {
	b := NewBody(nil, int64(len(message)), int64(len(message)), lease)
	b.raw, b.sourceErr = message, io.EOF
	b.ListsNested = nested
	return b.Facts(ctx, readings, messageHeader, need)
}

// messageHeader stands in for the upgrade's header, which says nothing about a message.
var messageHeader = http.Header{"Content-Type": {"application/json"}}

// A bodyReader finds the facts of one body. It keeps each for the next reading.
type bodyReader struct {
	*parser
	body   *Body
	header http.Header
	need   policy.BodyFacts

	// refs is nil until a push is read.
	refs         []policy.GitRef
	checkedFetch bool

	form *form

	isParsed bool
	text     []byte
	// root is text's value, unless only input.json is needed or notJSON is set.
	root    value
	notJSON error

	batches map[graphQLPlace][]member
	calls   map[*endpoint]*policy.Model
}

// A member holds the facts of one message in a batch.
type member struct {
	graphQL *policy.GraphQL
	mcp     *policy.MCP
}

func (r *bodyReader) readAll(readings []*policy.Input) ([]*policy.Input, error) {
	all := make([]*policy.Input, 0, len(readings))
	for _, in := range readings {
		if err := r.stopped(); err != nil {
			return nil, err
		}
		base := *in
		members, err := r.read(&base)
		if err != nil {
			return nil, err
		}
		if len(members) == 0 {
			members = []member{{}}
		}
		if len(all)+len(members) > maxJudged {
			return nil, errTooManyReadings
		}
		if !r.reserve(len(members) * readingCost) {
			return nil, r.err
		}
		for _, m := range members {
			reading := base
			reading.GraphQL = cmp.Or(m.graphQL, base.GraphQL)
			reading.MCP = m.mcp
			all = append(all, &reading)
		}
	}
	return all, nil
}

// read sets the facts that are the same for the whole body, and returns those of its members.
func (r *bodyReader) read(in *policy.Input) ([]member, error) {
	need := r.need
	var call route
	if need&policy.BodyModel != 0 {
		call = routeOf(in.Segments)
		if call.endpoint == nil {
			need &^= policy.BodyModel
		}
	}
	if in.Git != nil && in.Method != http.MethodGet {
		return nil, r.readGit(in, need)
	}
	if need&messageFacts == 0 {
		return nil, nil
	}
	isForm, err := r.takesForm(need)
	if err != nil {
		return nil, err
	}
	if isForm {
		return nil, r.readForm(in)
	}
	if need&policy.BodyJSONOrForm != 0 {
		need |= policy.BodyJSON
	}
	return r.readJSON(in, need, call)
}

func (r *bodyReader) readJSON(in *policy.Input, need policy.BodyFacts, call route) ([]member, error) {
	if err := r.parseOnce(); err != nil || len(r.body.raw) == 0 {
		return nil, err
	}
	if need&policy.BodyGraphQL != 0 && (in.GraphQL != nil || hasGraphQLParameter(in.Query)) {
		return nil, errURLAndBody
	}
	if r.notJSON != nil && need&(policy.BodyJSON|policy.BodyGraphQL|policy.BodyModel) != policy.BodyGraphQL {
		return nil, r.notJSON
	}
	if need&policy.BodyJSON != 0 {
		in.JSON = r.text
	}
	if need&policy.BodyModel != 0 {
		in.Model = r.readModel(call, in)
	}
	if need&(policy.BodyGraphQL|policy.BodyMCP) == 0 {
		return nil, nil
	}
	return r.batchAt(placeOf(in))
}

func (r *bodyReader) parseOnce() (err error) {
	if r.isParsed {
		return nil
	}
	r.isParsed = true
	r.text, err = r.plainText()
	if err != nil || len(r.body.raw) == 0 {
		return err
	}
	if r.need&fromJSON&^policy.BodyJSON == 0 {
		err = r.check(r.text)
	} else {
		r.root, err = r.parse(r.text)
	}
	if err != nil {
		r.notJSON = fmt.Errorf("policy reads this body as JSON, but %w", err)
	}
	return r.err
}

func (r *bodyReader) batchAt(place graphQLPlace) (members []member, err error) {
	if known, ok := r.batches[place]; ok {
		return known, nil
	}
	documents := &graphQLReader{parser: r.parser, graphQLPlace: place, listsNested: r.body.ListsNested}
	if r.notJSON == nil {
		members, err = r.readBatch(documents)
	} else {
		members, err = r.readBareDocument(documents)
	}
	if r.batches == nil {
		r.batches = map[graphQLPlace][]member{}
	}
	r.batches[place] = members
	return members, err
}

// readBareDocument reads a body that is GraphQL with no JSON around it.
func (r *bodyReader) readBareDocument(documents *graphQLReader) ([]member, error) {
	if len(r.text) > maxDocumentBytes || r.startsWithJSON(r.text) || !r.reserve(len(r.text)) {
		return nil, r.notJSON
	}
	text := string(r.text)
	if !looksLikeGraphQL(text) {
		return nil, r.notJSON
	}
	fact, err := documents.fromDocument(text)
	return []member{{graphQL: fact}}, err
}

// readBatch gives one member for each message in the body, and an empty one for
// all the values that are no message.
func (r *bodyReader) readBatch(documents *graphQLReader) (members []member, err error) {
	hasOther := false
	for message := range r.root.elements() {
		var m member
		if r.need&policy.BodyGraphQL != 0 {
			m.graphQL, err = documents.fromMessage(message)
		}
		if r.need&policy.BodyMCP != 0 && err == nil {
			m.mcp, err = r.readMCP(message)
		}
		switch {
		case err != nil || !r.step():
			return nil, cmp.Or(r.err, err)
		case m == member{}:
			hasOther = true
		case len(members) == maxBatch:
			return nil, fmt.Errorf("%w: a batch has at most %d members, so split it", ErrTooLarge, maxBatch)
		default:
			members = append(members, m)
		}
	}
	if hasOther {
		members = append(members, member{})
	}
	return members, nil
}
