package model

import (
	"context"
	"slices"
	"strings"
	"sync"

	"postern/gateway/internal/memory"
)

// A SocketCounter counts the tokens of the calls on one WebSocket. It is safe for concurrent use.
//
// Calls may overlap, and a delta does not name its call. So it keeps sums of what no
// report has covered yet, and its size does not depend on the number of calls.
type SocketCounter struct {
	certainty certainty
	// hasCallPerMessage is true of the Responses API. A realtime session takes many messages for one call.
	hasCallPerMessage bool

	mu      sync.Mutex
	tally   tally
	scanner scanner
	// reader's report is of the server's current message.
	reader reader
	// used is the sum over the messages before that one.
	used        tokens
	isEstimated bool
	// lastInput is of the latest call. The next one is likely to go on from it.
	lastInput int64
	// toolsTold is how many tools belong to calls that have ended.
	toolsTold int

	// What no report covers yet: the calls that the server has begun, the guest's
	// messages and their bytes, and the output.
	openCalls, unanswered int64
	sentBytes             int64
	unreported            outputSize
}

// NewSocketCounter returns a counter for a WebSocket at path. It calls counted with each
// rise in the total, from any method but Sent, and holds no lock while it does.
func NewSocketCounter(ctx context.Context, lease *memory.Lease, path string, counted func(tokens int64)) *SocketCounter {
	s := &SocketCounter{
		certainty:         classify(socketEndpoints, path),
		hasCallPerMessage: strings.HasSuffix(normalize(path), "/responses"),
		tally:             tally{counted: counted},
	}
	s.reader.tools = toolList{ctx: ctx, lease: lease}
	s.scanner.reader = &s.reader
	return s
}

// Sent notes a message of size decoded bytes from the guest.
func (s *SocketCounter) Sent(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sentBytes += size
	if s.hasCallPerMessage {
		s.unanswered++
	}
}

// Write takes the next decoded bytes of the server's current message. What they report
// has been counted when it returns. An error means that the lease has no room.
func (s *SocketCounter) Write(p []byte) (int, error) {
	s.mu.Lock()
	s.scanner.write(p)
	err := s.reader.tools.err
	s.unlockAndCount()
	return len(p), err
}

func (s *SocketCounter) unlockAndCount() {
	rise := s.tally.riseTo(s.used.total() + s.reader.report.tokens.total())
	s.mu.Unlock()
	s.tally.report(rise)
}

// EndMessage ends the server's current message. If that finished a call, it returns the call's use.
func (s *SocketCounter) EndMessage() (Use, bool) {
	s.mu.Lock()
	defer s.unlockAndCount()
	return s.endMessage()
}

func (s *SocketCounter) endMessage() (Use, bool) {
	s.scanner.reset()
	r := &s.reader
	kind, reported := r.last, r.report.tokens
	s.unreported.bytes += r.unreported.bytes
	s.unreported.pieces += r.unreported.pieces
	r.last, r.report, r.unreported = otherEvent, report{}, outputSize{}

	switch {
	case kind == callBegan:
		s.openCalls++
	case kind == callEnded:
		s.openCalls = max(s.openCalls-1, 0)
		s.unanswered = max(s.unanswered-1, 0)
	case kind == messageAnswered && s.unanswered > s.openCalls:
		s.unanswered--
		if s.unanswered == 0 {
			s.sentBytes = 0
		}
	}
	if kind != callEnded && reported.total() == 0 {
		return Use{}, false
	}
	return s.endCall(reported), true
}

func (s *SocketCounter) endCall(used tokens) Use {
	// A call that failed before it wrote anything costs nothing.
	isEstimated := used.total() == 0 && s.unreported.pieces > 0
	if isEstimated {
		used = s.estimate(1)
		s.isEstimated = true
	}
	s.used = s.used.plus(used)
	if used.in() > 0 {
		s.lastInput = used.in()
	}
	s.cover(used)

	use := used.use()
	use.Model = s.reader.model
	use.Tools = slices.Clone(s.reader.tools.names[s.toolsTold:])
	use.Estimated = isEstimated
	s.toolsTold = len(s.reader.tools.names)
	return use
}

// cover takes a call off the sums. While others are open it takes only what its
// own counts explain, so that a small call cannot hide a large one.
func (s *SocketCounter) cover(used tokens) {
	if s.openCalls == 0 {
		s.unreported = outputSize{}
	}
	if s.openCalls == 0 && s.unanswered == 0 {
		s.sentBytes = 0
	}
	s.sentBytes = max(s.sentBytes-used.in()*bytesPerToken, 0)
	s.unreported.bytes = max(s.unreported.bytes-used.out*bytesPerToken, 0)
	s.unreported.pieces = max(s.unreported.pieces-used.out, 0)
}

func (s *SocketCounter) estimate(calls int64) tokens {
	history := int64(min(float64(calls)*float64(s.lastInput), maxTokens))
	return tokens{fresh: max(tokensOfSize(s.sentBytes), history), out: s.unreported.tokens()}
}

// Finish returns what the whole connection used, and counts an estimate for the calls
// that were left open. Call it once.
func (s *SocketCounter) Finish() Use {
	s.mu.Lock()
	defer s.unlockAndCount()
	// A message that was cut before its usage leaves its call open.
	if s.reader.report.tokens.total() == 0 {
		s.reader.event.kind, s.reader.last = otherEvent, otherEvent
	}
	s.endMessage()
	isModel := s.certainty == certain || s.openCalls > 0 || s.used.total() > 0
	isWaiting := s.unanswered > 0 && (isModel || s.certainty == likely)
	if s.openCalls > 0 || isWaiting || isModel && s.unreported.pieces > 0 {
		s.used = s.used.plus(s.estimate(max(s.openCalls, 1)))
		s.isEstimated = true
	}
	if s.used.total() == 0 {
		return Use{}
	}
	use := s.used.use()
	use.Model = s.reader.model
	use.Tools = s.reader.tools.names
	use.Estimated = s.isEstimated
	return use
}
