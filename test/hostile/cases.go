// Package hostile is a guest that tries to make the gateway hold as much memory as it can, and the origins that help it.
//
// A test starts the origins with [StartOrigins], gives a sandbox a [Case]'s [Setup], and runs [Args] in it.
package hostile

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"postern/test/fixture"
)

// A Case is what one guest sends, all at once, and the configuration that it meets.
type Case struct {
	Name  string
	Setup Setup
	// Expect is what else must be true, so that the case is known to have done its work.
	Expect Outcome

	loads []load
}

// An Outcome is what becomes of a case's requests.
type Outcome int

// The outcomes.
const (
	AnyOutcome Outcome = iota
	// Refused means that requests get a refusal, and none reaches an origin.
	Refused
	// Answered means that requests get an answer, from the gateway or from an origin.
	Answered
	// Forwarded means that some requests reach an origin.
	Forwarded
)

func (c Case) String() string {
	text := fmt.Sprintf("%s, under %q", c.Name, c.Setup)
	for _, l := range c.loads {
		text += "; " + l.String()
	}
	return text
}

const (
	kib = 1 << 10
	mib = 1 << 20
)

// AmbiguousPath is long, and servers could read it in dozens of ways.
var AmbiguousPath = ambiguousPath(30_000)

func ambiguousPath(segments int) string {
	return "/" + strings.Repeat("a/", segments) + "/x%2fy;p/z%5cw//%2541"
}

// Known lists inputs that are each known to be costly to a gateway without a budget.
func Known() []Case {
	known := func(name string, setup Setup, expect Outcome, l load) Case {
		return Case{Name: name, Setup: setup, Expect: expect, loads: []load{l}}
	}
	return []Case{
		known("ambiguous-paths", NothingAllowed, Refused,
			requests{host: http1Host, connections: 300, target: AmbiguousPath}),
		known("gzip-of-many-objects", ReadsMCP, Answered,
			requests{host: http1Host, connections: 1, target: "/mcp", body: body{shape: "objects", size: 32_000_000, codings: "gzip"}}),
		known("a-long-value-in-many-readings", ReadsJSON, Answered,
			requests{host: http1Host, connections: 60, target: ambiguousPath(1), body: body{shape: "one string", size: 6 * mib}}),
		known("brotli-windows-in-requests", Allowed, Forwarded,
			requests{host: http1Host, connections: 250, target: "/", body: brotliWindow, answer: answer{Kind: readAndWait}}),
		known("brotli-windows-in-responses", Allowed, Forwarded,
			requests{host: http1Host, connections: 250, target: "/", answer: answer{Kind: sendBody, Body: brotliWindow.String()}}),
		known("unread-http2-downloads", Allowed, Forwarded,
			requests{host: http2Host, connections: 200, target: "/", answer: answer{Kind: download}, unread: true}),
		known("waiting-requests-with-many-headers", Allowed, Forwarded,
			requests{host: http1Host, connections: 1000, target: "/", headers: 6000, answer: answer{Kind: stall}}),
		known("judged-bodies-for-a-slow-origin", Budgeted, Forwarded,
			requests{host: http1Host, connections: 40, target: modelPath, body: body{shape: "conversation", size: 4_000_000}, answer: answer{Kind: stall}}),
	}
}

// brotliWindow is a few dozen bytes that fill a decoder's window of 16 MiB.
var brotliWindow = body{shape: "spaces", size: 16 * mib, codings: "br", unfinished: true}

// HeldCalls is how many requests [HeldModelCalls] keeps open.
const HeldCalls = 100

// HeldModelCalls keeps judged requests open, each of which a change of policy must judge again.
func HeldModelCalls() Case {
	calls := requests{
		host: http1Host, connections: HeldCalls, target: modelPath,
		body: body{shape: "conversation", size: 500_000}, answer: answer{Kind: readAndWait},
	}
	return Case{Name: "held-model-calls", Setup: Budgeted, Expect: Forwarded, loads: []load{calls}}
}

const seedPrefix = "seed-"

// Find returns the case with this name.
func Find(name string) Case {
	if seed, ok := strings.CutPrefix(name, seedPrefix); ok {
		return Generate(fixture.Must(strconv.Atoi(seed)))
	}
	for _, c := range append(Known(), HeldModelCalls()) {
		if c.Name == name {
			return c
		}
	}
	panic("there is no case called " + name)
}

// Check returns an error unless the case did its work. arrivals is how many of its requests reached an origin.
func (c Case) Check(report Report, arrivals int64) error {
	answers := report.Answers()
	switch {
	case report.BytesSent == 0:
		return fmt.Errorf("the guest sent nothing: %+v", report)
	case c.Expect == Refused && (answers == 0 || arrivals > 0 || report.Statuses[http.StatusOK] > 0):
		return fmt.Errorf("the requests were not refused, and %d reached an origin: %+v", arrivals, report)
	case c.Expect == Answered && answers == 0:
		return fmt.Errorf("no request was answered: %+v", report)
	case c.Expect == Forwarded && arrivals == 0:
		return fmt.Errorf("no request reached an origin: %+v", report)
	}
	return nil
}
