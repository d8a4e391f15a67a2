// Package facts reads what a policy may ask about a request's protocol: git
// commands, JSON, GraphQL and MCP. A request that servers could read in two
// ways is an error, so that no rule is dodged by the reading we did not pick.
// Errors end up in logs, so they never quote a body.
package facts

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"postern/policy"
)

// ErrTooLarge is wrapped by every error about a size or count limit.
var ErrTooLarge = errors.New("the request is too large to judge")

const (
	messageFacts = policy.BodyJSON | policy.BodyGraphQL | policy.BodyMCP
	maxBatch     = 100
)

// Read returns copies of in with the needed facts set: one for each member of a
// batch, else one. Policy must allow them all. At most limit bytes are read,
// before and after decompression. replay yields the whole original body, also
// when err is not nil.
func Read(in *policy.Input, header http.Header, body io.Reader, need policy.BodyFacts, limit int64) (readings []*policy.Input, replay io.Reader, err error) {
	if body == nil {
		body = http.NoBody
	}
	var seen bytes.Buffer
	raw := &cappedReader{io.TeeReader(body, &seen), limit, limit}
	reading := *in
	readings = []*policy.Input{&reading}
	isGit := in.Git != nil && in.Method != http.MethodGet
	switch {
	case isGit && (need&policy.BodyGitRefs != 0 && in.Git.Operation == push || need&messageFacts != 0):
		err = readGit(&reading, header, raw)
	case need&messageFacts == 0:
	case in.ContentLength > limit:
		err = tooLarge(limit)
	default:
		if _, err = io.Copy(io.Discard, raw); err == nil && seen.Len() > 0 {
			readings, err = readMessages(in, header, seen.Bytes(), need, limit)
		}
	}
	if err != nil {
		readings = nil
	}
	return readings, io.MultiReader(bytes.NewReader(seen.Bytes()), body), err
}

func readMessages(in *policy.Input, header http.Header, raw []byte, need policy.BodyFacts, limit int64) ([]*policy.Input, error) {
	body, err := plainText(header, raw, limit)
	if err != nil {
		return nil, err
	}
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
