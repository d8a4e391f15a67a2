package router

import (
	"fmt"
	"net/http"
	"sync/atomic"
)

const (
	// maxRequest is the server's own limit on the body of a call with an API key. A router holds such a body, to send it again.
	maxRequest = 32 << 20
	// Past smallRequest, a body takes its size from maxBodies until it is answered.
	smallRequest = 64 << 10
	maxBodies    = 8 * maxRequest
	// maxBodiesOfKey is a server's own limit. It keeps the slow uploads of one key from holding up all others.
	maxBodiesOfKey = 2 * maxRequest

	// Only a server can check a sandbox's token, so anyone can make the calls that these count.
	maxKeyless        = 16384
	maxDetours        = 1024
	maxSignedSearches = 256
	maxClaimReads     = 64

	// maxFullServers is how many servers may call themselves full before a create gets 429. Those with the most room are asked first.
	maxFullServers = 8
	// maxHops bounds how often one try follows a sandbox that keeps moving.
	maxHops    = 4
	maxHolders = 1 << 17

	maxLists = 16
	// listCalls is how many servers one list asks side by side.
	listCalls = 16
	pageSize  = 100
	maxPage   = 1000

	// These bound what is read of a server's answer.
	maxStatus  = 4 << 20
	maxList    = 32 << 20
	maxRefusal = 64 << 10
	maxSandbox = 1 << 20
)

// slots is a count with a cap.
type slots struct {
	used  atomic.Int64
	limit int64
	what  string
}

func (s *slots) take() error {
	if s.used.Add(1) > s.limit {
		s.release()
		return problem{http.StatusTooManyRequests, fmt.Sprintf("this router has its %d %s already: try again", s.limit, s.what)}
	}
	return nil
}

func (s *slots) release() { s.used.Add(-1) }
