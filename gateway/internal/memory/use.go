// Package memory charges what a guest makes the gateway hold and do to its sandbox.
//
// A [Pool] is a process's total, a [Budget] is one sandbox's part of it, and a
// [Lease] is what one connection or request holds. Bytes are taken before they
// are allocated.
package memory

// A Use says what bytes are for. Each has its own share of a budget, so that
// work which has begun always finds room to finish.
type Use int

// The uses, in the order in which a request takes them.
const (
	// Connection is for the buffers of a connection from the guest.
	Connection Use = iota
	// Request is for the buffers that any request or tunnel has.
	Request
	// Arrived is for what was read before it could be charged, such as an HTTP/2 header. Nothing waits for it.
	Arrived
	// Header is for a request's header and its readings.
	Header
	// Body is for a body that is held until it is judged, signed or sent.
	Body
	// Work is for decoding and parsing what is at hand, and for the facts found.
	Work
	// Stream is for decoders and windows that live as long as a stream does.
	Stream
	// Window is for HTTP/2 where something smaller would do. Nothing waits for it.
	Window
	// Optional is for what only makes a record fuller or a copy faster. Nothing waits for it.
	Optional

	uses
)

// sixteenths is each use's share of a budget.
var sixteenths = [uses]int64{Connection: 7, Request: 6, Arrived: 4, Header: 2, Body: 4, Work: 4, Stream: 4, Window: 3, Optional: 3}

// small is what a lease may hold for a use beyond that use's share, so that an
// ordinary request never queues behind large ones.
var small = [uses]int64{Header: 32 << 10, Body: 128 << 10, Work: 256 << 10, Stream: 256 << 10}

// isElastic is true of the uses whose size the guest chooses.
func (u Use) isElastic() bool { return small[u] > 0 }

// isForStarting is true of the uses that a request takes before it is under way.
func (u Use) isForStarting() bool { return u <= Header }
