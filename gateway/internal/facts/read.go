// Package facts reads what a policy may ask about a request's protocol: git
// commands, JSON, GraphQL and MCP. A request that servers could read in two
// ways is an error, so that no rule is dodged by the reading we did not pick.
// Errors end up in logs, so they never quote a body.
package facts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"postern/gateway/internal/memory"
	"postern/policy"
)

// ErrTooLarge is wrapped by every error about a size or count limit.
var ErrTooLarge = errors.New("the request is too large to judge")

const (
	messageFacts = policy.BodyJSON | policy.BodyGraphQL | policy.BodyMCP
	maxBatch     = 100
	// maxJudged bounds the readings of a request times the members of its batch.
	maxJudged = 1024
)

var errTooManyReadings = fmt.Errorf("the request has more than %d members and readings: send smaller batches", maxJudged)

// Read is [Body.Facts] for one reading, with no lease.
func Read(in *policy.Input, header http.Header, body io.Reader, need policy.BodyFacts, limit int64) (readings []*policy.Input, replay io.Reader, err error) {
	b := NewBody(body, in.ContentLength, limit, nil)
	readings, err = b.Facts(context.Background(), []*policy.Input{in}, header, need)
	return readings, b.Replay(), err
}

// Facts returns a copy of each reading for each member of the body's batch, with
// the needed facts set. Policy must allow them all. The results point into the
// body's buffers, and are valid until DropDecoded or Release.
func (b *Body) Facts(ctx context.Context, readings []*policy.Input, header http.Header, need policy.BodyFacts) ([]*policy.Input, error) {
	if !b.acquire() {
		return nil, errReleased
	}
	defer b.finish()
	var all []*policy.Input
	var text []byte
	for _, in := range readings {
		reading := *in
		members := []*policy.Input{&reading}
		var err error
		isGit := in.Git != nil && in.Method != http.MethodGet
		switch {
		case isGit && (need&policy.BodyGitRefs != 0 && in.Git.Operation == push || need&messageFacts != 0):
			err = readGit(&reading, header, &cappedReader{&prefixReader{ctx: ctx, body: b}, b.limit, b.limit})
		case need&messageFacts != 0:
			if err := b.readAll(ctx); err != nil {
				return nil, err
			}
			if len(b.raw) == 0 {
				break
			}
			if text == nil {
				text, err = plainText(header, b.raw, b.limit)
			}
			if err == nil {
				members, err = readMessages(in, text, need)
			}
		}
		if err != nil {
			return nil, err
		}
		all = append(all, members...)
		if len(all) > maxJudged {
			return nil, errTooManyReadings
		}
	}
	return all, nil
}

// FromMessage is [Body.Facts] for one WebSocket message, as the body of its
// upgrade request. The results point into message. What they hold besides stays
// on the lease as memory.Work, for the caller to give back.
func FromMessage(ctx context.Context, lease *memory.Lease, readings []*policy.Input, message []byte, need policy.BodyFacts) ([]*policy.Input, error) {
	b := NewBody(nil, int64(len(message)), int64(len(message)), lease)
	b.raw, b.sourceErr = message, io.EOF
	return b.Facts(ctx, readings, http.Header{"Content-Type": {"application/json"}}, need)
}

func readMessages(in *policy.Input, body []byte, need policy.BodyFacts) ([]*policy.Input, error) {
	base := *in
	if need&policy.BodyGraphQL != 0 && (in.GraphQL != nil || hasGraphQLParameter(in.Query)) {
		return nil, errURLAndBody
	}
	documents := newGraphQLReader(in)
	if err := checkJSON(body); err != nil {
		if need&policy.BodyJSON != 0 || need&policy.BodyGraphQL == 0 || !looksLikeGraphQL(string(body)) || startsWithJSON(body) {
			return nil, fmt.Errorf("policy reads this body as JSON, but %w", err)
		}
		base.GraphQL, err = documents.fromDocument(string(body))
		return []*policy.Input{&base}, err
	}
	if need&policy.BodyJSON != 0 {
		base.JSON = body
	}
	if need&(policy.BodyGraphQL|policy.BodyMCP) == 0 {
		return []*policy.Input{&base}, nil
	}
	return readBatch(base, body, need, documents)
}

// readBatch gives one reading for each message in body, and one more for all
// the members that are no message.
func readBatch(base policy.Input, body []byte, need policy.BodyFacts, documents *graphQLReader) (readings []*policy.Input, err error) {
	hasOther := false
	for member := range batchMembers(body) {
		reading, message := base, parseObject(member)
		if need&policy.BodyGraphQL != 0 {
			if reading.GraphQL, err = documents.fromMessage(message); err != nil {
				return nil, err
			}
		}
		if need&policy.BodyMCP != 0 {
			if reading.MCP, err = readMCP(message); err != nil {
				return nil, err
			}
		}
		switch {
		case reading.GraphQL == nil && reading.MCP == nil:
			hasOther = true
		case len(readings) == maxBatch:
			return nil, fmt.Errorf("%w: a batch has at most %d members, so split it", ErrTooLarge, maxBatch)
		default:
			readings = append(readings, new(reading))
		}
	}
	if hasOther || len(readings) == 0 {
		readings = append(readings, &base)
	}
	return readings, nil
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: policy reads its body, which may then have at most %d bytes", ErrTooLarge, limit)
}

// A cappedReader fails, rather than ends, once more than limit bytes were read.
type cappedReader struct {
	r           io.Reader
	left, limit int64
}

func (c *cappedReader) Read(p []byte) (int, error) {
	if c.left < 0 {
		return 0, tooLarge(c.limit)
	}
	if int64(len(p)) > c.left {
		p = p[:c.left+1]
	}
	n, err := c.r.Read(p)
	if c.left -= int64(n); c.left < 0 {
		return n - 1, tooLarge(c.limit)
	}
	return n, err
}
