package model

import (
	"context"
	"net/http"

	"postern/gateway/internal/memory"
)

const (
	// backgroundOutput is charged for a call that goes on after its response has
	// ended. The guest can fetch that output with requests that are not calls.
	backgroundOutput = 4096
	// framedBytesPerToken is for a response in a format that is not read here, such
	// as Bedrock's binary stream. Most of its bytes are framing.
	framedBytesPerToken = 32
)

// A Counter counts the tokens of one call over HTTP. It is for one goroutine at a time.
type Counter struct {
	certainty certainty
	tally     tally
	size      int64
	framing   framing
	events    eventStream
	scanner   scanner
	reader    reader
}

type framing uint8

const (
	undecided framing = iota
	plainJSON
	serverSentEvents
)

// NewCounter returns a counter for the response to a request at path. It calls
// counted with each rise in the total, from Write and from Finish.
func NewCounter(ctx context.Context, lease *memory.Lease, path string, counted func(tokens int64)) *Counter {
	c := &Counter{certainty: classify(callEndpoints, path), tally: tally{counted: counted}}
	c.reader.tools = toolList{ctx: ctx, lease: lease}
	c.scanner.reader = &c.reader
	return c
}

// Write takes the next bytes of the decoded response. What they report has been
// counted when it returns. An error means that the lease has no room.
func (c *Counter) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	rest := p
	if c.framing == undecided {
		c.framing, rest = detectFraming(p)
	}
	switch c.framing {
	case plainJSON:
		c.scanner.write(rest)
	case serverSentEvents:
		c.events.write(rest, &c.scanner)
	}
	c.tally.report(c.tally.riseTo(c.reader.report.tokens.total()))
	return len(p), c.reader.tools.err
}

// detectFraming skips white space and a byte order mark.
func detectFraming(p []byte) (framing, []byte) {
	for i, c := range p {
		switch c {
		case ' ', '\t', '\r', '\n', 0xef, 0xbb, 0xbf:
		case '{', '[':
			return plainJSON, p[i:]
		default:
			return serverSentEvents, p[i:]
		}
	}
	return undecided, nil
}

// Finish returns what the call used, and counts an estimate of what was not reported.
// Call it once. status is 0 if the request was sent and no response came, requestBytes
// is the size of the request's decoded body, and complete says whether the response
// was written to its end.
func (c *Counter) Finish(status int, requestBytes int64, complete bool) Use {
	c.scanner.reset()
	r := &c.reader
	complete = complete && status != 0
	used := r.report.tokens
	isEstimated := c.hasInference(status, complete) && !c.isReported(complete)
	if isEstimated {
		used = c.estimate(requestBytes)
	}
	if !isEstimated && !r.isModel() {
		return Use{}
	}
	c.tally.report(c.tally.riseTo(used.total()))
	use := used.use()
	use.Model = r.model
	use.Tools = r.tools.names
	use.Estimated = isEstimated
	return use
}

// hasInference reports whether a model is likely to have worked on the request.
func (c *Counter) hasInference(status int, complete bool) bool {
	r := &c.reader
	switch {
	case status >= http.StatusMultipleChoices:
		return false
	case r.hasError && r.finality == noUsage && r.unreported.pieces == 0:
		return false
	case r.isModel():
		return true
	case complete:
		// The whole answer does not look like a model's. At Google, a guest can choose its fields.
		return c.certainty == certain
	}
	return c.certainty >= likely
}

// isReported reports whether the provider's counts cover the whole call.
func (c *Counter) isReported(complete bool) bool {
	r := &c.reader
	if r.report.tokens.in() == 0 || r.unreported.pieces > 0 {
		return false
	}
	return complete || r.finality == final || r.finality == soFar && r.hasEnded
}

func (c *Counter) estimate(requestBytes int64) tokens {
	r := &c.reader
	used := r.report.tokens
	if used.in() == 0 {
		used.fresh = tokensOfSize(requestBytes)
	}
	used.out += r.unreported.tokens()
	switch {
	case r.isBackground:
		used.out = max(used.out, backgroundOutput)
	case !r.hasEvents && used.out == 0 && c.framing == serverSentEvents:
		used.out = c.size / framedBytesPerToken
	}
	return used
}
