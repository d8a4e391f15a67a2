//go:build linux

package server

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// These bound what a caller can make the server hold, outside the gateways.
const (
	maxRequest = 32 << 20 // A lockfile can be large.
	// Past smallRequest, a body takes its size from its key's maxBodies until it is answered.
	smallRequest = 64 << 10
	maxBodies    = 2 * maxRequest

	maxMetadata       = 16 << 10
	maxIdempotencyKey = 1024
	// maxEnv is the most that Linux usually lets a program start with.
	maxEnv = 2 << 20
	// maxCommand has room for that much in JSON.
	maxCommand = 4 << 20
	// maxUnsent bounds the commands that one guest has not taken yet. Others wait.
	maxUnsent = maxCommand + 2*maxEnv
	// maxGuestCalls bounds one sandbox's commands and transfers, each of which buffers up to 1 MiB.
	maxGuestCalls = 256
	// leastLogReaders is how many logs a key can read at once, if --max-sandboxes calls for no more.
	leastLogReaders = 256
	// maxSummarizedCommand is how much of a command an outcome shows.
	maxSummarizedCommand = 1024

	maxGrantMethods = 32
	maxMethod       = 32
	maxGrantPath    = 2048
	maxReason       = 1000

	tooManyGuestCalls = "this sandbox has its %d commands and transfers under way already: wait for one, or disconnect from one"
	tooManyLogReaders = "this key reads its %d logs already: close one, or try again later"
)

// readBody returns a call's body. It waits for room for a large one, and holds that until release.
func (c call) readBody() (body []byte, release func(), err error) {
	tooLarge := problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is cut short, or larger than %d MiB", maxRequest>>20)}
	if c.ContentLength > maxRequest {
		return nil, nil, tooLarge
	}
	source := http.MaxBytesReader(c.w, c.Body, maxRequest)
	start, err := io.ReadAll(io.LimitReader(source, smallRequest+1))
	if err != nil {
		return nil, nil, tooLarge
	}
	if len(start) <= smallRequest {
		return start, func() {}, nil
	}
	size := c.ContentLength
	if size < 0 {
		size = maxRequest
	}
	if err := c.who.bodies.Acquire(c.Context(), size); err != nil {
		return nil, nil, err
	}
	release = func() { c.who.bodies.Release(size) }
	body, err = io.ReadAll(io.MultiReader(bytes.NewReader(start), source))
	if err != nil {
		release()
		return nil, nil, tooLarge
	}
	return body, release, nil
}

// envBytes is the room that variables take in a process.
func envBytes(env map[string]string) int {
	size := 0
	for name, value := range env {
		size += len(name) + len("=") + len(value) + len("\x00")
	}
	return size
}

func checkAnswer(in answer) error {
	if in.Path != nil && (!strings.HasPrefix(*in.Path, "/") || len(*in.Path) > maxGrantPath) {
		return problem{http.StatusBadRequest, fmt.Sprintf("a grant's path starts with / and has up to %d bytes: leave it out to open every path", maxGrantPath)}
	}
	if len(in.Reason) > maxReason {
		return problem{http.StatusBadRequest, fmt.Sprintf("a reason has up to %d bytes", maxReason)}
	}
	return checkMethods(in.Methods)
}

func checkMethods(methods []string) error {
	isLong := func(method string) bool { return len(method) > maxMethod }
	if len(methods) > maxGrantMethods || slices.ContainsFunc(methods, isLong) {
		return problem{http.StatusBadRequest, fmt.Sprintf("a grant names up to %d methods, of up to %d bytes each", maxGrantMethods, maxMethod)}
	}
	return nil
}
