// Package parse reads what a guest sent, once, into a [Request]: every way in
// which a server could read it, and the facts that the rules need.
package parse

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"postern/gateway/credential"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/github"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/rules"
	"postern/gateway/registry"
	"postern/policy"
)

// A Request is a query, a connection, an HTTP request or a WebSocket message.
// Nothing changes one: a step returns another.
type Request struct {
	kind     policy.Kind
	rules    *rules.Set
	readings []*policy.Input
	// head is what readings were before any body was read.
	head []*policy.Input
	// size is how many bytes of the guest's were read to make it.
	size int64

	http *http.Request
	plan *credential.Plan
	pass *registry.Pass
	note string

	github *github.Source

	maskedURL maskedURL

	// facts are those that were read from the body, or from message.
	facts policy.BodyFacts
	// body is nil unless they were.
	body *facts.Body
	// judgesMessages is set for an upgrade to WebSocket.
	judgesMessages bool
	// socket is the ID of the upgrade that a message belongs to.
	socket string
}

// Kind says which rules apply.
func (r *Request) Kind() policy.Kind { return r.kind }

// Rules are those for which the facts were read.
func (r *Request) Rules() *rules.Set { return r.rules }

// Readings has the standard one first. Policy must allow them all.
func (r *Request) Readings() []*policy.Input { return r.readings }

// Target is the standard reading.
func (r *Request) Target() *policy.Input { return r.readings[0] }

// Size is how many bytes of the guest's went into the readings.
func (r *Request) Size() int64 { return r.size }

// HTTP is the request as it was judged, without what belongs to one hop.
func (r *Request) HTTP() *http.Request { return r.http }

// Credentials is nil if the request was refused before they were looked at.
func (r *Request) Credentials() *credential.Plan { return r.plan }

// Registry is nil unless the request is for one.
func (r *Request) Registry() *registry.Pass { return r.pass }

// IsLookup is true of a request that the registry gate made, and not the guest.
func (r *Request) IsLookup() bool { return r.http != nil && registry.IsLookup(r.http) }

// IsFileLookup is true of a lookup that asks where a package's files are.
func (r *Request) IsFileLookup() bool { return r.http != nil && registry.IsFileLookup(r.http) }

// Note goes into the record of an allowed request, unless it is empty.
func (r *Request) Note() string { return r.note }

// Facts are those that were read from the body.
func (r *Request) Facts() policy.BodyFacts { return r.facts }

// JudgesMessages is true of an upgrade whose messages are each a request of their own.
func (r *Request) JudgesMessages() bool { return r.judgesMessages }

// Socket is the ID of the upgrade's decision if this is a message, and else empty.
func (r *Request) Socket() string { return r.socket }

// Body returns the request's from its first byte, whatever was read of it.
func (r *Request) Body() (body io.Reader, isAtHand bool) {
	if r.body == nil {
		return r.http.Body, false
	}
	_, isAtHand = r.body.Whole()
	return r.body.Replay(), isAtHand
}

// ReleaseBody gives back what is held of the body. The facts stay.
func (r *Request) ReleaseBody() {
	if r.body != nil {
		r.body.Release()
	}
}

// A Parser reads the requests of one sandbox.
type Parser struct {
	Credentials *credential.Set
	Registries  *registry.Gate
	GitHub      *github.Index
	Masks       Masks
	BodyBytes   int64
	// KeepsBodies leaves the facts of a body whole, for a reader who wants to see them.
	KeepsBodies bool
	// Complete sets an input's sandbox, usage and time, and returns the rules in force.
	Complete func(*policy.Input) *rules.Set
}

// Bare returns a request of which in says everything.
func (p *Parser) Bare(kind policy.Kind, in *policy.Input) Request {
	return Request{kind: kind, rules: p.Complete(in), readings: []*policy.Input{in}}
}

// A Step learns more about a request, or refuses it. ctx carries the request's lease.
type Step func(ctx context.Context, p *Parser, r Request) (Request, error)

// Parse runs steps until there is a refusal. The request is fit for a record even then.
func (p *Parser) Parse(ctx context.Context, r Request, refusal error, steps ...Step) (Request, error) {
	for _, step := range steps {
		if refusal == nil {
			r, refusal = step(ctx, p, r)
		}
	}
	return r, refusal
}

// A LimitError refuses what passes one of the sandbox's limits.
type LimitError struct {
	Key   string
	Value int64
}

func (e LimitError) Error() string {
	return fmt.Sprintf("the sandbox has reached its limit (limits.%s is %d)", e.Key, e.Value)
}

// flowCost is what any request or tunnel holds: its goroutine, its buffers and its connection to the origin.
const flowCost = 64 << 10

// AwaitRoom waits until the sandbox's memory has room for one more flow.
func AwaitRoom(ctx context.Context, _ *Parser, r Request) (Request, error) {
	return r, memory.From(ctx).Take(ctx, memory.Request, flowCost)
}
